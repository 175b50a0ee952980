//! `brupop-agent`.

fn main() -> std::process::ExitCode {
    service::main(brupop_agent::run)
}
