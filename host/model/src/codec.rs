//! The encoding of everything on the wire and on disk: CBOR with named fields.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, bounds, refusal, refuse};

/// Appends the encoding of `value` to `buffer`.
pub fn encode_into(buffer: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    cbor4ii::serde::to_vec(buffer, value).expect("Creel's own types always encode")
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_into(Vec::with_capacity(256), value)
}

/// The length of `value`'s encoding, found without allocating.
pub fn encoded_len(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl cbor4ii::core::enc::Write for Counter {
        type Error = std::convert::Infallible;

        #[inline]
        fn push(&mut self, bytes: &[u8]) -> Result<(), Self::Error> {
            self.0 += bytes.len();
            Ok(())
        }
    }

    let mut serializer = cbor4ii::serde::Serializer::new(Counter(0));
    value.serialize(&mut serializer).expect("Creel's own types always encode");
    serializer.into_inner().0
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    cbor4ii::serde::from_slice(bytes).map_err(|error| refusal!(Invalid, "malformed data: {error}"))
}

/// Packs one page of a long list: tasks, a folder's files, or journal entries.
/// Field names repeat in every element, so a page is compressed.
pub fn pack<T: Serialize>(page: &[T]) -> Bytes {
    lz4_flex::block::compress_prepend_size(&encode(&page)).into()
}

pub fn unpack<T: DeserializeOwned>(page: &[u8]) -> Result<Vec<T>> {
    let damaged = |error| refusal!(Invalid, "damaged page: {error}");
    let (size, packed) = lz4_flex::block::uncompressed_size(page).map_err(damaged)?;
    if size > bounds::PAGE_BYTES {
        refuse!(Limit, "a page unpacks to {size} bytes; the limit is {}", bounds::PAGE_BYTES);
    }
    decode(&lz4_flex::block::decompress(packed, size).map_err(damaged)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RefusalKind;

    #[test]
    fn a_page_that_unpacks_past_the_bound_is_refused() {
        assert_eq!(unpack::<u32>(&pack(&[1, 2, 3])), Ok(vec![1, 2, 3]));
        let bomb = pack(&["x".repeat(bounds::PAGE_BYTES)]);
        assert_eq!(unpack::<String>(&bomb).unwrap_err().kind, RefusalKind::Limit);
    }
}
