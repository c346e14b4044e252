//! Runs each variant of the scenarios under `scenarios/` as one test.

use std::process::ExitCode;

fn main() -> ExitCode {
    landfall::libtest::main("scenarios")
}
