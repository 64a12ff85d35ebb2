//! A first program. Any WASI program runs unchanged, and needs nothing from Creel.
//!
//! ```sh
//! creel run hello.wasm world
//! ```

fn main() {
    let name = std::env::args().nth(1).unwrap_or_else(|| "world".into());
    println!("Hello, {name}!");
}
