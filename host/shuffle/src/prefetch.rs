//! Hides the wait for scattered memory, which is most of the time that counting and sorting take.

/// Starts to bring `value` into the processor's cache, without waiting for it.
#[inline]
#[cfg(target_arch = "x86_64")]
pub fn prefetch<T: Copy>(value: &T) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes no memory.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast()) }
}

/// Loads `value`. Nothing depends on the load, so the processor overlaps it with others.
#[inline]
#[cfg(not(target_arch = "x86_64"))]
pub fn prefetch<T: Copy>(value: &T) {
    std::hint::black_box(*value);
}
