//! The built-in masters.

fn main() {}
