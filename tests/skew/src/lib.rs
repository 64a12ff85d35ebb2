//! Under `LD_PRELOAD`, moves the wall clock by the seconds in `CREEL_TEST_SKEW`.

use std::ffi::{c_char, c_int, c_void};

const CLOCK_REALTIME: c_int = 0;
/// Asks `dlsym` for the definition that this library hides.
const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;

/// A `timespec` starts with its seconds.
type ClockGetTime = unsafe extern "C" fn(c_int, *mut i64) -> c_int;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> Option<ClockGetTime>;
}

/// Takes the place of the C library's function.
///
/// # Safety
///
/// `time` must point to a `timespec`, as the C library requires.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut i64) -> c_int {
    // SAFETY: the name ends in a NUL, and the function that it finds has this one's contract.
    let status =
        unsafe { dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()).map_or(-1, |f| f(clock, time)) };
    if status == 0 && clock == CLOCK_REALTIME {
        let skew = std::env::var("CREEL_TEST_SKEW").ok().and_then(|text| text.parse().ok());
        // SAFETY: the caller's pointer is valid, and has just been filled in.
        unsafe { *time += skew.unwrap_or(0) };
    }
    status
}
