//! The encoding of everything on the wire and on disk: CBOR with named fields.

use std::{fmt, marker::PhantomData};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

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

/// A value that is kept in its encoding, so that it is cheap to clone and to pass on.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Encoded<T> {
    bytes: Bytes,
    #[serde(skip)]
    of: PhantomData<T>,
}

impl<T: Serialize> Encoded<T> {
    pub fn new(value: &T) -> Self {
        Self { bytes: encode(value).into_boxed_slice().into(), of: PhantomData }
    }
}

impl<T: DeserializeOwned> Encoded<T> {
    /// This can fail, since the bytes may have come from a peer.
    pub fn decode(&self) -> Result<T> {
        decode(&self.bytes)
    }
}

impl<T: DeserializeOwned + fmt::Debug> fmt::Debug for Encoded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.decode().fmt(f)
    }
}

/// Packs one page of a long list: tasks, a folder's files, or journal entries.
/// Field names repeat in every element, so a page is compressed.
pub fn pack<T: Serialize>(page: &[T]) -> Bytes {
    lz4_flex::block::compress_prepend_size(&encode(&page)).into()
}

/// Gives what [`pack`] does, from the encodings of `count` elements one after another.
fn pack_encoded(count: usize, elements: &[u8]) -> Bytes {
    // CBOR starts a list with its length, marked with this major type.
    const LIST: u8 = 4 << 5;
    let mut page = encode(&count);
    page[0] |= LIST;
    page.extend_from_slice(elements);
    lz4_flex::block::compress_prepend_size(&page).into()
}

/// Packs a long list into pages as it is made.
pub struct PageBuilder<T> {
    /// How many elements the page that is being filled has, and their encodings.
    count: usize,
    encoded: Vec<u8>,
    elements: PhantomData<fn(T)>,
}

impl<T> Default for PageBuilder<T> {
    fn default() -> Self {
        Self { count: 0, encoded: Vec::new(), elements: PhantomData }
    }
}

impl<T: Serialize> PageBuilder<T> {
    /// Adds an element, and returns the page if that fills it.
    pub fn push(&mut self, element: &T) -> Option<Bytes> {
        self.encoded = encode_into(std::mem::take(&mut self.encoded), element);
        self.count += 1;
        (self.encoded.len() >= bounds::PAGE_TARGET_BYTES).then(|| self.close()).flatten()
    }

    /// Returns the page so far, unless it is empty.
    pub fn close(&mut self) -> Option<Bytes> {
        let page = (self.count > 0).then(|| pack_encoded(self.count, &self.encoded));
        self.count = 0;
        self.encoded.clear();
        page
    }
}

pub fn unpack<T: DeserializeOwned>(page: &[u8]) -> Result<Vec<T>> {
    let damaged = |error| refusal!(Invalid, "damaged page: {error}");
    let (size, packed) = lz4_flex::block::uncompressed_size(page).map_err(damaged)?;
    if size > bounds::PAGE_BYTES {
        refuse!(Limit, "a page unpacks to {size} bytes; the limit is {}", bounds::PAGE_BYTES);
    }
    decode(&lz4_flex::block::decompress(packed, size).map_err(damaged)?)
}

/// How many bytes a page says that it unpacks to.
pub fn unpacked_len(page: &[u8]) -> Option<usize> {
    lz4_flex::block::uncompressed_size(page).ok().map(|(length, _)| length)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RefusalKind;

    #[test]
    fn encoded_elements_pack_as_their_list_does() {
        for count in [0, 23, 24, 256, 70_000] {
            let list = Vec::from_iter(0..count);
            let elements = list.iter().fold(Vec::new(), encode_into);
            assert!(pack_encoded(count, &elements) == pack(&list));
        }
    }

    #[test]
    fn a_page_that_unpacks_past_the_bound_is_refused() {
        assert_eq!(unpack::<u32>(&pack(&[1, 2, 3])), Ok(vec![1, 2, 3]));
        let bomb = pack(&["x".repeat(bounds::PAGE_BYTES)]);
        assert_eq!(unpack::<String>(&bomb).unwrap_err().kind, RefusalKind::Limit);
    }
}
