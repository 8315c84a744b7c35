fn main() -> std::process::ExitCode {
    tokenlag::command_line()
}
