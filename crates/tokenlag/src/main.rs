//! The `tokenlag` command.

fn main() -> std::process::ExitCode {
    tokenlag::command_line()
}
