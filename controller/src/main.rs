//! `brupop-controller`.

fn main() -> std::process::ExitCode {
    service::main(brupop_controller::run)
}
