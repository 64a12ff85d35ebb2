//! The task of the `fan-out` master: prints how many words a file has.

fn main() -> std::io::Result<()> {
    let text = std::fs::read(std::env::args().nth(1).unwrap_or_default())?;
    let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    println!("{}", words.count());
    Ok(())
}
