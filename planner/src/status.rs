//! What shadows and policies say about themselves.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    drain, names,
    policy::UpdatePolicyStatus,
    shadow::{Admission, BottlerocketShadowStatus, Cause, Due, Durations, Failure, Order, Past, Reason},
    text::one_line,
    time::{self, Span, Time},
    version::Version,
};

use crate::{
    ClusterState, Plan, Write,
    calendar::Gap,
    cluster::{Policy, Shadow},
    conditions, flight,
    member::Member,
    pass::{Pass, Verdict},
    rollback,
};

/// How many past attempts a shadow remembers.
const HISTORY: usize = 5;
/// Beyond so many, the statuses of nodes with no slot wait for a later pass. They are written a few at a time anyway,
/// and a copy of each in every pass would be a quarter of the controller's memory.
const MOST_STATUSES: usize = 500;

pub(crate) fn publish(pass: &mut Pass) {
    for policy in pass.world.policies.values() {
        let status = of_policy(pass, policy);
        if policy.status.as_ref() != Some(&status) {
            pass.write(Write::PolicyStatus(policy.name.clone(), status.into()));
        }
    }
    let mut room = MOST_STATUSES;
    for member in pass.members {
        if room == 0 && !pass.has_slot(member) {
            continue;
        }
        // One write for each object: the spec goes first, and the status then tells of what came of it.
        let Some(shadow) = member.shadow.filter(|_| !pass.sets_spec(member)) else { continue };
        let Some(verdict) = pass.verdicts[member].take() else { continue };
        if let Some(status) = of_shadow(pass, member, shadow, verdict) {
            room = room.saturating_sub(1);
            pass.write(Write::Status(member.name.into(), status.into()));
        }
    }
}

/// Whether the shadow's history tells how the attempt ended.
pub(crate) fn is_recorded(member: &Member, order: &Order) -> bool {
    let past = member.last_attempt().filter(|past| past.attempt == order.attempt);
    // A workload's failure is added to an attempt that has itself succeeded.
    let own_failure = past.map(|past| past.failure.as_ref().filter(|failure| !is_of_workload(failure)));
    own_failure.is_some_and(|own| member.admission().is_none_or(|admission| admission.failure.as_ref() == own))
}

fn is_of_workload(failure: &Failure) -> bool {
    failure.cause == Cause::WorkloadsFailed
}

/// Has the history tell of a workload that failed soon after the node's last update, for as long as that failure stands.
fn amend_history(pass: &Pass, member: &Member, status: &mut Cow<BottlerocketShadowStatus>) {
    let Some(index) = status.history.iter().rposition(|past| member.runs(&past.to)) else { return };
    let update = &status.history[index];
    let failure = rollback::failed_workload(pass, member, update).map(|blame| &blame.failure);
    if update.failure.as_ref().is_none_or(is_of_workload) && update.failure.as_ref() != failure {
        status.to_mut().history[index].failure = failure.cloned();
    }
}

/// The shadow's status as it should be, unless it is. Only then is it copied, since nearly all are in every pass.
fn of_shadow(pass: &mut Pass, member: &Member, shadow: &Shadow, verdict: Verdict) -> Option<BottlerocketShadowStatus> {
    let unknown = Version::new(0, 0, 0);
    let fresh = || Cow::Owned(BottlerocketShadowStatus::running(member.running.as_ref().unwrap_or(&unknown)));
    let mut status = shadow.status.as_ref().map_or_else(fresh, Cow::Borrowed);
    if let Some(past) = ended_attempt(pass, member, shadow) {
        record(status.to_mut(), past);
    }
    amend_history(pass, member, &mut status);
    if status.due.as_ref().map(|due| &due.version) != verdict.due.as_ref() {
        status.to_mut().due = verdict.due.map(|version| Due { version, since: pass.now });
    }
    if status.step != verdict.step {
        let status = status.to_mut();
        (status.step, status.step_since) = (verdict.step, verdict.step.map(|_| pass.now));
    }
    let health = [("Ready", !verdict.reason.needs_attention()), ("UpToDate", verdict.reason == Reason::UpToDate)];
    let says = |(said, (kind, holds)): (&Condition, (&str, bool))| {
        (said.type_.as_str(), said.status == "True", said.observed_generation) == (kind, holds, Some(shadow.generation))
    };
    if status.reason != Some(verdict.reason)
        || status.conditions.iter().zip(health).filter(|pair| says(*pair)).count() < health.len()
        || !pass.conditions[member].is_stored_as(&member.stored)
    {
        let mut conditions = conditions(&status.conditions, health, verdict.reason, "", shadow.generation, pass.now);
        conditions.extend(pass.conditions[member].write(pass.now));
        conditions.extend(status.conditions.iter().filter(|other| !conditions::is_planners(&other.type_)).cloned());
        let status = status.to_mut();
        (status.reason, status.conditions) = (Some(verdict.reason), conditions);
    }
    let policy = member.policy.map(|policy| &policy.name);
    if (status.policy.as_ref(), status.message.as_ref()) != (policy, Some(&verdict.message)) {
        let status = status.to_mut();
        (status.policy, status.message) = (policy.cloned(), Some(verdict.message));
    }
    matches!(status, Cow::Owned(_)).then(|| status.into_owned())
}

/// The attempt in the spec, if it is over and not yet in the history.
fn ended_attempt(pass: &mut Pass, member: &Member, shadow: &Shadow) -> Option<Past> {
    let order = shadow.spec.order().filter(|order| !is_recorded(member, order))?;
    let (from, durations, failure) = match member.admission() {
        Some(admission) if admission.ended || admission.failure.is_some() => {
            (admission.from_version.clone(), durations(member, admission, pass.now), admission.failure.clone())
        }
        Some(_) => return None,
        None => (member.running.clone(), Durations::default(), Some(flight::download_failure(pass, member, order)?)),
    };
    let (attempt, to) = (order.attempt.clone(), order.version.clone());
    Some(Past { attempt, from, to, started: order.since, ended: pass.now, durations, failure })
}

fn durations(member: &Member, admission: &Admission, now: Time) -> Durations {
    let committed = member.status().and_then(|status| status.commit(&admission.order.attempt)).map(|commit| commit.at);
    let step = |start: Option<Time>, end: Option<Time>| start.map(|start| Span::between(start, end.unwrap_or(now)));
    Durations {
        prepare: step(Some(admission.order.since), admission.draining_since),
        drain: step(admission.draining_since, committed),
        reboot: step(committed, admission.rebooted_at),
        health: step(admission.rebooted_at, None),
    }
}

fn record(status: &mut BottlerocketShadowStatus, past: Past) {
    // A node that recovers, or whose failure turns out to be another, has still made one attempt.
    let counted = status.history.pop_if(|last| last.attempt == past.attempt).and_then(|last| last.failure);
    match &past.failure {
        None => {
            (status.crash_count, status.state_transition_failure_timestamp) = (0, None);
            status.conditions.retain(|condition| condition.type_ != drain::MOVED_IN_VAIN);
        }
        Some(failure) if failure.cause.is_setback() && counted.is_none_or(|failure| !failure.cause.is_setback()) => {
            status.crash_count = status.crash_count.saturating_add(1);
            status.state_transition_failure_timestamp = Some(past.ended.to_rfc3339());
        }
        Some(_) => {}
    }
    status.history.push(past);
    while status.history.len() > HISTORY {
        // The attempt that brought the running version stays, as it names the version to roll back to.
        let is_origin = |past: &Past| past.to.to_string() == status.current_version;
        let origin = status.history.iter().rposition(is_origin);
        status.history.remove(usize::from(origin == Some(0)));
    }
}

fn of_policy<'w>(pass: &mut Pass<'w>, policy: &'w Policy) -> UpdatePolicyStatus {
    let mut status =
        UpdatePolicyStatus { observed_generation: Some(policy.generation), ..UpdatePolicyStatus::default() };
    let mut versions = BTreeMap::<&Version, u32>::new();
    let mut reasons = BTreeMap::<Reason, (u32, &str, &Verdict)>::new();
    let in_transit = Verdict::new(Reason::Updating, "starting or ending its update");
    let unseen = Verdict::new(Reason::NoAgent, "it has no readable shadow");
    for member in pass.nodes_in(&policy.name) {
        let verdict =
            pass.verdicts[member].as_ref().unwrap_or(if member.shadow.is_some() { &in_transit } else { &unseen });
        status.nodes += 1;
        status.up_to_date += u32::from(verdict.reason == Reason::UpToDate);
        status.updating += u32::from(pass.keeps_slot(member));
        status.target_version = status.target_version.take().max(verdict.due.clone());
        member.running.iter().for_each(|version| *versions.entry(version).or_default() += 1);
        reasons.entry(verdict.reason).or_insert((0, member.name, verdict)).0 += 1;
    }
    status.versions = versions.into_iter().map(|(version, count)| (version.to_string(), count)).collect();
    let (reason, message) = summary(pass, policy, &status, &reasons);

    status.next_opening = match pass.opening(policy, pass.now, false) {
        Gap::None => None,
        Gap::Closed { opens } | Gap::Frozen { opens, .. } => opens,
    };
    let ready = !matches!(reason, Reason::InvalidPolicy | Reason::Halted | Reason::Unhealthy);
    let health = [("Ready", ready), ("UpToDate", status.up_to_date == status.nodes && ready)];
    let before = policy.status.as_ref().map_or(&[][..], |status| &status.conditions);
    status.conditions = conditions(before, health, reason, &message, policy.generation, pass.now);
    if let Some(left) = &pass.ledger.leftovers {
        let done = [("Decommissioned", left.nodes == 0)];
        status.conditions.extend(conditions(
            before,
            done,
            Reason::Paused,
            &left.to_string(),
            policy.generation,
            pass.now,
        ));
    }
    status.conditions.extend(before.iter().filter(|other| !conditions::is_planners(&other.type_)).cloned());
    let status = UpdatePolicyStatus { reason: Some(reason), message: Some(message), ..status };
    match &pass.world.ledger_error {
        Some(error) => with_ledger_fault(policy, status, &format!("the ledger cannot be written: {error}"), pass.now),
        None => status,
    }
}

/// The plan of a controller that cannot read the ledger. It only has each policy say so.
pub fn without_ledger(world: &ClusterState, why: &str, now: Time) -> Plan {
    let mut plan = Plan::default();
    for policy in world.policies.values() {
        let status = with_ledger_fault(policy, policy.status.clone().unwrap_or_default(), why, now);
        if policy.status.as_ref() != Some(&status) {
            plan.writes.push(Write::PolicyStatus(policy.name.clone(), status.into()));
        }
    }
    plan
}

fn with_ledger_fault(policy: &Policy, mut status: UpdatePolicyStatus, why: &str, now: Time) -> UpdatePolicyStatus {
    let message = one_line(&format!("no update can start or end; see the ConfigMap {}: {why}", names::LEDGER));
    let before = policy.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let not_ready = conditions(before, [("Ready", false)], Reason::Blocked, &message, policy.generation, now);
    status.conditions.retain(|condition| condition.type_ != "Ready");
    status.conditions.splice(..0, not_ready);
    UpdatePolicyStatus { reason: Some(Reason::Blocked), message: Some(message), ..status }
}

/// What most needs saying about a policy: trouble, or else movement, or else the commonest reason to wait.
fn summary(
    pass: &Pass,
    policy: &Policy,
    status: &UpdatePolicyStatus,
    reasons: &BTreeMap<Reason, (u32, &str, &Verdict)>,
) -> (Reason, String) {
    if let Err(mistake) = &policy.rules {
        return (Reason::InvalidPolicy, mistake.clone());
    }
    if let Some(standstill) = &pass.standstill {
        return (standstill.reason, standstill.message.clone());
    }
    // A release that has reached every node of a small policy leaves none of them waiting for it.
    let mut halted =
        pass.ledger.releases.iter().filter_map(|(version, release)| Some((version, release.halt.as_ref()?)));
    let concerns = |version: &Version| {
        pass.nodes_in(&policy.name).any(|member| {
            member.runs(version) || pass.verdicts[member].as_ref().is_some_and(|v| v.due.as_ref() == Some(version))
        })
    };
    if let Some((version, halt)) = halted.find(|(version, _)| concerns(version)) {
        return (Reason::Halted, format!("{version} is halted after a failure on {}", halt.message));
    }
    let progress = format!("{} of {} nodes are up to date", status.up_to_date, status.nodes);
    let pressing =
        [Reason::Unhealthy, Reason::Updating, Reason::Downloading].iter().find_map(|r| reasons.get_key_value(r));
    let waits = reasons.iter().filter(|(reason, _)| **reason != Reason::UpToDate);
    match pressing.or_else(|| waits.max_by_key(|(reason, (count, ..))| (**reason != Reason::Queued, *count))) {
        Some((Reason::Updating | Reason::Downloading, _)) => (Reason::Updating, progress),
        Some((reason, (1, node, verdict))) => (*reason, format!("{node}: {}", verdict.message)),
        Some((reason, (count, node, verdict))) => {
            (*reason, format!("{node} and {} more: {}", count - 1, verdict.message))
        }
        None if policy.paused.is_some() => (Reason::Paused, progress),
        None => (Reason::UpToDate, progress),
    }
}

fn conditions<const N: usize>(
    before: &[Condition],
    now_true: [(&str, bool); N],
    reason: Reason,
    message: &str,
    generation: i64,
    now: Time,
) -> Vec<Condition> {
    let condition = |(kind, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let unchanged = before.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: format!("{reason:?}"),
            message: message.into(),
            observed_generation: Some(generation),
            last_transition_time: unchanged
                .map_or_else(|| time::to_kubernetes(now), |old| old.last_transition_time.clone()),
        }
    };
    now_true.map(condition).into()
}
