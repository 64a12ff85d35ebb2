//! The process's allocator: mimalloc, except for very large blocks.
//!
//! Quinn asks for 13 MB of zeros for each socket, and uses little of it. Mimalloc may write every
//! one of those zeros, which costs 5 ms at start-up and keeps them all resident. The system's
//! allocator maps fresh pages for such a block, and they cost nothing until they are used.

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

/// Blocks of this size or more come from the system. A batch of blobs is smaller.
const LARGE_BYTES: usize = 10 << 20;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn is_large(size: usize) -> bool {
    size >= LARGE_BYTES
}

// SAFETY: which allocator owns a block follows from its size alone, and callers give that size
// again to free or resize it. So each call goes to the block's owner, with the caller's guarantees.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: both allocators have this method's contract.
        unsafe {
            if is_large(layout.size()) { System.alloc(layout) } else { MiMalloc.alloc(layout) }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: both allocators have this method's contract.
        unsafe {
            if is_large(layout.size()) {
                System.alloc_zeroed(layout)
            } else {
                MiMalloc.alloc_zeroed(layout)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from the allocator that its size selects.
        unsafe {
            if is_large(layout.size()) {
                System.dealloc(block, layout)
            } else {
                MiMalloc.dealloc(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from the allocator that its old size selects. If the new size
        // selects the other one, the caller guarantees that it makes a valid layout, and the bytes
        // that both blocks have are copied before the old one is freed.
        unsafe {
            match (is_large(layout.size()), is_large(size)) {
                (true, true) => System.realloc(block, layout, size),
                (false, false) => MiMalloc.realloc(block, layout, size),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}
