//! The entry point of `brupop-linux-agent`: flags and environment variables go in, and an exit code comes out.

use brupop_agent::driver::linux::check_command::become_command_if_asked;

fn main() -> std::process::ExitCode {
    become_command_if_asked().unwrap_or_else(|| service::main(brupop_agent::run_on_linux))
}
