//! The entry point of `brupop-agent`: flags and environment variables go in, and an exit code comes out.

fn main() -> std::process::ExitCode {
    service::main(brupop_agent::run_on_bottlerocket)
}
