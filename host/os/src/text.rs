//! Text files that people write, in the encodings that editors and spreadsheets save them in.

use std::io::Read;
use std::{fs::File, path::Path};

use creel_model::{Context, Result, refusal};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte-order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass unchanged.
pub fn as_utf8(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| as_utf8(file).read_to_end(&mut bytes));
    read.context(|| format!("read {}", path.display()))?;
    String::from_utf8(bytes).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = good.split(|byte| *byte == b'\n').count();
        let path = path.display();
        refusal!(Invalid, "line {line} of {path} is not UTF-8 text\nhelp: save it as UTF-8")
    })
}
