//! The end of a run. The cluster goes in as the script left it, and comes out with nothing that could block a rollout
//! for good. `completion.rs` then checks that the operator finishes.

use std::collections::BTreeSet;

use semver::Version;
use serde_json::Value;

use super::{cluster::Cluster, run::Run};
use crate::host::Repository;

impl Run<'_> {
    /// Fixes every release and workload, and takes out of each policy whatever would block it for good.
    pub fn remove_blockers(&mut self, cluster: &mut Cluster) {
        cluster.log(|_| "> every obstacle ends".into());
        self.is_ending = true;

        let versions: Vec<Version> = cluster.repository.releases.keys().cloned().collect();
        for version in &versions {
            self.fix_release(cluster, version);
            self.approve_everywhere(cluster, version);
            cluster.finish_in_other_cluster(version);
        }
        for workload in &mut cluster.workloads {
            workload.revisions.fill(None);
            if workload.spec.pdb_max_unavailable.is_some() {
                workload.spec.pdb_max_unavailable = Some(workload.spec.replicas.max(1));
            }
        }
        for machine in &mut cluster.nodes {
            machine.spec.capacity = usize::MAX;
        }
        if cluster.shows_room {
            for node in 0..cluster.nodes.len() {
                cluster.edit_node(node, |object| {
                    object.status.get_or_insert_default().allocatable.get_or_insert_default().remove("cpu");
                });
            }
        }
        cluster.placeholders.spare_nodes = 0;
        cluster.needs_reconciling = true;
        cluster.needs_recording = true;

        let is_alone = cluster.present().filter(|(_, machine)| machine.is_ready()).count() < 2;
        let dependable = self.dependable_policies(cluster);
        for policy in cluster.policies.values_mut() {
            unblock_policy(&mut policy["spec"], &dependable, &cluster.repository);
            // Neither a replacement nor a placeholder can be had without a second node.
            if is_alone {
                clear_field(&mut policy["spec"], "/availability");
            }
        }
        self.policies_changed(cluster);
    }

    /// Retries the newest release that is still halted, as a user would once the release is fixed.
    pub fn retry_halted_release(&self, cluster: &mut Cluster) {
        let halted = self.recorder.ledger.releases.iter().rfind(|(_, release)| release.halt.is_some());
        if let Some((version, _)) = halted {
            cluster.log(|_| format!("> {version} is retried"));
            cluster.request_retry(version);
            cluster.needs_recording = true;
        }
    }

    /// The names of the policies that another policy can safely wait for with `version.after`. A policy that limits
    /// its versions, or has no nodes, may never finish with the version that the other waits for.
    fn dependable_policies(&self, cluster: &Cluster) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for (_, machine) in cluster.present().filter(|(_, machine)| machine.linux.is_none()) {
            if let Some(name) = self.recorder.history.policy_of(&machine.name)
                && let Some(policy) = cluster.policies.get(name)
                && !limits_versions(&policy["spec"])
            {
                names.insert(name.to_owned());
            }
        }
        names
    }
}

/// Whether a policy's spec may keep its nodes from the newest release.
pub(super) fn limits_versions(spec: &Value) -> bool {
    !spec["version"]["allow"].is_null() || !spec["version"]["skip"].is_null()
}

fn unblock_policy(spec: &mut Value, dependable: &BTreeSet<String>, repository: &Repository) {
    let awaited_policy = spec["version"]["after"][0].as_str();
    let may_wait_forever = limits_versions(spec) || !awaited_policy.is_some_and(|name| dependable.contains(name));
    if may_wait_forever {
        clear_field(spec, "/version/after");
    }

    let pin = spec["version"]["allow"].as_str().and_then(|text| text.parse::<Version>().ok());
    if let Some(pin) = pin {
        let is_offered = repository.releases.get(&pin).is_some_and(|release| !release.recalled);
        if !is_offered {
            clear_field(spec, "/version/allow");
        }
    }

    clear_field(spec, "/paused");
    if spec["version"]["minAge"] == "soon" {
        clear_field(spec, "/version/minAge");
    }
    if spec["rollout"]["maxUnavailable"] == 0 {
        clear_field(spec, "/rollout/maxUnavailable");
    }
}

/// Sets the field at a JSON pointer to null, if the field exists.
fn clear_field(spec: &mut Value, pointer: &str) {
    if let Some(field) = spec.pointer_mut(pointer) {
        *field = Value::Null;
    }
}
