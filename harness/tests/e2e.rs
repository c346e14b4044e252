//! Each variant under `scenarios/` as one test.

fn main() -> std::process::ExitCode {
    landfall::libtest::main("scenarios")
}
