//! A model of the controller's watches: the cluster and its undelivered changes go in, and the planner's
//! [`ClusterState`] is brought up to date.

use kube::ResourceExt;
use models::{
    names,
    policy::ClusterSpec,
    promotion::RemotePolicy,
    time::{Span, Time},
};
use planner::{
    ClusterState,
    cluster::{Deployment, Gate, HookRun, Machine as ClusterApiMachine, Pods, Policy, Reading, StoredLedger},
};
use service::policy::{ReadPolicy, StoredPolicy};

use crate::fleet::{
    cluster::{Changes, Cluster, Job, NAMESPACE, PodChange},
    machine::Machine,
    script::Kind,
    workload::WORKLOAD_NAMESPACE,
};

/// How long a hook's Job exists after it has ended.
pub(super) const JOB_TTL: Span = Span::minutes(3 * 24 * 60);
const CSI_DRIVER: &str = "ebs.csi.aws.com";

/// Forgets the cached pods, and queues every object in the cluster for delivery.
pub(super) fn relist(state: &mut ClusterState, cluster: &mut Cluster) {
    state.pods = Pods::default();
    let pods = cluster.pods.iter().map(|pod| cluster.pod_object(pod)).chain(cluster.placeholder_objects());
    cluster.changes = Changes {
        nodes: (0..cluster.nodes.len()).collect(),
        shadows: (0..cluster.nodes.len()).collect(),
        operations: (0..cluster.nodes.len()).collect(),
        pods: pods.map(PodChange::Applied).collect(),
        policies: true,
        ledger: true,
        any: true,
    };
}

/// Delivers every change that is queued.
pub(super) fn catch_up(state: &mut ClusterState, cluster: &mut Cluster) {
    let changes = std::mem::take(&mut cluster.changes);
    for &node in &changes.nodes {
        store_node(state, &cluster.nodes[node]);
    }
    for &node in &changes.shadows {
        store_shadow(state, &cluster.nodes[node]);
    }
    for &node in &changes.operations {
        store_operation(state, &cluster.nodes[node]);
    }
    for change in &changes.pods {
        match change {
            PodChange::Applied(pod) => {
                state.pods.apply(pod, NAMESPACE);
            }
            PodChange::Deleted(pod) => {
                state.pods.remove(pod);
            }
        }
    }
    // A PDB changes with its pods. The end of a run also edits PDBs, together with the policies.
    if !changes.pods.is_empty() || changes.policies {
        store_pdbs(state, cluster);
        if state.fleet.surge_enabled {
            store_deployments(state, cluster);
        }
    }
    state.placeholders = cluster.placeholders.jobs.iter().map(|(name, job)| (name.clone(), job.state)).collect();
    store_daemon_sets(state, cluster);
    if changes.policies {
        store_policies(state, cluster);
    }
    if changes.ledger {
        store_ledger(state, cluster);
    }
    store_jobs(state, cluster);
}

/// Reads these gates, and forgets the readings of all others.
pub(super) fn read_gates(state: &mut ClusterState, cluster: &Cluster, gates: &[Gate]) {
    state.gates.clear();
    for gate in gates {
        let closed = cluster.gates_closed.then(|| "an alert fires".to_owned());
        state.gates.insert(gate.clone(), Reading { at: cluster.now, value: closed });
    }
}

/// Reads these policies of the other cluster, and forgets the readings of all others.
pub(super) fn read_clusters(state: &mut ClusterState, cluster: &Cluster, wanted: &[ClusterSpec]) {
    state.clusters.clear();
    for spec in wanted {
        let other = &cluster.other_cluster;
        let mut remote = RemotePolicy::default();
        if other.unreachable {
            remote.error = Some("connection refused".into());
        } else {
            remote.finished = other.finished.clone();
            remote.halted = other.halted.clone();
        }
        state.clusters.insert(spec.clone(), Reading { at: cluster.now, value: remote });
    }
}

/// Stores the Cluster API Machines. None are known before the first list arrives, at `listed_at`.
pub(super) fn list_machines(state: &mut ClusterState, cluster: &Cluster, listed_at: Time) {
    let machines = state.machines.get_or_insert_default();
    machines.listed = listed_at <= cluster.now;
    if !machines.listed {
        return;
    }
    machines.known.retain(|(_, name)| cluster.present().any(|(_, machine)| machine.name == *name));
    for (_, machine) in cluster.present() {
        // In the model, only the operator ever annotates a Machine.
        let marked = machine.skips_remediation;
        let object = ClusterApiMachine { skips_remediation: marked, marked, ..ClusterApiMachine::default() };
        machines.known.put(("default".into(), machine.name.clone()), object);
    }
}

fn store_node(state: &mut ClusterState, machine: &Machine) {
    let csi_drivers = if machine.csi_driver_registered { vec![CSI_DRIVER.into()] } else { Vec::new() };
    state.csi_drivers.insert(machine.name.clone(), csi_drivers);
    if machine.present {
        state.nodes.insert(machine.name.clone(), Box::new(planner::cluster::Node::new(&machine.node, &state.fleet)));
    } else {
        state.nodes.remove(&machine.name);
    }
}

fn store_shadow(state: &mut ClusterState, machine: &Machine) {
    let name = names::shadow_name(&machine.name);
    if let Some(shadow) = &machine.shadow {
        state.store_shadow(name, Ok(shadow.clone().into()));
    } else {
        state.shadows.remove(&name);
    }
}

fn store_operation(state: &mut ClusterState, machine: &Machine) {
    if let Some(operation) = &machine.operation {
        state.operations.insert(machine.name.clone(), Ok(operation.clone().into()));
    } else {
        state.operations.remove(&machine.name);
    }
}

fn store_pdbs(state: &mut ClusterState, cluster: &Cluster) {
    state.pdbs.clear();
    for pdb in &cluster.pdbs() {
        state.pdbs.insert((WORKLOAD_NAMESPACE.into(), pdb.name_any()), pdb.into());
    }
}

fn store_deployments(state: &mut ClusterState, cluster: &Cluster) {
    for deployment in &cluster.deployments() {
        state.deployments.insert(Deployment::key(WORKLOAD_NAMESPACE, &deployment.name_any()), deployment.into());
    }
}

fn store_daemon_sets(state: &mut ClusterState, cluster: &Cluster) {
    for (index, workload) in cluster.workloads.iter().enumerate() {
        if workload.spec.kind != Kind::DaemonSet {
            continue;
        }
        let key = [WORKLOAD_NAMESPACE, "DaemonSet", workload.spec.name].join("/");
        let desired = (0..cluster.nodes.len()).filter(|node| cluster.should_run_on(index, *node)).count();
        state.daemon_sets.insert(key, desired as u32);
    }
}

/// Reads the policies with the controller's own code, so that no field reaches the planner differently here.
fn store_policies(state: &mut ClusterState, cluster: &Cluster) {
    state.policies.clear();
    for object in cluster.policies.values() {
        if let Ok(stored) = serde_json::from_value::<StoredPolicy>(object.clone()) {
            let ReadPolicy { policy, extensions, fault } = stored.read();
            state.policies.insert(policy.name_any(), Policy::new(policy, &extensions, fault));
        }
    }
}

fn store_ledger(state: &mut ClusterState, cluster: &mut Cluster) {
    match StoredLedger::try_from(&cluster.ledger) {
        Ok(stored) => state.ledger = stored,
        Err(error) => cluster.report_violation("ledger", error.to_string()),
    }
    state.forget_freed_slots();
}

/// Deletes the Jobs whose time to live is over, and stores how far the others are.
fn store_jobs(state: &mut ClusterState, cluster: &mut Cluster) {
    let now = cluster.now;
    cluster.jobs.retain(|_, job| now < job.ends_at + JOB_TTL);
    state.hooks.clear();
    for (name, job) in &cluster.jobs {
        state.hooks.insert(name.clone(), hook_run(job, now));
    }
}

fn hook_run(job: &Job, now: Time) -> HookRun {
    if now < job.ends_at {
        HookRun::Running { since: job.created_at, allowed: Span::ZERO, has_pod: true }
    } else if job.succeeds {
        HookRun::Succeeded { at: job.ends_at }
    } else {
        HookRun::Failed { why: "BackoffLimitExceeded".into(), had_pod: true }
    }
}
