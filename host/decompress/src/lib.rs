//! Recognises compressed input, and decompresses it as it is read.
//!
//! It reads what `gzip`, `bzip2`, `xz`, `zstd` and `lz4` do: any number of members one after
//! another, with or without zeros between and after them. It knows nothing of where the bytes are
//! from.

mod format;

use std::io;

use async_compression::futures::bufread::{
    BzDecoder, GzipDecoder, Lz4Decoder, LzmaDecoder, ZstdDecoder,
};
use async_compression::zstd::DParameter;
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt};

pub use self::format::{Format, HEAD_BYTES};

/// The most that one call returns.
const CHUNK_BYTES: u64 = 128 << 10;

pub type Source<'a> = Box<dyn AsyncBufRead + Send + Unpin + 'a>;

/// A decoder of one member, which leaves its source at the member's end.
trait MemberDecoder<'a>: AsyncRead + Send + Unpin {
    fn into_source(self: Box<Self>) -> Source<'a>;
}

macro_rules! member_decoders {
    ($($decoder:ident),+) => {$(
        impl<'a> MemberDecoder<'a> for $decoder<Source<'a>> {
            fn into_source(self: Box<Self>) -> Source<'a> {
                self.into_inner()
            }
        }
    )+};
}

member_decoders!(BzDecoder, GzipDecoder, Lz4Decoder, LzmaDecoder, ZstdDecoder);

pub struct Decompressor<'a> {
    format: Format,
    memory: u64,
    /// `None` after the last member.
    member: Option<Box<dyn MemberDecoder<'a> + 'a>>,
    has_begun: bool,
}

impl<'a> Decompressor<'a> {
    /// A file whose window needs more than `memory` bytes is an error.
    pub fn new(format: Format, source: Source<'a>, memory: u64) -> Self {
        let mut decompressor = Self { format, memory, member: None, has_begun: false };
        decompressor.start_member(source);
        decompressor
    }

    /// The next bytes, or `None` at the end. Input that is damaged or cut short is an error.
    pub async fn next_chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(member) = &mut self.member {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
            if member.take(CHUNK_BYTES).read_to_end(&mut chunk).await? > 0 {
                if !std::mem::replace(&mut self.has_begun, true) {
                    format::check_decompressed(&chunk)?;
                }
                return Ok(Some(chunk));
            }
            if let Some(mut source) = self.member.take().map(MemberDecoder::into_source)
                && skip_padding(&mut source).await?
            {
                self.start_member(source);
            }
        }
        Ok(None)
    }

    fn start_member(&mut self, source: Source<'a>) {
        self.member = Some(match self.format {
            Format::Gzip => Box::new(GzipDecoder::new(source)),
            Format::Bzip2 => Box::new(BzDecoder::new(source)),
            Format::Xz => Box::new(LzmaDecoder::with_mem_limit(source, self.memory)),
            Format::Lz4 => Box::new(Lz4Decoder::new(source)),
            Format::Zstd => {
                // Zstd accepts a limit from 2^10 to 2^31 bytes.
                let window =
                    DParameter::window_log_max(self.memory.clamp(1 << 10, 1 << 31).ilog2());
                Box::new(ZstdDecoder::with_params(source, &[window]))
            }
        });
    }
}

/// Passes over zeros, and returns whether anything follows them.
async fn skip_padding(source: &mut Source<'_>) -> io::Result<bool> {
    loop {
        let bytes = source.fill_buf().await?;
        match bytes.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => source.consume_unpin(zeros),
        }
    }
}
