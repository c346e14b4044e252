//! Landfall's steps and waits against a real control plane. The scenarios share one, in order, so
//! each also shows that the one before it left nothing behind.

fn main() -> std::process::ExitCode {
    landfall::libtest::main("harness/tests/scenarios")
}
