//! A model of the controller's writer: one of the planner's writes goes in, and the cluster changes. As on a real API
//! server, a write has no effect if its object has changed since the cache saw it.

use std::collections::BTreeMap;

use kube::ResourceExt;
use models::{
    ledger::{self, Ledger},
    ledger_extensions::{self, LedgerExtensions},
    marks::Marks,
    names,
    operation::{NodeOperation, NodeOperationStatus},
    shadow::{BottlerocketShadow, BottlerocketShadowSpec, BottlerocketShadowStatus, Reason, State},
    time::Span,
};
use planner::{
    ClusterState, Write,
    cluster::{HookRefusal, Operation},
};

use crate::{
    fleet::{
        cluster::{Cluster, Job},
        script::Cue,
    },
    host::Defect,
};

/// How long every hook runs.
const HOOK_TIME: Span = Span::seconds(20);

/// Applies a write that was planned from `state`.
pub(super) fn apply(state: &mut ClusterState, cluster: &mut Cluster, write: Write) {
    match write {
        Write::Ledger(content, extensions) => write_ledger(state, cluster, &content, &extensions),
        Write::CreateShadow(name) => create_shadow(cluster, &name),
        Write::DeleteShadow(name) => delete_shadow(state, cluster, &name),
        Write::Spec(name, spec) => write_spec(state, cluster, &name, *spec),
        Write::Status(name, status) => write_status(state, cluster, &name, *status),
        Write::Marks(name, marks) => {
            write_marks(state, cluster, &name, &marks);
        }
        Write::ReleaseNode { node, marks, slot } => {
            if write_marks(state, cluster, &node, &marks) {
                state.released_slots.insert(slot);
            }
        }
        Write::ConfirmGone { node, slot, .. } => {
            if cluster.find_node(&node).is_none() {
                state.released_slots.insert(slot);
            }
        }
        Write::NodeConditions(name, conditions) => {
            let cached = &state.nodes[&name];
            if let Some(node) = cluster.find_node(&name) {
                cluster.patch_node(node, &cached.conditions.patch(conditions, &cached.resource_version, cluster.now));
            }
        }
        Write::RequestReboot { node: name, installed } => {
            let cached = &state.nodes[&name];
            if let Some(node) = cluster.find_node(&name).filter(|node| cluster.nodes[*node].operation.is_none()) {
                let request = NodeOperation::for_due_reboot(&name, &cached.uid, &cached.boot_id, &installed);
                cluster.create_operation(node, request);
            }
        }
        Write::DeleteOperation(name) => {
            if let Some((node, _)) = unchanged_operation(state, cluster, &name) {
                cluster.delete_operation(node, false);
            }
        }
        Write::OperationStatus(name, status) => write_operation_status(state, cluster, &name, *status),
        Write::OperationFinalizer(name, is_wanted) => {
            if let Some((node, cached)) = unchanged_operation(state, cluster, &name) {
                cluster.edit_operation(node, |operation| {
                    *operation.finalizers_mut() = cached.finalizers_with_ours(is_wanted)
                });
            }
        }
        Write::ConfirmOperationGone { node, slot } => {
            let machine = cluster.nodes.iter().find(|machine| machine.name == node);
            let stored = machine.and_then(|machine| machine.operation.clone()).map(Operation::from);
            if stored.is_none_or(|operation| !operation.owns(&slot)) {
                state.gone_operations.insert(slot);
            }
        }
        // Nothing but the planner reads a policy's status, so the model keeps it only in the cache.
        Write::PolicyStatus(name, status) => {
            if let Some(policy) = state.policies.get_mut(&name) {
                policy.status = Some(*status);
            }
        }
        Write::StartHook { job, cron_job, node } => start_hook(state, cluster, job, &cron_job, &node),
        Write::CreatePlaceholders(spec) => cluster.create_placeholders(&spec),
        Write::DeletePlaceholders(job) => cluster.delete_placeholders(&job),
        Write::DetachPod(pod) => cluster.detach_pod(&pod.name),
        Write::ReattachPod(pod) => cluster.reattach_pod(&pod.name),
        Write::SkipRemediation((_, name), skips) => {
            if let Some(node) = cluster.find_node(&name) {
                cluster.nodes[node].skips_remediation = skips;
            }
        }
    }
}

fn write_ledger(state: &ClusterState, cluster: &mut Cluster, content: &Ledger, extensions: &LedgerExtensions) {
    if cluster.ledger.resource_version().unwrap_or_default() != state.ledger.resource_version {
        return;
    }
    let mut data = BTreeMap::from([(ledger::KEY.to_owned(), content.to_json())]);
    if let Some(text) = extensions.to_json() {
        data.insert(ledger_extensions::KEY.to_owned(), text);
    }
    cluster.edit_ledger(|stored| {
        stored.data = Some(data);
        stored.annotations_mut().remove(names::RETRY_ANNOTATION);
        stored.annotations_mut().remove(names::ROLLBACK_ANNOTATION);
        stored.annotations_mut().retain(|key, _| !state.ledger.attributions.contains(key));
    });
    for (node, slot) in &state.ledger.ledger.slots {
        if !content.slots.contains_key(node) {
            cluster.check_hooks_are_undone(node, &slot.version);
            cluster.check_rejoin(node);
            cluster.check_keeps_slot(node);
        }
    }
    for node in content.slots.keys().filter(|node| !state.ledger.ledger.slots.contains_key(*node)) {
        if let Some(node) = cluster.find_node(node) {
            cluster.nodes[node].checks.admitted_at = cluster.now;
        }
    }
    cluster.needs_recording = true;
}

fn create_shadow(cluster: &mut Cluster, name: &str) {
    let Some(node) = cluster.find_node(name) else { return };
    if cluster.nodes[node].shadow.is_some() {
        return;
    }
    // In the model, a Node's UID is its name.
    let mut shadow = BottlerocketShadow::for_node(name, name);
    shadow.metadata.uid = Some(format!("{:0>8}", cluster.next_resource_version()));
    shadow.metadata.generation = Some(1);
    cluster.nodes[node].shadow = Some(shadow);
    // An empty edit gives the shadow a resource version, and makes the watches deliver it.
    cluster.edit_shadow(node, |_| ());
}

fn delete_shadow(state: &ClusterState, cluster: &mut Cluster, name: &str) {
    let Some(node) = node_with_unchanged_shadow(state, cluster, name) else { return };
    // An empty edit makes the watches deliver the deletion.
    cluster.edit_shadow(node, |_| ());
    cluster.nodes[node].shadow = None;
    // The memory of the last reboot goes with the shadow.
    cluster.allow_repeated_reboot(node);
}

fn write_spec(state: &ClusterState, cluster: &mut Cluster, name: &str, spec: BottlerocketShadowSpec) {
    let Some(node) = node_with_unchanged_shadow(state, cluster, name) else { return };
    if spec.admission.is_some() && cluster.nodes[node].admission().is_none() {
        cluster.cues.push(Cue::Admission);
    }
    let stored = cluster.nodes[node].shadow.as_ref().map(|shadow| &shadow.spec);
    if spec.state == State::RebootedIntoUpdate && stored.is_some_and(|stored| stored.state != spec.state) {
        cluster.check_room(node);
    }
    cluster.edit_shadow(node, |shadow| {
        shadow.spec = spec;
        shadow.metadata.generation = Some(shadow.metadata.generation.unwrap_or(0) + 1);
    });
    cluster.needs_recording = true;
}

fn write_status(state: &ClusterState, cluster: &mut Cluster, name: &str, status: BottlerocketShadowStatus) {
    let Some(node) = node_with_unchanged_shadow(state, cluster, name) else { return };
    let old = state.status(name);
    if old.is_none_or(|old| old.message != status.message) {
        let reason = status.reason.unwrap_or(Reason::NoAgent);
        let message = status.message.as_deref().unwrap_or_default();
        cluster.log(|_| format!("    {name} {reason:?}: {message}"));
    }
    if old.is_none_or(|old| old.reason != status.reason) {
        cluster.needs_recording = true;
    }
    cluster.audit_trail.extend(planner::audit::new_records(state, name, &status));
    cluster.edit_shadow(node, |shadow| shadow.status = Some(status));
}

fn write_operation_status(state: &ClusterState, cluster: &mut Cluster, name: &str, status: NodeOperationStatus) {
    let Some((node, cached)) = unchanged_operation(state, cluster, name) else { return };
    if status.message != cached.status.message {
        cluster.log(|_| format!("    the request for {name} is {:?}: {:?}", status.phase, status.message));
    }
    if status.admission.is_some() && cached.status.admission.is_none() {
        cluster.cues.push(Cue::Admission);
    }
    let begins_drain = status.state() == State::RebootedIntoUpdate && cached.status.state() != status.state();
    cluster.edit_operation(node, |operation| operation.status = Some(status));
    if begins_drain {
        cluster.check_room(node);
    }
    cluster.check_ready(node);
}

/// The index of the node with this name and its cached operation, if that is still the stored version.
fn unchanged_operation<'s>(state: &'s ClusterState, cluster: &Cluster, name: &str) -> Option<(usize, &'s Operation)> {
    let node = cluster.nodes.iter().position(|machine| machine.name == name)?;
    let cached = state.operation(name)?;
    let stored = cluster.nodes[node].operation.as_ref()?;
    (stored.metadata.resource_version.as_ref() == Some(&cached.resource_version)).then_some((node, cached))
}

/// Patches the marks on a Node, and returns whether the patch was accepted.
fn write_marks(state: &ClusterState, cluster: &mut Cluster, name: &str, marks: &Marks) -> bool {
    let cached = &state.nodes[name];
    let cached_marks = cached.marks.clone().unwrap_or_default();
    let patch = cached_marks.patch(marks, &cached.resource_version);
    let Some(node) = cluster.find_node(name) else { return false };
    cluster.patch_node(node, &patch)
}

fn start_hook(state: &mut ClusterState, cluster: &mut Cluster, job_name: String, cron_job: &str, node_name: &str) {
    if !cluster.jobs.contains_key(&job_name) {
        cluster.check_hook(cron_job, node_name, cluster.now + HOOK_TIME);
    }
    if cluster.refuses_jobs {
        state.refused_hooks.insert(job_name, HookRefusal { at: cluster.now, why: "exceeded quota".into() });
        return;
    }
    // The hook `verify` fails on a node whose version crashes applications. Every other hook succeeds.
    let defect = cluster.find_node(node_name).and_then(|node| cluster.defect(node));
    let fails = cron_job == "verify" && defect == Some(Defect::AppsCrash);
    let job = Job { created_at: cluster.now, ends_at: cluster.now + HOOK_TIME, succeeds: !fails };
    cluster.jobs.entry(job_name).or_insert(job);
}

/// The index of the node with this name, if its shadow is still the version that the plan was made from.
fn node_with_unchanged_shadow(state: &ClusterState, cluster: &Cluster, name: &str) -> Option<usize> {
    let node = cluster.find_node(name)?;
    let cached = state.shadows.get(&names::shadow_name(name))?.as_ref().ok()?;
    let stored = cluster.nodes[node].shadow.as_ref()?;
    let is_unchanged = stored.metadata.resource_version.as_ref() == Some(&cached.resource_version);
    is_unchanged.then_some(node)
}
