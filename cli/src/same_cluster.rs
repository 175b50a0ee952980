//! Aims advice at the cluster that it is about. The plugin's flags and a text go in, and the same text comes out with those
//! flags in each of its commands. Without them, a pasted command would go to the current context, which may be production.

use std::path::Path;

/// The flags that chose the cluster, ready for a shell, each with a space after it.
#[derive(Default)]
pub(crate) struct SameCluster(String);

impl SameCluster {
    pub fn new(kubeconfig: Option<&Path>, context: Option<&str>) -> Self {
        let kubeconfig = kubeconfig.map(Path::to_string_lossy);
        let mut flags = String::new();
        for (flag, value) in [("kubeconfig", kubeconfig.as_deref()), ("context", context)] {
            if let Some(quoted) = value.and_then(|value| shlex::try_quote(value).ok()) {
                flags += &format!("--{flag} {quoted} ");
            }
        }
        Self(flags)
    }

    /// Adds the flags to each call of kubectl that is in backticks.
    pub fn aim(&self, text: &str) -> String {
        let mut parts: Vec<String> = text.split('`').map(String::from).collect();
        for command in parts.iter_mut().skip(1).step_by(2) {
            // kubectl takes no flag before the name of a plugin.
            let program = if command.starts_with("kubectl brs ") { "kubectl brs " } else { "kubectl " };
            *command = command.replace(program, &format!("{program}{}", self.0));
        }
        parts.join("`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_gets_the_flags_and_nothing_else_does() {
        let staging = SameCluster::new(None, Some("my staging"));
        assert_eq!(
            staging.aim("Run `kubectl brs resume web` or `kubectl get x | kubectl apply -f -`, not kubectl drain."),
            "Run `kubectl brs --context 'my staging' resume web` or \
             `kubectl --context 'my staging' get x | kubectl --context 'my staging' apply -f -`, not kubectl drain."
        );
        assert_eq!(SameCluster::default().aim("Run `kubectl get x`."), "Run `kubectl get x`.");
    }
}
