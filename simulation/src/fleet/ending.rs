//! The end of a run: every obstacle is taken away, and then every rollout must finish and leave no trace.

use kube::ResourceExt;
use models::{names, shadow::Reason};
use serde_json::Value;

use super::{
    Run,
    cluster::{Cluster, Machine},
    events::newest,
};
use crate::host::Settings;

impl Run<'_> {
    /// Mends every release and workload, and takes out of each policy whatever would hold it up for good.
    pub fn remove_obstacles(&mut self, cluster: &mut Cluster) {
        cluster.tell(|_| "> every obstacle ends".into());
        self.is_ending = true;
        for version in Vec::from_iter(cluster.repository.releases.keys().cloned()) {
            self.mend(cluster, &version);
        }
        for workload in &mut cluster.workloads {
            workload.revisions.fill(None);
            workload.spec.budget = workload.spec.budget.map(|_| workload.spec.replicas.max(1));
        }
        for machine in &mut cluster.nodes {
            machine.spec.room = usize::MAX;
        }
        cluster.needs_reconciling = true;
        cluster.needs_recording = true;

        // A policy that limits its versions, or has no nodes, may never finish with what a later one waits for.
        let limits_versions = |spec: &Value| ["allow", "skip"].iter().any(|field| !spec["version"][field].is_null());
        let specs = cluster.policies.clone();
        let is_dependable = |name: &Value| {
            let spec = name.as_str().and_then(|name| specs.get(name)).map(|policy| &policy["spec"]);
            let mut nodes = cluster.nodes.iter().filter(|machine| machine.present);
            spec.is_some_and(|spec| !limits_versions(spec))
                && nodes.any(|machine| self.history.policy_of(&machine.name) == name.as_str())
        };
        for policy in cluster.policies.values_mut() {
            let spec = &mut policy["spec"];
            let waits_in_vain = limits_versions(spec) || !is_dependable(&spec["version"]["after"][0]);
            let pin = spec["version"]["allow"].as_str().and_then(|text| text.parse().ok());
            let is_not_offered = |pin| cluster.repository.releases.get(&pin).is_none_or(|release| release.recalled);
            for (pointer, in_the_way) in [
                ("/paused", true),
                ("/version/allow", pin.is_some_and(is_not_offered)),
                ("/version/after", waits_in_vain),
                ("/version/minAge", spec["version"]["minAge"] == "soon"),
                ("/rollout/maxUnavailable", spec["rollout"]["maxUnavailable"] == 0),
            ] {
                if let Some(field) = spec.pointer_mut(pointer).filter(|_| in_the_way) {
                    *field = Value::Null;
                }
            }
        }
        self.note_policies(cluster);
    }

    /// Retries a release that is still halted, as its owner would once it is mended.
    pub fn retry_a_halt(&mut self, cluster: &mut Cluster) {
        let halted = self.ledger.releases.iter().rfind(|(_, release)| release.halt.is_some());
        if let Some(version) = halted.map(|(version, _)| version.clone()) {
            cluster.tell(|_| format!("> {version} is retried"));
            self.retry(cluster, &version);
            cluster.needs_recording = true;
        }
    }

    /// The oracle that is not content yet and why, unless the run is over.
    pub fn unfinished(&self, cluster: &Cluster) -> Option<(&'static str, String)> {
        if let Some(node) = self.ledger.slots.keys().next() {
            return Some(("never stuck", format!("{node} still holds a slot")));
        }
        for (_, machine) in cluster.present() {
            if let Some(why) = self.not_done(cluster, machine) {
                return Some(("never stuck", format!("{} {why}", machine.name)));
            }
            if let Some(trace) = trace(machine) {
                return Some(("no trace", format!("{} is left with {trace}", machine.name)));
            }
        }
        for (version, release) in &self.ledger.releases {
            for (policy, _) in release.rollouts.iter().filter(|(_, rollout)| rollout.finished.is_none()) {
                let is_own = |machine: &&Machine| status_policy(machine) == Some(policy);
                let own = Vec::from_iter(cluster.present().map(|(_, machine)| machine).filter(is_own));
                if !own.is_empty() && own.iter().all(|machine| machine.host.version == *version) {
                    return Some(("never stuck", format!("policy {policy} has not finished with {version}")));
                }
            }
        }
        None
    }

    fn not_done(&self, cluster: &Cluster, machine: &Machine) -> Option<String> {
        let status = machine.shadow.as_ref().and_then(|shadow| shadow.status.as_ref());
        let Some((reason, message)) = status.and_then(|status| status.reason.zip(status.message.as_ref())) else {
            return Some("gives no reason".into());
        };
        let policy = self.history.policy_of(&machine.name).and_then(|name| cluster.policies.get(name));
        let version = policy.map_or(&Value::Null, |policy| &policy["spec"]["version"]);
        let takes_newest = version["allow"].is_null() && version["skip"].is_null();
        let is_done = match reason {
            Reason::UpToDate => !takes_newest || Some(&machine.host.version) == newest(cluster).as_ref(),
            // A node that was rolled back under `maxFailedNodes` stays where it is, while the release goes on.
            Reason::Halted => status.and_then(|status| status.due.as_ref()).is_some_and(|due| {
                let release = self.ledger.releases.get(&due.version).filter(|release| release.halt.is_none());
                machine.host.reboots.contains(&due.version)
                    && release.is_some_and(|own| own.failures.contains_key(&machine.name))
            }),
            Reason::NotOffered => !takes_newest,
            Reason::NoPolicy => policy.is_none() || self.script.values["defaultPolicy"]["adoptAfter"] == "never",
            _ => false,
        };
        (!is_done).then(|| format!("runs {}, and says {reason:?}: {message}", machine.host.version))
    }
}

fn status_policy(machine: &Machine) -> Option<&String> {
    machine.shadow.as_ref()?.status.as_ref()?.policy.as_ref()
}

/// Something of the operator's that is still on a node, its host or its Machine.
fn trace(machine: &Machine) -> Option<&str> {
    let mut keys = machine.node.labels().keys().chain(machine.node.annotations().keys());
    let is_theirs = |key: &&String| {
        ["pool", "zone", names::INTERFACE_LABEL].contains(&key.as_str()) || key.starts_with("cluster.x-k8s.io/")
    };
    let others = [
        (machine.is_cordoned(), "a cordon"),
        (machine.is_tainted(), "a taint"),
        (machine.skips_remediation, "skip-remediation on its Machine"),
        (machine.host.is_activated(), "an activated image"),
        (machine.host.settings != Settings::default(), "changed host settings"),
    ];
    let key = keys.find(|key| !is_theirs(key)).map(String::as_str);
    key.or(others.into_iter().find_map(|(is_left, what)| is_left.then_some(what)))
}
