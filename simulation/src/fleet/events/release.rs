//! The events that affect releases. An event goes in, and the repository or the ledger's annotation changes.

use kube::ResourceExt;
use models::{attribution, names, time::Span};
use semver::Version;
use serde_json::{Value, json};

use super::policy;
use crate::{
    fleet::{
        cluster::Cluster,
        run::{Revert, Run},
        script::{FIRST_MINOR, NewRelease, ReleaseEvent},
    },
    host::Release,
    oracle::{RollbackOf, RollbackRequest},
};

/// The waves of a release reach every host within this many minutes.
const MAX_WAVE_MINUTES: u64 = 3 * 24 * 60;
/// The user whom the audit trail must name for a rollback.
pub(in crate::fleet) const ROLLBACK_REQUESTER: &str = "carol";

impl Run<'_> {
    pub fn publish_release(&mut self, cluster: &mut Cluster, new: NewRelease) {
        let Some(previous) = cluster.repository.releases.keys().next_back() else { return };
        let version = Version::new(1, previous.minor + 1, 0);
        let mut release = Release { defect: new.defect, ..Release::default() };
        if new.defect.is_some() {
            cluster.bad_releases += 1;
        }
        if new.in_waves {
            release.held_from = cluster.nodes.iter().step_by(2).map(|machine| machine.name.clone()).collect();
            let lasts = Span::minutes(cluster.rng.u64(..MAX_WAVE_MINUTES));
            self.revert_at(cluster.now + lasts, Revert::EndWaves(version.clone()));
        }
        cluster.log(|_| format!("> {version} {new}"));
        self.recorder.release(&version).published = cluster.now;
        cluster.repository.releases.insert(version, release);
        self.restart_agents();
    }

    /// Applies an event to the newest release, unless that is one of the releases that the run started with.
    pub fn apply_release_event(&mut self, cluster: &mut Cluster, event: ReleaseEvent) {
        let Some(version) = cluster.newest_release() else { return };
        if version.minor <= FIRST_MINOR {
            return;
        }
        cluster.log(|_| format!("> {version} {event}"));
        match event {
            ReleaseEvent::Recall => self.recall_release(cluster, &version),
            ReleaseEvent::Fix => self.fix_release(cluster, &version),
            ReleaseEvent::Retry => cluster.request_retry(&version),
            ReleaseEvent::Approve => self.approve_everywhere(cluster, &version),
            ReleaseEvent::Revoke => {
                for name in Vec::from_iter(cluster.policies.keys().cloned()) {
                    policy::remove_annotation(cluster, &name, &format!("{}{version}", names::APPROVAL_PREFIX));
                }
                self.policies_changed(cluster);
            }
            ReleaseEvent::FinishInOtherCluster => cluster.finish_in_other_cluster(&version),
            ReleaseEvent::HaltInOtherCluster => {
                cluster.other_cluster.finished.remove(&version);
                cluster.other_cluster.halted.insert(version);
                cluster.changes.any = true;
            }
        }
    }

    /// Approves a release in each policy that requires approval.
    pub fn approve_everywhere(&mut self, cluster: &mut Cluster, version: &Version) {
        let waiting = cluster.policies.iter().filter(|(_, policy)| policy["spec"]["version"]["approval"] == "Required");
        for name in Vec::from_iter(waiting.map(|(name, _)| name.clone())) {
            policy::approve(cluster, &name, version);
        }
        self.policies_changed(cluster);
    }

    /// Takes the defect out of a release, and lets the nodes that run the release recover.
    pub fn fix_release(&mut self, cluster: &mut Cluster, version: &Version) {
        cluster.repository.releases.entry(version.clone()).or_default().defect = None;
        for (node, host_timers) in self.host_timers.iter_mut().enumerate() {
            let machine = &cluster.nodes[node];
            if machine.present && machine.host.version == *version {
                host_timers.resume_kubelet(cluster, node);
            }
        }
    }

    /// Adds a request to the ledger's annotation, as `kubectl brs rollback` does. A version that the run started with has
    /// no update behind it, and the plugin would refuse it.
    pub fn request_rollback(&mut self, cluster: &mut Cluster, version: &Version, of: RollbackOf) {
        if version.minor <= FIRST_MINOR {
            return;
        }
        let (list, name) = match &of {
            RollbackOf::Node(name) => ("nodes", name),
            RollbackOf::Policy(name) => ("policies", name),
        };
        cluster.edit_ledger(|ledger| {
            let pending = ledger.annotations().get(names::ROLLBACK_ANNOTATION);
            let mut requests: Value = pending.and_then(|text| text.parse().ok()).unwrap_or_default();
            let names = &mut requests[version.to_string()][list];
            let mut all_names = names.as_array().cloned().unwrap_or_default();
            all_names.push(json!(name));
            *names = json!(all_names);
            let name_key =
                attribution::key(&ledger.uid().unwrap_or_default(), names::ROLLBACK_ANNOTATION, &requests.to_string());
            ledger.annotations_mut().insert(name_key, ROLLBACK_REQUESTER.into());
            ledger.annotations_mut().insert(names::ROLLBACK_ANNOTATION.into(), requests.to_string());
        });
        self.recorder.release(version).rollbacks.push(RollbackRequest { at: cluster.now, of });
    }

    fn recall_release(&mut self, cluster: &mut Cluster, version: &Version) {
        self.recorder.release(version).recalled = true;
        cluster.recalled_at.insert(version.clone(), cluster.now);
        cluster.repository.releases.entry(version.clone()).or_default().recalled = true;
        self.restart_agents();
    }
}

impl Cluster {
    pub fn finish_in_other_cluster(&mut self, version: &Version) {
        self.other_cluster.halted.remove(version);
        self.other_cluster.finished.entry(version.clone()).or_insert(self.now);
        self.changes.any = true;
        self.needs_recording = true;
    }

    /// Asks the operator to retry a release, by the annotation on the ledger.
    pub fn request_retry(&mut self, version: &Version) {
        self.edit_ledger(|ledger| {
            ledger.annotations_mut().insert(names::RETRY_ANNOTATION.into(), version.to_string());
        });
    }
}
