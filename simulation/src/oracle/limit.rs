//! The oracle `limit`: no more nodes are out of service than the fleet's and the policy's `maxUnavailable` allow, and
//! only nodes with the same topology value are out together. One cordon goes in, and the limit it breaks comes out.

use super::{
    attempts::{Attempt, Work},
    history::History,
    json,
    policy::Policy,
    timeline::Time,
};

/// Checks the nodes that are out of service when `attempt` cordons its node, at the time `at`.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt, at: Time) -> Result<(), String> {
    let unavailable: Vec<&Attempt> = attempts.iter().filter(|other| other.is_unavailable_at(at)).collect();
    // Lowering a limit takes no slot back, so the highest limit since the oldest of these slots counts.
    let oldest_slot = unavailable.iter().map(|other| slot_given_at(attempts, other)).min().unwrap_or(at);
    let times = history.config_changes(oldest_slot - history.lag, at + history.lag);

    let limit = times.iter().map(|time| fleet_limit(history, *time)).max().unwrap_or(0);
    if unavailable.len() > limit {
        return Err(format!("as one of {} nodes, and the fleet's limit is {limit}", unavailable.len()));
    }

    let Some(policy) = history.policy_at(attempt.node, at) else { return Ok(()) };
    // A node that has changed policy since then may have brought its slot along, so that node does not count.
    let mut in_policy = unavailable;
    in_policy.retain(|other| times.iter().all(|time| history.is_in_policy(other.node, &policy.name, *time)));

    let limit = highest_limit(history, policy, &times);
    if in_policy.len() > limit {
        return Err(format!("as one of {} nodes of policy {}, whose limit is {limit}", in_policy.len(), policy.name));
    }

    // A node that has failed counts against the limit, but another may take its place in the batch.
    let has_failed = |other: &Attempt| other.node.during(other.admitted, at).any(|facts| facts.attempt_failed);
    let is_ordinary =
        |other: &&&Attempt| !has_failed(other) && !other.is_repair && !other.is_rollback(history, attempts);
    let in_batch = in_policy.iter().filter(is_ordinary).filter(|other| other.version == attempt.version).count();
    let has_arrived =
        |other: &&Attempt| other.version == attempt.version && other.returned.is_some_and(|time| time <= at);
    let updated = attempts.iter().filter(has_arrived).count();
    let batch_size =
        times.iter().map(|time| batch_size(history, &policy.name, *time, updated)).max().unwrap_or(usize::MAX);
    if in_batch > batch_size && attempt.work == Work::Update {
        return Err(format!("as one of {in_batch} nodes of policy {}, whose growth allows {batch_size}", policy.name));
    }

    let Some(key) = unchanged_topology_key(history, policy, &times) else { return Ok(()) };
    let mut values: Vec<_> = in_policy.iter().map(|other| other.node.at(at).labels.get(key)).collect();
    values.dedup();
    if values.len() > 1 {
        return Err(format!("together with a node that has another {key}"));
    }
    Ok(())
}

/// When the node got its slot. A repair keeps the slot of the attempt before it.
fn slot_given_at(attempts: &[Attempt], attempt: &Attempt) -> Time {
    let mut so_far = attempts.iter().filter(|other| other.name == attempt.name && other.admitted <= attempt.admitted);
    match so_far.rfind(|other| !other.is_repair) {
        Some(first_in_slot) => first_in_slot.admitted,
        None => attempt.admitted,
    }
}

fn fleet_limit(history: &History, time: Time) -> usize {
    let managed_nodes = history.nodes.values().filter(|node| node.at(time).is_managed()).count();
    let max_unavailable = &history.values.at(time)["fleet"]["maxUnavailable"];
    json::node_count(max_unavailable, managed_nodes).unwrap_or(usize::MAX)
}

/// The highest limit that the policy had at any of these times.
fn highest_limit(history: &History, policy: &Policy, times: &[Time]) -> usize {
    let mut highest = 0;
    for &time in times {
        if let Some(revision) = history.policy_named(&policy.name, time) {
            let size = history.policy_size(&policy.name, time);
            highest = revision.max_unavailable(size).max(highest);
        }
    }
    highest
}

/// The batch that `rollout.growth` allows at `time`, once `updated` nodes have come back on the version.
fn batch_size(history: &History, policy: &str, time: Time, updated: usize) -> usize {
    let Some(revision) = history.policy_named(policy, time) else { return usize::MAX };
    let Some(growth) = revision.growth() else { return usize::MAX };
    let mut size = revision.canary_nodes(history.policy_size(policy, time)).max(1);
    let mut left = updated;
    while left >= size {
        left -= size;
        size *= growth;
    }
    size
}

/// The policy's topology key, if the policy had the same key at all of these times.
fn unchanged_topology_key<'p>(history: &History, policy: &'p Policy, times: &[Time]) -> Option<&'p str> {
    let key = policy.topology_key()?;
    let mut revisions = times.iter().filter_map(|time| history.policy_named(&policy.name, *time));
    let is_unchanged = revisions.all(|revision| revision.topology_key() == Some(key));
    is_unchanged.then_some(key)
}
