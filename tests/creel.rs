//! The same program as the `creel` binary. Cargo gives a test only the binaries of its own package.

fn main() -> std::process::ExitCode {
    creel::main()
}
