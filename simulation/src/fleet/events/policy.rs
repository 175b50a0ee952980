//! The events that affect one UpdatePolicy. An event goes in, and the policy's JSON changes.

use models::{
    attribution, names,
    time::{self, Span},
};
use semver::Version;
use serde_json::{Value, json};

use crate::fleet::{
    cluster::{Cluster, policy_object},
    run::{Revert, Run},
    script::PolicyEvent,
};
use crate::oracle::RollbackOf;

/// The users whom the audit trail must name.
pub(in crate::fleet) const APPROVER: &str = "alice";
pub(in crate::fleet) const EXPEDITER: &str = "bob";

impl Run<'_> {
    pub fn apply_policy_event(&mut self, cluster: &mut Cluster, name: &'static str, event: &PolicyEvent) {
        match *event {
            PolicyEvent::Apply { ref spec } => {
                cluster.log(|_| format!("> policy {name} is applied: {spec}"));
                cluster.policies.insert(name.into(), policy_object(name, spec));
            }
            PolicyEvent::Delete => {
                cluster.log(|_| format!("> policy {name} is deleted"));
                cluster.policies.remove(name);
            }
            PolicyEvent::Invalidate => {
                cluster.log(|_| format!("> policy {name} gets a mistake"));
                if let Some(spec) = user_spec(cluster, name) {
                    spec["version"]["minAge"] = json!("soon");
                }
            }
            PolicyEvent::Pause { lasts } => {
                cluster.log(|_| format!("> policy {name} is paused for {lasts}"));
                let pause = self.pause_annotation(cluster.now + lasts);
                annotate(cluster, name, names::PAUSE_ANNOTATION, pause);
                self.revert_at(cluster.now + lasts, Revert::ResumePolicy { name });
            }
            PolicyEvent::RollBack => {
                let history = &self.recorder.history;
                let members = cluster.present().filter(|(_, machine)| history.policy_of(&machine.name) == Some(name));
                let members = members.filter(|(_, machine)| machine.linux.is_none());
                if let Some(version) = members.map(|(_, machine)| machine.host.version.clone()).max() {
                    cluster.log(|_| format!("> policy {name} is to roll back from {version}, on request"));
                    self.request_rollback(cluster, &version, RollbackOf::Policy(name.into()));
                }
            }
            PolicyEvent::Pin { release_choice } => pin(cluster, name, release_choice),
            PolicyEvent::Expedite { release_choice, lasts, cross_freezes } => {
                if let Some(version) = choose_release(cluster, release_choice) {
                    expedite(cluster, name, &version, lasts, cross_freezes);
                }
            }
        }
        self.policies_changed(cluster);
    }

    pub fn resume_policy(&mut self, cluster: &mut Cluster, name: &str) {
        if !self.script.pauses_lapse {
            remove_annotation(cluster, name, names::PAUSE_ANNOTATION);
        }
        self.policies_changed(cluster);
    }
}

fn pin(cluster: &mut Cluster, name: &str, release_choice: usize) {
    let Some(version) = choose_release(cluster, release_choice) else { return };
    let Some(spec) = user_spec(cluster, name) else { return };
    spec["version"]["allow"] = json!(version);
    cluster.log(|_| format!("> {version} becomes the version.allow of policy {name}"));
}

/// Approves a version in one policy, as `kubectl brs approve` does.
pub(super) fn approve(cluster: &mut Cluster, name: &str, version: &Version) {
    let key = format!("{}{version}", names::APPROVAL_PREFIX);
    annotate_as(APPROVER, cluster, name, &key, time::show(cluster.now));
}

pub(super) fn remove_annotation(cluster: &mut Cluster, name: &str, key: &str) {
    if let Some(policy) = cluster.policies.get_mut(name)
        && let Some(annotations) = policy["metadata"]["annotations"].as_object_mut()
    {
        annotations.remove(key);
    }
}

pub(super) fn expedite(cluster: &mut Cluster, name: &str, version: &Version, lasts: Span, cross_freezes: bool) {
    cluster.log(|_| {
        format!("> \"{version}\" is expedited in policy {name} for {lasts}, with crossFreezes: {cross_freezes}")
    });
    let until = time::show(cluster.now + lasts);
    let request = json!({"version": version, "until": until, "crossFreezes": cross_freezes});
    annotate_as(EXPEDITER, cluster, name, names::EXPEDITE_ANNOTATION, request.to_string());
}

/// Picks one of the three newest releases.
fn choose_release(cluster: &Cluster, choice: usize) -> Option<Version> {
    let newest_first = cluster.repository.releases.keys().rev();
    newest_first.cycle().nth(choice % 3).cloned()
}

/// The spec of a policy, unless it is the generated one. In the model, only the generated policy has labels.
pub(super) fn user_spec<'c>(cluster: &'c mut Cluster, name: &str) -> Option<&'c mut Value> {
    let policy = cluster.policies.get_mut(name)?;
    let is_generated = !policy["metadata"]["labels"].is_null();
    if is_generated { None } else { Some(&mut policy["spec"]) }
}

/// Annotates a policy and names the user, as the plugin does. In the model, a policy's UID is its name.
fn annotate_as(user: &str, cluster: &mut Cluster, name: &str, key: &str, value: String) {
    annotate(cluster, name, &attribution::key(name, key, &value), user.into());
    annotate(cluster, name, key, value);
}

/// Annotates a policy, if it exists.
fn annotate(cluster: &mut Cluster, name: &str, key: &str, value: String) {
    if let Some(policy) = cluster.policies.get_mut(name) {
        policy["metadata"]["annotations"][key] = Value::String(value);
    }
}
