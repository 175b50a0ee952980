//! The commands that advice is built from. A change goes in, and the words that tell how to make it come out.

use models::{names, version::Version};
use serde_json::{Value, json};

use super::Adviser;

const CONTROLLER: &str = "deployment/brupop-controller-deployment";
/// How long `kubectl brs expedite` lasts without `--for`.
const DEFAULT_EXPEDITE_HOURS: i64 = 24;

impl Adviser<'_> {
    /// Says how to set fields in the spec of the node's policy. The words end a sentence.
    pub(super) fn run_policy_patch(&self, spec: Value) -> String {
        let policy = self.node.policy_name();
        let patch = json!({"spec": spec});
        format!(
            "run `kubectl patch updatepolicy {policy} --type merge -p '{patch}'`. If the policy is in Git, change it there."
        )
    }

    /// Says how to change a value of the chart at once, through the controller's variable. The words end a sentence.
    ///
    /// `helm upgrade` would need the release's name and the chart's source, which the cluster does not always know.
    pub(super) fn run_set_value(&self, chart_value: &str, variable: &str, value: &str) -> String {
        let command = self.kubectl(&format!("set env {CONTROLLER} {variable}={value}"));
        format!(
            "run {command}. Set the chart's {chart_value} to {value} too, before Helm or a GitOps tool applies it again."
        )
    }

    /// A sentence that offers an expedite, with a space before it. It is empty for a release that has failed anywhere.
    pub(super) fn or_expedite(&self, flags: &str) -> String {
        self.offer_expedite("To update the whole policy now", flags)
    }

    /// The same for a gate. Somebody has set the gate to stop updates, so the sentence says what is given up.
    pub(super) fn or_skip_gates(&self) -> String {
        self.offer_expedite(
            "Only if the update is urgent enough for the whole policy to skip all its gates and windows for a day",
            "",
        )
    }

    fn offer_expedite(&self, opening: &str, flags: &str) -> String {
        let Some(version) = self.due.filter(|version| self.has_failed_nowhere(version)) else { return String::new() };
        format!(" {opening}, run {}.", self.expedite(version, flags))
    }

    /// The command that expedites a version in the node's policy, in backticks.
    pub(super) fn expedite(&self, version: &Version, flags: &str) -> String {
        // Of the spec's expedite and the plugin's, the one that ends later counts.
        let in_force = self.node.policy.and_then(|policy| policy.expedite(self.now));
        let hours = in_force.map_or(0, |expedite| (expedite.until - self.now).num_hours() + 2);
        let lasts = if hours > DEFAULT_EXPEDITE_HOURS { format!(" --for {hours}h") } else { String::new() };
        format!("`kubectl brs expedite {version} --policy {}{lasts}{flags}`", self.node.policy_name())
    }

    pub(super) fn has_failed_nowhere(&self, version: &Version) -> bool {
        self.draft.release(version).is_none_or(|release| release.failures.is_empty())
    }

    pub(super) fn edit_policy(&self) -> String {
        format!("`kubectl edit updatepolicy {}`", self.node.policy_name())
    }

    pub(super) fn list_settings(&self) -> String {
        self.kubectl(&format!("set env {CONTROLLER} --list"))
    }

    pub(super) fn list_controllers(&self) -> String {
        self.kubectl(&format!("get pods {}", component("brupop-controller")))
    }

    pub(super) fn controller_log(&self) -> String {
        self.kubectl(&format!("logs --tail=100 {}", component("brupop-controller")))
    }

    pub(super) fn list_agent(&self) -> String {
        self.kubectl(&self.agent_query())
    }

    pub(super) fn agent_log(&self) -> String {
        self.kubectl(&format!(
            "logs --tail=100 $(kubectl -n {} {} -o name | head -n 1)",
            self.cluster.namespace,
            self.agent_query()
        ))
    }

    /// A command in the operator's namespace.
    pub(super) fn kubectl(&self, arguments: &str) -> String {
        format!("`kubectl -n {} {arguments}`", self.cluster.namespace)
    }

    fn agent_query(&self) -> String {
        let agent = if self.node.object.is_linux { "linux-agent" } else { "agent" };
        format!("get pods {} --field-selector spec.nodeName={}", component(agent), self.node.name)
    }
}

fn component(name: &str) -> String {
    format!("-l {}={name}", names::COMPONENT_LABEL)
}
