//! `kubectl brs`.

fn main() -> std::process::ExitCode {
    kubectl_brs::main()
}
