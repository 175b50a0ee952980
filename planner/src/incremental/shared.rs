//! What all settled nodes depend on, beside their own objects. The cluster's state or a pass's decisions go in, and values
//! come out that tell whether any of it has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, Hash, Hasher},
};

use foldhash::quality::FixedState;
use models::{
    ledger::{Ledger, Release, ScheduleSeen},
    ledger_extensions::{LedgerExtensions, ReleaseExtension},
    pause::Pause,
    policy::ClusterSpec,
    promotion::RemotePolicy,
    time::Time,
    version::Version,
};

use crate::{
    cluster::{ClusterState, FleetSettings, Gate, Machines, Policy},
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
    /// Why each gate with a fresh reading is closed, if it is. Only a trigger cares when the gate was read.
    gates: Vec<(Gate, Option<String>, Option<Time>)>,
    clusters: Vec<(ClusterSpec, RemotePolicy)>,
    machines: Option<u64>,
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
    pub fn hold_for(&self, cluster: &ClusterState, now: Time) -> bool {
        !has_request(cluster)
            && self.policies.len() == cluster.policies.len()
            && self.policies.iter().zip(cluster.policies.values()).all(|(then, now)| then.decides_like(now))
            && self.others == OtherInputs::of(cluster, now)
    }
}

impl OtherInputs {
    fn of(cluster: &ClusterState, now: Time) -> Self {
        // The fields are all named, so that a new one has to be sorted in here.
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
        let has_trigger = !ledger.ledger.schedules.is_empty();
        let fresh_gates = gates.iter().filter_map(|(gate, reading)| {
            Some((gate.clone(), reading.fresh(now)?.clone(), has_trigger.then_some(reading.at)))
        });
        let fresh_clusters =
            clusters.iter().filter_map(|(spec, reading)| Some((spec.clone(), reading.fresh(now)?.clone())));
        Self {
            fleet: fleet.clone(),
            paused: ledger.paused.clone(),
            ledger: LastingLedger::of(&ledger.ledger, &ledger.extensions),
            hook_templates: hook_templates.clone(),
            gates: fresh_gates.collect(),
            clusters: fresh_clusters.collect(),
            machines: machines.as_ref().map(hash_machines),
        }
    }
}

impl LastingLedger {
    fn of(ledger: &Ledger, extensions: &LedgerExtensions) -> Self {
        let mut releases = BTreeMap::new();
        for (version, release) in &ledger.releases {
            let mut release = release.clone();
            if let Some(baseline) = &mut release.watch {
                baseline.last_activity = Time::default();
                baseline.well.clear();
            }
            let mut extension = extensions.releases.get(version).cloned().unwrap_or_default();
            extension.outages.clear();
            extension.failures.retain(|_, failure| failure.early);
            releases.insert(version.clone(), (release, extension));
        }
        Self { releases, schedules: ledger.schedules.clone(), heartbeats: extensions.triggers.clone() }
    }
}

fn hash_machines(machines: &Machines) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    machines.listed.hash(&mut hasher);
    for (name, machine) in &machines.known {
        (name, machine.deleting).hash(&mut hasher);
    }
    hasher.finish()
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

/// A hash of what a pass has found out about the fleet as a whole, and any node's checks may read.
pub(super) fn answers(decisions: &Decisions) -> u64 {
    let snapshot = decisions.snapshot;
    let ledger = &snapshot.cluster.ledger.ledger;
    let mut hasher = FixedState::default().build_hasher();
    snapshot.standstill.is_some().hash(&mut hasher);
    snapshot.offers.by_flavor().for_each(|offers| offers.hash(&mut hasher));
    decisions.rollouts.rollbacks.leaving().hash(&mut hasher);
    decisions.eligibility.hash_shared_answers(&mut hasher);
    // An inconclusive analysis comes and goes as pods start. Of an idle node's checks, only its trigger reads that.
    if !ledger.schedules.is_empty() {
        for version in ledger.releases.keys() {
            decisions.analysis.inconclusive(version).is_some().hash(&mut hasher);
        }
    }
    hasher.finish()
}
