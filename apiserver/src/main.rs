//! `brupop-apiserver`.

fn main() -> std::process::ExitCode {
    service::main(brupop_apiserver::run)
}
