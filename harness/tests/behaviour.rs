//! Tests Landfall's steps and waits against a real control plane.
//!
//! The scenarios run in order on one shared control plane, so each of them also shows that the one
//! before it left nothing behind.

use std::process::ExitCode;

fn main() -> ExitCode {
    landfall::libtest::main("harness/tests/scenarios")
}
