//! The `creel` binary. All of it is in the library, which the end-to-end tests build too.

fn main() -> std::process::ExitCode {
    creel::main()
}
