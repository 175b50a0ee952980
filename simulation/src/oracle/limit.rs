//! The limit of each policy and of the fleet, and the rule that only nodes of one topology value go together.

use super::{History, MANAGED_LABEL, Time, attempts::Attempt, policy::share};

/// Checks the nodes that are out of service when `attempt` cordons its own.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt, at: Time) -> Result<(), String> {
    let is_out = |other: &&Attempt| (other.admitted..other.ended).contains(&at) && other.node.at(at).cordoned;
    let out = Vec::from_iter(attempts.iter().filter(is_out));
    // A limit that is lowered recalls no node, so the highest one since the first of these admissions counts.
    let first = out.iter().map(|other| slot_given(attempts, other)).min().unwrap_or(at);
    let times = history.regroupings(first - history.lag, at + history.lag);

    let fleet_limit = |time: &Time| {
        let managed = history.nodes.values().filter(|node| node.at(*time).labels.contains_key(MANAGED_LABEL));
        share(&history.values.at(*time)["fleet"]["maxUnavailable"], managed.count()).unwrap_or(usize::MAX)
    };
    let limit = times.iter().map(fleet_limit).max().unwrap_or(0);
    if out.len() > limit {
        return Err(format!("as one of {} nodes, and the fleet's limit is {limit}", out.len()));
    }

    let Some(policy) = history.policy_at(attempt.node, at) else { return Ok(()) };
    // A node that has changed policy since then may have brought its slot along.
    let stayed = |other: &&&Attempt| times.iter().all(|time| history.is_in(other.node, &policy.name, *time));
    let own = Vec::from_iter(out.iter().filter(stayed));
    let revisions = Vec::from_iter(times.iter().filter_map(|time| {
        let then = history.policies.at(*time).iter().find(|other| other.name == policy.name)?;
        Some((then, history.size_of(&policy.name, *time)))
    }));
    let limit = revisions.iter().map(|(then, size)| then.limit(*size)).max().unwrap_or(0);
    if own.len() > limit {
        return Err(format!("as one of {} nodes of policy {}, whose limit is {limit}", own.len(), policy.name));
    }

    let key = policy.topology_key().filter(|key| revisions.iter().all(|(then, _)| then.topology_key() == Some(key)));
    let Some(key) = key else { return Ok(()) };
    let mut values = Vec::from_iter(own.iter().map(|other| other.node.at(at).labels.get(key)));
    values.dedup();
    if values.len() > 1 {
        return Err(format!("together with a node that has another {key}"));
    }
    Ok(())
}

/// When the node got its slot. A repair keeps the slot of the attempt before it.
fn slot_given(attempts: &[Attempt], attempt: &Attempt) -> Time {
    let mut own = attempts.iter().filter(|other| other.name == attempt.name && other.admitted <= attempt.admitted);
    own.rfind(|other| !other.is_repair).map_or(attempt.admitted, |first| first.admitted)
}
