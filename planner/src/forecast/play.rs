//! Stands in for Kubernetes and the agents in a forecast. The planner's writes go in, and the cluster's state changes as if
//! each had landed and every agent had done as it was told.

use models::{
    marks::Mark,
    names,
    operation::{NodeOperation, OperationType},
    policy::Capacity,
    shadow::{Baseline, Commit, Progress, State, Step},
    text::fingerprint,
    time::Time,
    version::Version,
};

use crate::{
    cluster::{ClusterState, HookRun, Operation, PlaceholderJob, Shadow},
    pipeline,
    plan::Write,
    snapshot::{self, Work},
};

/// More passes than one node's whole update needs, with every hook.
const MOST_PASSES: usize = 100;

/// One node of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedNode {
    /// The node's name.
    pub name: String,
    /// The version that the node runs afterwards.
    pub version: Version,
    /// The kind of work, unless it is an update.
    pub operation: Option<OperationType>,
}

/// Opens the gates, takes room to be provisioned at once, finishes the downloads, and lets the nodes that are being verified pass.
pub(super) fn assume_success(cluster: &mut ClusterState) {
    for policy in cluster.policies.values_mut() {
        policy.gates.clear();
        let capacity = &mut policy.extensions.availability.capacity;
        if *capacity == Capacity::Provision {
            *capacity = Capacity::Prefer;
        }
    }
    for shadow in cluster.shadows.values_mut().flatten() {
        finish_download(shadow);
        if let Some(admission) = &mut shadow.spec.admission
            && admission.failure.is_none()
        {
            admission.baseline = Baseline::default();
            cluster.ledger.extensions.slots.remove(&admission.id);
        }
    }
    let nodes_with_operations: Vec<String> = cluster.operations.keys().cloned().collect();
    for node in &nodes_with_operations {
        follow_operation(cluster, node);
        if let Some(admission) = operation_of(cluster, node).and_then(|operation| operation.status.admission.as_mut())
            && admission.failure.is_none()
        {
            admission.baseline = Baseline::default();
        }
    }
}

/// Plans and applies until nothing is left to write. Returns the next time at which a decision may change.
pub(super) fn run_until_stable(cluster: &mut ClusterState, now: Time) -> Option<Time> {
    // A real controller would have renewed its heartbeats through the time that the forecast has skipped.
    for heartbeat in cluster.ledger.extensions.triggers.values_mut() {
        *heartbeat = now;
    }
    for _ in 0..MOST_PASSES {
        let plan = pipeline::run_stages(cluster, now);
        if plan.value.writes.is_empty() {
            return plan.wake_at;
        }
        for write in plan.value.writes {
            apply_write(cluster, write);
        }
    }
    None
}

/// The nodes that have been told to drain, and are not in maintenance yet.
pub(super) fn draining_nodes(cluster: &ClusterState, now: Time) -> Vec<PlannedNode> {
    let mut nodes = Vec::new();
    for node in &snapshot::take(cluster, now).nodes {
        if let Some(slot) = node.slot
            && node.state() == State::RebootedIntoUpdate
            && !node.is_in_maintenance()
        {
            let work = Work::of_attempt(&slot.id, &slot.version);
            let version = work.version().or(node.running.as_ref()).unwrap_or(&slot.version).clone();
            nodes.push(PlannedNode { name: node.name.into(), version, operation: work.operation() });
        }
    }
    nodes
}

/// Has a drained node come back healthy, or stay in maintenance.
pub(super) fn come_back_healthy(cluster: &mut ClusterState, node: &str, at: Time) {
    finish_reboot(cluster, node, at);
    if let Some(admission) = shadow_of(cluster, node).and_then(|shadow| shadow.spec.admission.as_mut()) {
        admission.baseline = Baseline::default();
    }
    if let Some(admission) = operation_of(cluster, node).and_then(|operation| operation.status.admission.as_mut()) {
        admission.baseline = Baseline::default();
    }
}

/// Makes a write. The agent downloads at once whatever a new spec orders, and a hook succeeds at once.
pub fn apply_write(cluster: &mut ClusterState, write: Write) {
    match write {
        Write::Ledger(ledger, extensions) => {
            cluster.ledger.bytes = ledger.to_json().len() + extensions.to_json().map_or(0, |text| text.len());
            cluster.ledger.ledger = *ledger;
            cluster.ledger.extensions = *extensions;
            cluster.ledger.retry = None;
            cluster.ledger.rollback = None;
        }
        Write::Spec(node, spec) => {
            if let Some(shadow) = shadow_of(cluster, &node) {
                shadow.spec = *spec;
                shadow.generation += 1;
                finish_download(shadow);
            }
        }
        Write::Status(node, status) => {
            if let Some(shadow) = shadow_of(cluster, &node) {
                shadow.status = Some(*status);
            }
            follow_operation(cluster, &node);
        }
        Write::Marks(node, marks) => {
            if let Some(node) = cluster.nodes.get_mut(&node) {
                node.marks = Ok(*marks);
            }
        }
        Write::ReleaseNode { node, marks, slot } => {
            apply_write(cluster, Write::Marks(node, marks));
            cluster.released_slots.insert(slot);
        }
        Write::ConfirmGone { slot, .. } => {
            cluster.released_slots.insert(slot);
        }
        Write::NodeConditions(node, conditions) => {
            if let Some(node) = cluster.nodes.get_mut(&node) {
                node.conditions = conditions;
            }
        }
        Write::RequestReboot { node: name, installed } => {
            let Some(node) = cluster.nodes.get(&name) else { return };
            let request = NodeOperation::for_due_reboot(&name, &node.uid, &node.boot_id, &installed);
            let mut operation = Operation::from(request);
            operation.uid = format!("{:016x}", fingerprint(&[&node.uid, &node.boot_id]));
            operation.status.node_uid = Some(node.uid.clone());
            cluster.operations.insert(name, Ok(operation));
        }
        Write::DeleteOperation(node) => {
            let Some(operation) = operation_of(cluster, &node) else { return };
            operation.deleting = true;
            if operation.finalizers.is_empty() {
                cluster.operations.remove(&node);
            }
        }
        Write::OperationStatus(node, status) => {
            if let Some(operation) = operation_of(cluster, &node) {
                operation.status = *status;
            }
            follow_operation(cluster, &node);
        }
        Write::OperationFinalizer(node, is_wanted) => {
            let Some(operation) = operation_of(cluster, &node) else { return };
            operation.finalizers = operation.finalizers_with_ours(is_wanted);
            if operation.deleting && operation.finalizers.is_empty() {
                cluster.operations.remove(&node);
            }
        }
        Write::ConfirmOperationGone { slot, .. } => {
            cluster.gone_operations.insert(slot);
        }
        Write::PolicyStatus(name, status) => {
            if let Some(policy) = cluster.policies.get_mut(&name) {
                policy.status = Some(*status);
            }
        }
        Write::StartHook { job, .. } => {
            cluster.hooks.insert(job, HookRun::Succeeded { at: Time::UNIX_EPOCH });
        }
        // No agent would report to a new shadow, so only its name is taken.
        Write::CreateShadow(node) => {
            cluster.shadows.insert(names::shadow_name(&node), Err("it is not there yet".into()));
        }
        Write::DeleteShadow(node) => {
            cluster.shadows.remove(&names::shadow_name(&node));
        }
        Write::CreatePlaceholders(spec) => {
            cluster.placeholders.insert(spec.job, PlaceholderJob::Whole);
        }
        Write::DeletePlaceholders(job) => {
            cluster.placeholders.remove(&job);
        }
        // A replacement is taken to be Ready at once, somewhere.
        Write::DetachPod(pod) | Write::ReattachPod(pod) => cluster.pods.forget(&pod.node, &pod.path()),
        Write::SkipRemediation(..) => {}
    }
}

/// Has a node commit at the time `at`, and come back on the version that it was admitted for. A node that was admitted for
/// maintenance only commits.
pub fn finish_reboot(cluster: &mut ClusterState, node: &str, at: Time) {
    commit_operation(cluster, node, at);
    let Some(Ok(shadow)) = cluster.shadows.get_mut(&names::shadow_name(node)) else { return };
    let (Some(order), Some(status)) = (shadow.spec.order(), &mut shadow.status) else { return };
    let Some(object) = cluster.nodes.get_mut(node) else { return };

    // The attempt's ID serves as the new boot ID, since no earlier boot can have had it.
    let old_boot_id = std::mem::replace(&mut object.boot_id, order.attempt.clone());
    status.commit = Some(Commit { attempt: order.attempt.clone(), boot_id: old_boot_id, at });
    status.current_version = order.version.to_string();
    if let Some(reported_by_kubelet) = &mut object.version {
        *reported_by_kubelet = order.version.clone();
    }
    if let Some(report) = &mut status.agent {
        // The image that was downloaded is now the running one, so a later update has to download another.
        report.downloaded = None;
        report.chosen.take_if(|chosen| *chosen == order.version);
    }
}

fn commit_operation(cluster: &mut ClusterState, node: &str, at: Time) {
    let (Some(Ok(operation)), Some(object)) = (cluster.operations.get_mut(node), cluster.nodes.get_mut(node)) else {
        return;
    };
    let Some(admission) = operation.status.admission.as_ref().filter(|admission| !admission.ended) else { return };
    let attempt = admission.order.attempt.clone();
    operation.status.commit = Some(Commit { attempt: attempt.clone(), boot_id: object.boot_id.clone(), at });
    // No drain runs in a forecast, and a node is in maintenance only behind its cordon.
    if let Ok(marks) = &mut object.marks {
        marks.add(Mark::Cordon);
    }
    if OperationType::of_attempt(&attempt) == Some(OperationType::Reboot) {
        object.boot_id = attempt.clone();
        if let Some(report) = shadow_of(cluster, node).and_then(|shadow| shadow.linux.as_mut()) {
            report.boot_id = attempt;
            report.due = None;
        }
    }
}

/// Has the agent report the step that the admission of the node's operation asks for.
fn follow_operation(cluster: &mut ClusterState, node: &str) {
    let Some(status) = cluster.operation(node).map(|operation| &operation.status) else { return };
    let Some(attempt) = status.admission.as_ref().map(|admission| admission.order.attempt.clone()) else { return };
    let step = match status.state() {
        State::StagedAndPerformedUpdate => Step::Downloaded,
        State::MonitoringUpdate => Step::Rebooted,
        State::Idle | State::RebootedIntoUpdate | State::ErrorReset => return,
    };
    if let Some(report) = shadow_of(cluster, node).and_then(|shadow| shadow.status.as_mut()?.agent.as_mut()) {
        report.progress = Some(Progress { attempt, step, detail: None, reboot_asked_at: None, failure: None });
    }
}

fn operation_of<'c>(cluster: &'c mut ClusterState, node: &str) -> Option<&'c mut Operation> {
    cluster.operations.get_mut(node)?.as_mut().ok()
}

fn shadow_of<'c>(cluster: &'c mut ClusterState, node: &str) -> Option<&'c mut Shadow> {
    cluster.shadows.get_mut(&names::shadow_name(node))?.as_deref_mut().ok()
}

/// Has the agent report the image of the shadow's order as downloaded, unless it has reported more than that.
fn finish_download(shadow: &mut Shadow) {
    let Some(order) = shadow.spec.order() else { return };
    let Some(report) = shadow.status.as_mut().and_then(|status| status.agent.as_mut()) else { return };
    let has_ended = report.progress.as_ref().is_some_and(|progress| {
        progress.attempt == order.attempt && (progress.step != Step::Downloading || progress.failure.is_some())
    });
    if has_ended {
        return;
    }
    report.downloaded = Some(order.version.clone());
    report.progress = Some(Progress {
        attempt: order.attempt.clone(),
        step: Step::Downloaded,
        detail: None,
        reboot_asked_at: None,
        failure: None,
    });
}
