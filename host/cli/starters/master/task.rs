//! The master's task: prints the square of its argument.

fn main() -> Result<(), std::num::ParseIntError> {
    let number: u64 = std::env::args().nth(1).unwrap_or_default().parse()?;
    println!("{}", number * number);
    Ok(())
}
