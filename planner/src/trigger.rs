//! For which nodes the firing of a trigger counts: what holds a node back goes in, and its [`NodeConditions`] come out.
//!
//! A firing counts for the nodes that were eligible at that moment, for as long as they only wait their turn. It lapses
//! for a node that anything else holds back for over an hour, and for all of them if no controller runs for that long.
//!
//! [`NodeConditions`]: crate::conditions::NodeConditions

use std::collections::BTreeMap;

use models::{
    ledger::ScheduleSeen,
    time::{Span, Time},
    version::Version,
};

use crate::{cluster::Policy, conditions::Hold, member::Member, pass::Pass};

const LONGEST_HOLD: Span = Span::minutes(60);
/// How often the controller notes in the ledger that it is running, while a firing counts for some node.
const HEARTBEAT: Span = Span::minutes(10);

/// One policy's triggers in this pass.
pub(crate) struct Trigger {
    /// Firings up to this time do not count.
    since: Time,
    /// The last heartbeat, unless it is too old for the firings from before it to count.
    heartbeat: Option<Time>,
    counts_for_a_node: bool,
}

/// By policy, for those that have a trigger.
pub(crate) type Triggers<'w> = BTreeMap<&'w str, Trigger>;

/// Finds from when firings count for each policy, and lets them lapse for the nodes that have been held back too long.
pub(crate) fn begin(pass: &mut Pass) {
    let stored = std::mem::take(&mut pass.ledger.schedules);
    let now = pass.now;
    let an_hour_ago = now - LONGEST_HOLD.duration();
    for policy in pass.world.policies.values().filter(|p| p.rules.as_ref().is_ok_and(|r| r.schedule.has_trigger())) {
        // An edit of the windows must not fire a trigger that lies in the past.
        let known = stored.get(&policy.name).filter(|seen| seen.fingerprint == policy.windows);
        let seen = known.cloned().unwrap_or(ScheduleSeen { fingerprint: policy.windows, since: now });
        let heartbeat = pass.extensions.triggers.get(&policy.name).copied().filter(|at| *at > an_hour_ago);
        let since = if heartbeat.is_some() { seen.since } else { seen.since.max(an_hour_ago) };
        pass.triggers.insert(&policy.name, Trigger { since, heartbeat, counts_for_a_node: false });
        pass.ledger.schedules.insert(policy.name.clone(), seen);
    }
    for member in pass.members {
        match triggered_policy(pass, member) {
            Some(policy) => lapse(pass, member, policy),
            None => (pass.conditions[member].eligible, pass.conditions[member].held_back) = (None, None),
        }
    }
}

/// Notes whether anything but its turn and its window keeps a node from `version`, the version that it is due.
pub(crate) fn track<'w>(pass: &mut Pass<'w>, member: &Member<'w>, version: Option<&Version>, hold: Option<Hold>) {
    let Some(policy) = triggered_policy(pass, member) else { return };
    let since = eligible_since(pass, member, version);
    let firing = firing(pass, member, version);
    let held_back = match (firing, hold) {
        (Some(firing), Some(hold)) => Some(match pass.conditions[member].held_back {
            Some((since, earlier)) => (since, hold.max(earlier)),
            None => (start_of_hold(pass, policy, firing), hold),
        }),
        _ => None,
    };
    if let Some((since, _)) = held_back {
        pass.wake_at(since + LONGEST_HOLD);
    }
    if let Some(trigger) = pass.triggers.get_mut(policy.name.as_str()) {
        trigger.counts_for_a_node |= firing.is_some();
    }
    let is_eligible = firing.is_some() || hold != Some(Hold::NotEligible);
    pass.conditions[member].eligible = is_eligible.then(|| since.unwrap_or(pass.now));
    pass.conditions[member].held_back = held_back;
}

/// Renews the heartbeat of each policy whose firing counts for some node. Any other is left to run out, since a node
/// that is between its slot and its admission is not tracked.
pub(crate) fn end(pass: &mut Pass) {
    pass.extensions.triggers.clear();
    for (policy, trigger) in std::mem::take(&mut pass.triggers) {
        let mut heartbeat = trigger.heartbeat;
        if trigger.counts_for_a_node {
            let renewed = heartbeat.filter(|at| pass.now < *at + HEARTBEAT).unwrap_or(pass.now);
            heartbeat = Some(renewed);
            pass.heartbeat_at(renewed + HEARTBEAT);
            if let Some(seen) = pass.ledger.schedules.get_mut(policy) {
                seen.since = trigger.since;
            }
        }
        pass.extensions.triggers.extend(heartbeat.map(|at| (policy.into(), at)));
    }
}

/// The first firing that counts for a node that is due `version`.
pub(crate) fn firing<'w>(pass: &mut Pass<'w>, member: &Member<'w>, version: Option<&Version>) -> Option<Time> {
    let policy = triggered_policy(pass, member)?;
    let since = eligible_since(pass, member, version)?;
    pass.firing(policy, since)
}

/// Since when firings count for a node that is due `version`. They count afresh for each version and policy.
pub(crate) fn eligible_since(pass: &Pass, member: &Member, version: Option<&Version>) -> Option<Time> {
    let since = pass.conditions[member].eligible?;
    let status = member.status()?;
    let is_same_policy = status.policy.as_ref().is_some_and(|policy| member.is_in(policy));
    (is_same_policy && Some(&status.due.as_ref()?.version) == version).then_some(since)
}

impl Pass<'_> {
    /// The time after which a firing must lie to count for a node of `policy` that has been eligible since `since`.
    pub fn firings_count_from(&self, policy: &Policy, since: Time) -> Time {
        self.triggers.get(policy.name.as_str()).map_or(self.now, |trigger| trigger.since.max(since))
    }
}

fn lapse<'w>(pass: &mut Pass<'w>, member: &Member, policy: &'w Policy) {
    let Some((since, hold)) = pass.conditions[member].held_back else { return };
    if pass.now < since + LONGEST_HOLD {
        return;
    }
    // A gate leaves the node eligible, so a firing that came while it was closed gets an hour of its own.
    let eligible = (hold == Hold::Gate).then(|| pass.now - LONGEST_HOLD.duration());
    let later_firing = eligible.and_then(|since| pass.firing(policy, since));
    pass.conditions[member].eligible = eligible;
    pass.conditions[member].held_back = later_firing.map(|firing| (firing, Hold::Gate));
}

/// A hold that is first seen after a time with no controller may have begun at any moment of that time.
fn start_of_hold(pass: &Pass, policy: &Policy, firing: Time) -> Time {
    match pass.triggers.get(policy.name.as_str()).and_then(|trigger| trigger.heartbeat) {
        Some(heartbeat) if pass.now <= heartbeat + HEARTBEAT => pass.now,
        Some(heartbeat) => heartbeat.max(firing),
        None => firing,
    }
}

fn triggered_policy<'w>(pass: &Pass, member: &Member<'w>) -> Option<&'w Policy> {
    member.policy.filter(|policy| pass.triggers.contains_key(policy.name.as_str()))
}
