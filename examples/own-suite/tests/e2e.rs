fn main() -> std::process::ExitCode {
    landfall::libtest::main("scenarios")
}
