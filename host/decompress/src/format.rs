//! Tells how a file is compressed from its first bytes and its name.

use std::io;

/// How many of a file's first bytes [`Format::detect`] needs. A tar archive's magic number lies
/// furthest in.
pub const HEAD_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gzip,
    Bzip2,
    /// Also the older `.lzma`, which the same decoder reads.
    Xz,
    Zstd,
    Lz4,
}

/// Formats that are not read, by the bytes that they start with.
const UNREAD_MARKS: [(&[u8], &str); 14] = [
    (b"PK\x03\x04", "a zip archive"),
    (b"PK\x05\x06", "a zip archive"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (b"Rar!\x1a\x07", "a RAR archive"),
    (b"\x1f\x9d", "in the format of `compress` (.Z)"),
    (b"LZIP\x01", "in lzip format"),
    (b"\x89LZO\0", "in LZO format"),
    (b"\x02\x21\x4c\x18", "in LZ4's legacy format"),
    (b"\xff\x06\0\0sNaPpY", "in Snappy format"),
    (b"\x82SNAPPY\0", "in Snappy format"),
    (b"PAR1\x15", "a Parquet table"),
    (b"Obj\x01", "an Avro table"),
    (b"SEQ\x06", "a Hadoop SequenceFile"),
    (b"ARROW1\0\0", "an Arrow table"),
];

/// Formats that are not read, and have no first bytes that would tell them from text.
const UNREAD_EXTENSIONS: [(&str, &str); 7] = [
    ("br", "in Brotli format"),
    ("snappy", "in Snappy format"),
    ("deflate", "in zlib format"),
    ("zlib", "in zlib format"),
    ("zz", "in zlib format"),
    ("lzo_deflate", "in LZO format"),
    ("orc", "an ORC table"),
];

impl Format {
    /// The format of the file that starts with `head`, or `None` if it is not compressed. A file
    /// that holds something other than lines or compressed lines is an error that names its format.
    pub fn detect(name: &str, head: &[u8]) -> io::Result<Option<Self>> {
        let named = Self::of_name(name);
        if let Some(marked) = Self::of_head(head, named) {
            return Ok(Some(marked));
        }
        let extension = extension(name);
        let by_name = UNREAD_EXTENSIONS.iter().find(|(known, _)| *known == extension);
        match (unread_format(head).or(by_name.map(|(_, format)| *format)), named) {
            (Some(format), _) => Err(unread(format)),
            (None, Some(_)) => Err(io::Error::other(format!(
                "its name ends in .{extension}, but it is not in that format\n\
                 help: if it is plain text, rename it; otherwise get it again"
            ))),
            (None, None) => Ok(None),
        }
    }

    /// The format that a file's name claims.
    pub fn of_name(name: &str) -> Option<Self> {
        match extension(name).as_str() {
            "gz" | "gzip" | "tgz" | "bgz" => Some(Self::Gzip),
            "bz2" | "bzip2" => Some(Self::Bzip2),
            "xz" | "lzma" => Some(Self::Xz),
            "zst" | "zstd" => Some(Self::Zstd),
            "lz4" => Some(Self::Lz4),
            _ => None,
        }
    }

    fn of_head(head: &[u8], named: Option<Self>) -> Option<Self> {
        const BZIP2_BLOCK_MARKS: [&[u8]; 2] = [b"1AY&SY", b"\x17\x72\x45\x38\x50\x90"];
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', block @ ..]
                if BZIP2_BLOCK_MARKS.iter().any(|mark| block.starts_with(mark)) =>
            {
                Some(Self::Bzip2)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] | [0x5d, 0, 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Lz4),
            // Both formats have skippable frames with this mark, and `pzstd` starts with one.
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] if named == Some(Self::Lz4) => named,
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Refuses a file whose decompressed bytes, which start with `head`, are an archive or are
/// compressed again.
pub(crate) fn check_decompressed(head: &[u8]) -> io::Result<()> {
    let twice = Format::of_head(head, None).map(|_| "compressed twice");
    twice.or(unread_format(head)).map_or(Ok(()), |format| Err(unread(format)))
}

fn unread_format(head: &[u8]) -> Option<&'static str> {
    const TAR_MARK_AT: usize = 257;
    let is_tar = |mark: &[u8]| head.get(TAR_MARK_AT..).is_some_and(|rest| rest.starts_with(mark));
    if is_tar(b"ustar\0") || is_tar(b"ustar  \0") {
        return Some("a tar archive");
    }
    UNREAD_MARKS.iter().find(|(mark, _)| head.starts_with(mark)).map(|(_, format)| *format)
}

fn unread(format: &str) -> io::Error {
    io::Error::other(format!(
        "it is {format}, which Creel does not read\n\
         help: unpack it to lines of text, plain or compressed with gzip, bzip2, xz, zstd or lz4"
    ))
}

fn extension(name: &str) -> String {
    name.rsplit_once('.').map_or("", |(_, extension)| extension).to_ascii_lowercase()
}
