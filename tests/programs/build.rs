//! Compiles the examples and the test guests, and writes a constant for each one's path.

use std::{env, fs, io, path::Path};

use creel_guest_build::{PREVIEW_1, PREVIEW_2, build, keep};

fn main() -> io::Result<()> {
    let mut constants = String::new();
    let mut export = |constant: &str, built: &Path, name: &str| {
        let file = format!("{name}.wasm");
        let path = keep(&built.join(&file), &format!("{constant}/{file}"));
        constants += &format!("pub const {constant}: &str = {path:?};\n");
    };
    let examples = build("examples", PREVIEW_2);
    for source in fs::read_dir("../../examples/src/bin")? {
        let source = source?.path();
        let name = source.file_stem().unwrap_or_default().to_string_lossy();
        export(&name.to_uppercase().replace('-', "_"), &examples, &name);
    }
    export("GUEST_P1", &build("tests/guests", PREVIEW_1), "guest");
    export("GUEST_P2", &build("tests/guests", PREVIEW_2), "guest");
    export("TEST_MASTER", &build("tests/masters", PREVIEW_2), "test-master");
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("paths.rs"), constants)
}
