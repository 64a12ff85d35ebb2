//! What Rust's standard library does not offer on WASI.

use std::ffi::{CString, c_char, c_int, c_void};
use std::{io, ptr};

mod c {
    use super::*;

    unsafe extern "C" {
        pub fn symlink(target: *const c_char, path: *const c_char) -> c_int;
        pub fn utimes(path: *const c_char, times: *const c_void) -> c_int;
        pub fn stat(path: *const c_char, into: *mut [u64; 32]) -> c_int;
    }
}

#[cfg(target_env = "p2")]
wit_bindgen::generate!({
    inline: "
        package creel:test;
        world guest {
            import wasi:cli/exit@0.2.12;
            import wasi:random/random@0.2.12;
        }
        package wasi:cli@0.2.12 {
            interface exit {
                exit: func(status: result);
                exit-with-code: func(status-code: u8);
            }
        }
        package wasi:random@0.2.12 {
            interface random {
                get-random-bytes: func(len: u64) -> list<u8>;
                get-random-u64: func() -> u64;
            }
        }",
    generate_all,
});

/// Exits with exactly this code. On preview 2, the standard library would turn any but 0 into 1.
pub fn exit(code: u8) -> ! {
    #[cfg(target_env = "p2")]
    wasi::cli::exit::exit_with_code(code);
    std::process::exit(code.into())
}

/// Asks for the whole buffer in one call, where the C library would ask for a little at a time.
pub fn random(buffer: &mut [u8]) {
    cfg_select! {
        target_env = "p2" => drop(wasi::random::random::get_random_bytes(buffer.len() as u64)),
        target_env = "p1" => {
            #[link(wasm_import_module = "wasi_snapshot_preview1")]
            unsafe extern "C" {
                fn random_get(buffer: *mut u8, length: usize) -> i32;
            }
            // SAFETY: the host writes only within the buffer.
            unsafe { random_get(buffer.as_mut_ptr(), buffer.len()) };
        }
        _ => buffer.fill(0),
    }
}

pub fn symlink(target: &str, path: &str) -> io::Result<()> {
    let (target, path) = (CString::new(target)?, CString::new(path)?);
    // SAFETY: both are C strings that outlive the call.
    check(unsafe { c::symlink(target.as_ptr(), path.as_ptr()) })
}

/// Sets a file's times to now without opening it.
pub fn touch(path: &str) -> io::Result<()> {
    let path = CString::new(path)?;
    // SAFETY: the path is a C string that outlives the call, and the times may be null.
    check(unsafe { c::utimes(path.as_ptr(), ptr::null()) })
}

pub fn inode(path: &str) -> io::Result<u64> {
    let (path, mut stat) = (CString::new(path)?, [0; 32]);
    // SAFETY: the path is a C string, and the array is larger than a `struct stat` and as aligned.
    check(unsafe { c::stat(path.as_ptr(), &mut stat) })?;
    let [_device, inode, ..] = stat;
    Ok(inode)
}

fn check(returned: c_int) -> io::Result<()> {
    if returned == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
