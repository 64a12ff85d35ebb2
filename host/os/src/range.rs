//! Reading a part of a file.

use std::{fs::File, io};

use rustix::buffer::spare_capacity;

/// Reads `length` bytes from `offset`, without first filling the buffer with zeros as
/// `read_exact_at` would need.
pub fn read_range(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let at = offset + bytes.len() as u64;
        if rustix::io::retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut bytes), at))?
            == 0
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}
