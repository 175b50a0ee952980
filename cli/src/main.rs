//! The binary `kubectl-brs`, which kubectl runs for `kubectl brs`. All of its code is in the library.

fn main() -> std::process::ExitCode {
    kubectl_brs::main()
}
