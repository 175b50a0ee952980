//! The commands `pause`, `resume`, `hold` and `unhold`. Their arguments go in, and a [`Change`] comes out.

use anyhow::Result;
use models::{
    clock::Clock,
    pause::Pause,
    schedule::Tz,
    time::{Span, Time},
};
use planner::{ClusterState, cluster::Policy, describe_pause};

use super::{
    change::{Change, Scope, choose_policies},
    edit::{Annotation, Edit, Object},
};
use crate::fleet::Fleet;

pub(super) fn hold(node: String, reason: &str, lasts: Option<Span>, now: Time) -> Change {
    let mut change = Change::new(Scope::Nodes(vec![node.clone()]));
    let what = format!("Node {node} is held");
    change.edits.push(begin(Object::Node(node), &what, new_pause(reason, lasts, now), Clock::new(Tz::UTC, now)));
    change
}

pub(super) fn unhold(node: String) -> Change {
    let mut change = Change::new(Scope::Nodes(vec![node.clone()]));
    let outcome = format!("Node {node} is no longer held.");
    change.edits.push(end(Object::Node(node), outcome));
    change
}

pub(super) fn pause_fleet(reason: &str, lasts: Option<Span>, now: Time) -> Change {
    let mut change = Change::new(Scope::Fleet);
    let pause = new_pause(reason, lasts, now);
    change.edits.push(begin(Object::Ledger, "The whole fleet is paused", pause, Clock::new(Tz::UTC, now)));
    change
}

pub(super) fn pause_policies(
    fleet: &Fleet,
    named: Vec<String>,
    reason: &str,
    lasts: Option<Span>,
    now: Time,
) -> Result<Change> {
    let names = choose_policies(fleet, named)?;
    let mut change = Change::new(Scope::Policies(names.clone()));
    for policy in fleet.checked_policies().filter(|policy| names.contains(&policy.name)) {
        let what = format!("Policy {} is paused", policy.name);
        let clock = policy.clock(now);
        change.edits.push(begin(Object::Policy(policy.name), &what, new_pause(reason, lasts, now), clock));
    }
    Ok(change)
}

/// Ends a pause or a decommissioning of the whole fleet. A policy that was paused by name stays paused, because whoever
/// paused it had reasons of their own.
pub(super) fn resume_fleet(fleet: &Fleet, now: Time) -> Change {
    let mut change = Change::new(Scope::Fleet);
    change.edits.push(end(Object::Ledger, "The fleet is no longer paused.".into()));
    if fleet.is_asked_to_decommission() {
        let outcome = "The operator is no longer decommissioned.".into();
        change.edits.push(Edit { object: Object::Ledger, annotation: Annotation::NoDecommission, outcome });
    }
    warn_of_chart(&mut change, fleet);
    for policy in fleet.checked_policies() {
        let name = &policy.name;
        if policy.paused.as_ref().is_some_and(|pause| pause.is_in_force(now)) {
            change.warn(format!("Policy {name} is still paused; `kubectl brs resume {name}` ends that."));
        }
        warn_of_spec(&mut change, &policy);
    }
    change
}

pub(super) fn resume_policies(fleet: &Fleet, named: Vec<String>, now: Time) -> Result<Change> {
    let names = choose_policies(fleet, named)?;
    let mut change = Change::new(Scope::Policies(names.clone()));
    warn_of_chart(&mut change, fleet);
    if fleet.pause(now).is_some() {
        change.warn("The whole fleet is still paused; `kubectl brs resume --all` ends that.");
    }
    for policy in fleet.checked_policies().filter(|policy| names.contains(&policy.name)) {
        warn_of_spec(&mut change, &policy);
        let outcome = format!("Policy {} is resumed.", policy.name);
        change.edits.push(end(Object::Policy(policy.name), outcome));
    }
    Ok(change)
}

/// A warning if `edit` replaces a pause or a hold that would have lasted longer. That may be somebody else's.
pub(super) fn cuts_short(edit: &Edit, state: &ClusterState, now: Time) -> Option<String> {
    let Annotation::Pause(Some(Pause { until: Some(new_end), .. })) = &edit.annotation else { return None };
    let (what, standing) = match &edit.object {
        Object::Node(name) => (format!("the hold of {name}"), state.nodes.get(name)?.hold.as_ref()?),
        Object::Policy(name) => (format!("the pause of policy {name}"), state.policies.get(name)?.paused.as_ref()?),
        Object::Ledger => ("the pause of the fleet".to_owned(), state.ledger.paused.as_ref()?),
        Object::Shadow(_) => return None,
    };
    let lasts_longer = standing.is_in_force(*new_end);
    lasts_longer.then(|| format!("this cuts short {}.", describe_pause(&what, standing, Clock::new(Tz::UTC, now))))
}

fn new_pause(reason: &str, lasts: Option<Span>, now: Time) -> Pause {
    // The end is in whole seconds, so that the annotation is easy to read.
    let until = lasts.and_then(|lasts| Time::from_timestamp((now + lasts).timestamp(), 0));
    Pause::new(reason, until)
}

fn begin(object: Object, what: &str, pause: Pause, clock: Clock) -> Edit {
    let outcome = format!("{}.", describe_pause(what, &pause, clock));
    Edit { object, annotation: Annotation::Pause(Some(pause)), outcome }
}

fn end(object: Object, outcome: String) -> Edit {
    Edit { object, annotation: Annotation::Pause(None), outcome }
}

fn warn_of_spec(change: &mut Change, policy: &Policy) {
    if policy.paused_by_spec {
        change.warn(format!("Policy {} is still paused by its spec.paused.", policy.name));
    }
}

fn warn_of_chart(change: &mut Change, fleet: &Fleet) {
    if fleet.settings.decommission {
        change.warn("The operator is still decommissioned by the chart's value `decommission`.");
    }
    if fleet.settings.paused {
        change.warn("The whole fleet is still paused by the chart's fleet.paused.");
    }
}
