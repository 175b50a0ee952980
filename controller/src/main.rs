//! The program `brupop-controller`: its flags and variables go in, and its exit code comes out.

fn main() -> std::process::ExitCode {
    service::main_with(brupop_controller::Settings::read, brupop_controller::run)
}
