//! What all settled nodes depend on, beside their own objects. The cluster's state or a pass's decisions go in, and values
//! come out that tell whether any of it has changed.

use std::collections::{BTreeMap, BTreeSet};

use models::{
    ledger::{Ledger, Release, ScheduleSeen, Watch as AnalysisBaseline},
    ledger_extensions::{LedgerExtensions, ReleaseExtension},
    pause::Pause,
    policy::ClusterSpec,
    promotion::RemotePolicy,
    time::Time,
    version::Version,
};

use crate::{
    cluster::{ClusterState, FleetSettings, Gate, Policy},
    plan::{Plan, Write},
    render::Decisions,
};

/// The part of the cluster's state that any node's checks may read.
pub(super) struct SharedInputs {
    policies: Vec<Policy>,
    others: OtherInputs,
}

#[derive(PartialEq)]
struct OtherInputs {
    fleet: FleetSettings,
    paused: Option<Pause>,
    ledger: LastingLedger,
    hook_templates: BTreeSet<String>,
    /// Why each gate with a fresh reading is closed, if it is.
    gates: Vec<(Gate, Option<String>)>,
    clusters: Vec<(ClusterSpec, RemotePolicy)>,
    uses_cluster_api: bool,
}

/// The ledger, without what changes with each node of a rollout and concerns no idle one.
#[derive(PartialEq)]
struct LastingLedger {
    releases: BTreeMap<Version, (Release, ReleaseExtension)>,
    schedules: BTreeMap<String, ScheduleSeen>,
    heartbeats: BTreeMap<String, Time>,
}

impl SharedInputs {
    pub fn of(cluster: &ClusterState, now: Time) -> Self {
        Self { policies: cluster.policies.values().cloned().collect(), others: OtherInputs::of(cluster, now) }
    }

    /// Whether the cluster still has these inputs.
    pub fn are_unchanged_in(&self, cluster: &ClusterState, now: Time) -> bool {
        !has_request(cluster)
            && self.policies.len() == cluster.policies.len()
            && self.policies.iter().zip(cluster.policies.values()).all(|(then, now)| then.decides_like(now))
            && self.others == OtherInputs::of(cluster, now)
    }
}

impl OtherInputs {
    fn of(cluster: &ClusterState, now: Time) -> Self {
        // The fields are all named, so that whoever adds one must decide whether settled nodes depend on it.
        let ClusterState {
            fleet,
            ledger,
            hook_templates,
            gates,
            clusters,
            machines,
            // These are followed one by one.
            policies: _,
            nodes: _,
            shadows: _,
            operations: _,
            pods: _,
            pdbs: _,
            // These concern only active nodes, or no decision at all.
            csi_drivers: _,
            daemon_sets: _,
            volumes: _,
            deployments: _,
            placeholders: _,
            hooks: _,
            refused_hooks: _,
            released_slots: _,
            gone_operations: _,
            ledger_error: _,
            installation: _,
            namespace: _,
            version_lists: _,
        } = cluster;
        let fresh_gates = gates.iter().filter_map(|(gate, reading)| Some((gate.clone(), reading.fresh(now)?.clone())));
        let fresh_clusters =
            clusters.iter().filter_map(|(spec, reading)| Some((spec.clone(), reading.fresh(now)?.clone())));
        Self {
            fleet: fleet.clone(),
            paused: ledger.paused.clone(),
            ledger: LastingLedger::of(&ledger.ledger, &ledger.extensions),
            hook_templates: hook_templates.clone(),
            gates: fresh_gates.collect(),
            clusters: fresh_clusters.collect(),
            uses_cluster_api: machines.is_some(),
        }
    }
}

impl LastingLedger {
    fn of(ledger: &Ledger, extensions: &LedgerExtensions) -> Self {
        let mut releases = BTreeMap::new();
        for (version, release) in &ledger.releases {
            let baseline = release.watch.as_ref().map(|_| AnalysisBaseline::default());
            let release = Release {
                rollouts: release.rollouts.clone(),
                failures: release.failures.clone(),
                halt: release.halt.clone(),
                watch: baseline,
                ..*release
            };
            let mut extension = extensions.releases.get(version).cloned().unwrap_or_default();
            extension.outages.clear();
            extension.failures.retain(|_, failure| failure.early);
            releases.insert(version.clone(), (release, extension));
        }
        Self { releases, schedules: ledger.schedules.clone(), heartbeats: extensions.triggers.clone() }
    }
}

/// Whether somebody has asked for something that may concern any node.
fn has_request(cluster: &ClusterState) -> bool {
    cluster.is_decommissioning() || cluster.ledger.retry.is_some() || cluster.ledger.rollback.is_some()
}

/// Whether a pass changes the shared inputs. Its later stages then read another ledger than the nodes have settled under.
pub(super) fn are_changed_by(decisions: &Decisions, plan: &Plan) -> bool {
    let cluster = decisions.snapshot.cluster;
    let stored = LastingLedger::of(&cluster.ledger.ledger, &cluster.ledger.extensions);
    let draft = &decisions.rollouts.draft;
    let is_change = |write: &Write| matches!(write, Write::Ledger(ledger, extensions) if LastingLedger::of(ledger, extensions) != stored);
    has_request(cluster)
        || LastingLedger::of(&draft.ledger, &draft.extensions) != stored
        || plan.writes.iter().any(is_change)
}
