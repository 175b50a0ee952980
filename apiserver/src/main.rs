//! The program `brupop-apiserver`. Flags and environment variables go in, and the server runs until it is told to stop.

fn main() -> std::process::ExitCode {
    service::main(brupop_apiserver::run)
}
