//! The `split-words` mapper with only the standard library, as any language would write it.

use std::io::{self, BufRead, BufWriter, Write};

fn main() -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for line in io::stdin().lock().split(b'\n') {
        for word in line?.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
            out.write_all(word)?;
            out.write_all(b"\t1\n")?;
        }
    }
    out.flush()
}
