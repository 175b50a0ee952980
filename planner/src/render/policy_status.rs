//! The status of an UpdatePolicy. The statuses of its nodes go in, and their counts and one summary come out.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    ledger::Leftovers,
    names,
    policy::UpdatePolicyStatus,
    shadow::Reason,
    text::one_line,
    time::Time,
    version::{self, Version},
};

use super::{
    Decisions, blockers,
    conditions::{self, DECOMMISSIONED, FIELDS_NOT_APPLIED, READY, Summary, UP_TO_DATE},
    linux, promotion,
    status::NodeStatus,
};
use crate::{
    cluster::{ClusterState, Policy},
    eligibility::{Blocker, WindowState},
    plan::{Plan, Write},
    snapshot::{NodeView, PerNode, count_nodes},
    timed::{Timed, Timers},
};

/// The nodes of a policy that have the same reason.
struct ReasonGroup<'s> {
    count: u32,
    first_node: &'s str,
    /// The message of the first node.
    message: &'s str,
}

pub(super) fn of<'a>(
    decisions: &Decisions<'a>,
    policy: &'a Policy,
    statuses: &PerNode<Option<NodeStatus>>,
    leftovers: Option<&Leftovers>,
) -> Timed<UpdatePolicyStatus> {
    let snapshot = decisions.snapshot;
    let mut timers = Timers::new(snapshot.now);
    let mut status = UpdatePolicyStatus { observed_generation: Some(policy.generation), ..Default::default() };

    let in_transition = NodeStatus::new(Reason::Updating, "starting or ending its update");
    let without_shadow = NodeStatus::new(Reason::NoAgent, "it has no readable shadow");
    let mut versions = BTreeMap::<&Version, u32>::new();
    let mut groups = BTreeMap::new();
    let mut newest_due = None;
    for node in snapshot.nodes_in(&policy.name) {
        let fallback = if node.shadow.is_some() { &in_transition } else { &without_shadow };
        let node_status = statuses[node].as_ref().unwrap_or(fallback);
        let NodeStatus { reason, message, due, .. } = node_status;
        let count = count_nodes([node]) as u32;
        status.nodes += count;
        if node_status.is_up_to_date(node) {
            status.up_to_date += count;
        }
        newest_due = newest_due.max(*due);
        if let Some(running) = node.running.as_ref().filter(|running| **running != version::UNKNOWN) {
            *versions.entry(running).or_default() += count;
        }
        groups.entry(*reason).or_insert(ReasonGroup { count: 0, first_node: node.name, message }).count += count;
    }
    for name in decisions.assignments.draft.ledger.slots.keys() {
        status.updating += u32::from(snapshot.node(name).is_some_and(|node| node.is_in(&policy.name)));
    }
    status.target_version = newest_due.cloned();
    let running = versions.keys().copied().collect();
    status.versions = versions.into_iter().map(|(version, count)| (version.to_string(), count)).collect();
    status.next_opening = match timers.take(decisions.eligibility.window(policy)) {
        WindowState::Open => None,
        WindowState::Closed { opens } | WindowState::Frozen { opens, .. } => opens,
    };

    // A policy whose nodes are all up to date shows its pause too, so it needs a pass when the pause lapses.
    if let Some(until) = policy.paused.as_ref().and_then(|pause| pause.until) {
        timers.wake_at(until);
    }
    let NodeStatus { reason, message, .. } = fault(decisions, policy, statuses)
        .unwrap_or_else(|| summarize(policy.is_paused(snapshot.now), &status, &groups));
    let stored = stored_conditions(policy);
    let summary = Summary { stored, reason, message: &message, generation: policy.generation, now: snapshot.now };
    let is_ready = !matches!(reason, Reason::InvalidPolicy | Reason::Halted | Reason::Unhealthy);
    status.conditions.push(summary.condition(READY, is_ready));
    status.conditions.push(summary.condition(UP_TO_DATE, is_ready && status.up_to_date == status.nodes));
    if let Some(leftovers) = leftovers {
        let summary = Summary { reason: Reason::Paused, message: &leftovers.to_string(), ..summary };
        status.conditions.push(summary.condition(DECOMMISSIONED, leftovers.nodes == 0));
    }
    if snapshot.nodes_in(&policy.name).any(|node| node.object.is_linux)
        && let Some(message) = linux::describe_fields_not_applied(policy)
    {
        let condition = summary.condition(FIELDS_NOT_APPLIED, true);
        status.conditions.push(Condition { reason: "LinuxNodes".into(), message, ..condition });
    }
    status.conditions.extend(promotion::conditions(decisions, policy, &running, &summary));
    status.conditions.extend(conditions::of_others(stored));
    status.reason = Some(reason);
    status.message = Some(message);

    if let Some(error) = &snapshot.cluster.ledger_error {
        status = with_ledger_fault(policy, status, &format!("the ledger cannot be written: {error}"), snapshot.now);
    }
    timers.attach(status)
}

/// The plan of a controller that cannot read the ledger. It only has each policy say so.
pub fn without_ledger(cluster: &ClusterState, why: &str, now: Time) -> Plan {
    let mut plan = Plan::default();
    for policy in cluster.policies.values() {
        let status = with_ledger_fault(policy, policy.status.clone().unwrap_or_default(), why, now);
        if policy.status.as_ref() != Some(&status) {
            plan.writes.push(Write::PolicyStatus(policy.name.clone(), status.into()));
        }
    }
    plan
}

fn with_ledger_fault(policy: &Policy, mut status: UpdatePolicyStatus, why: &str, now: Time) -> UpdatePolicyStatus {
    let reason = Reason::Blocked;
    let message = one_line(&format!("no update can start or end; see the ConfigMap {}: {why}", names::LEDGER));
    let stored = stored_conditions(policy);
    let summary = Summary { stored, reason, message: &message, generation: policy.generation, now };
    status.conditions.retain(|condition| condition.type_ != READY);
    status.conditions.insert(0, summary.condition(READY, false));
    UpdatePolicyStatus { reason: Some(reason), message: Some(message), ..status }
}

fn stored_conditions(policy: &Policy) -> &[Condition] {
    policy.status.as_ref().map_or(&[], |status| &status.conditions)
}

/// What stops the policy as a whole, if anything does: its own mistake, a fault of the installation, a halt, or
/// the stop of its reboots.
fn fault<'a>(decisions: &Decisions, policy: &Policy, statuses: &PerNode<Option<NodeStatus>>) -> Option<NodeStatus<'a>> {
    let snapshot = decisions.snapshot;
    if let Err(mistake) = &policy.rules {
        return Some(NodeStatus::new(Reason::InvalidPolicy, mistake));
    }
    if let Some(standstill) = snapshot.standstill {
        return Some(blockers::status(&Blocker::Standstill(standstill), policy.clock(snapshot.now)));
    }
    for (version, release) in &decisions.assignments.draft.ledger.releases {
        if release.halt.is_none() {
            continue;
        }
        // Nodes that run the version count too. It may have reached every node of a small policy, so that none is due it.
        let is_affected = snapshot.nodes_in(&policy.name).any(|node| {
            node.runs(version) || statuses[node].as_ref().is_some_and(|status| status.due == Some(version))
        });
        if is_affected {
            return Some(NodeStatus::new(Reason::Halted, blockers::describe_halt(version, release)));
        }
    }
    // A stop that holds up no request needs nobody's attention.
    let stop = decisions.assignments.draft.extensions.reboot_stop(&policy.name)?;
    let holds_up_a_request = snapshot.nodes_in(&policy.name).any(NodeView::is_due_a_reboot);
    holds_up_a_request.then(|| NodeStatus::new(Reason::Halted, blockers::describe_stop(&policy.name, stop)))
}

/// What most needs saying about a policy's nodes: an unhealthy one, or else progress, or else the commonest wait.
fn summarize<'a>(
    is_paused: bool,
    status: &UpdatePolicyStatus,
    groups: &BTreeMap<Reason, ReasonGroup>,
) -> NodeStatus<'a> {
    let progress = format!("{} of {} nodes are up to date", status.up_to_date, status.nodes);
    if let Some(group) = groups.get(&Reason::Unhealthy) {
        return describe_group(Reason::Unhealthy, group);
    }
    if groups.contains_key(&Reason::Updating) || groups.contains_key(&Reason::Downloading) {
        return NodeStatus::new(Reason::Updating, progress);
    }
    // `Queued` is chosen last, since queued nodes wait for one of the others.
    let waits = groups.iter().filter(|(reason, _)| **reason != Reason::UpToDate);
    match waits.max_by_key(|(reason, group)| (**reason != Reason::Queued, group.count)) {
        Some((reason, group)) => describe_group(*reason, group),
        None if is_paused => NodeStatus::new(Reason::Paused, progress),
        None => NodeStatus::new(Reason::UpToDate, progress),
    }
}

fn describe_group<'a>(reason: Reason, group: &ReasonGroup) -> NodeStatus<'a> {
    let ReasonGroup { count, first_node, message } = group;
    match count {
        1 => NodeStatus::new(reason, format!("{first_node}: {message}")),
        _ => NodeStatus::new(reason, format!("{first_node} and {} more: {message}", count - 1)),
    }
}
