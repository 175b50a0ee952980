//! `brupop-controller`.

fn main() -> std::process::ExitCode {
    service::main_with(brupop_controller::Settings::read, brupop_controller::run)
}
