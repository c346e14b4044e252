//! The `landfall` binary. All of it is in the library.

fn main() -> std::process::ExitCode {
    landfall::cli::main()
}
