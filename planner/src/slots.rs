//! Keeps the ledger's slots, the claims on Nodes and the admissions in shadows in step.
//!
//! They are made in that order, and ended in the reverse: the admission is marked as ended, the claim and its marks
//! go, and only then the slot.

use models::{
    ledger::{Blame, Rollout, Slot},
    marks::{Mark, Marks},
    shadow::{Admission, Cause, Failure, Reason, State, Step},
    time::Span,
    version::{self, Version},
};

use crate::{
    Write,
    cluster::Shadow,
    flight, health,
    member::Member,
    pass::{Pass, Verdict},
    releases, rollback, status, target,
};

/// So many nodes in a row that are deleted while they are down after their reboot count against the release.
const VANISHED_IN_A_ROW: u32 = 3;

/// Counts the failures of admitted nodes against their releases, once each.
pub(crate) fn blame(pass: &mut Pass) {
    for (name, stored) in &pass.world.ledger.ledger.slots {
        let member = pass.member(name);
        let admission = member.and_then(Member::admission).filter(|admission| admission.id == stored.id);
        let (Some(admission), Some(slot)) = (admission, pass.ledger.slots.get_mut(name)) else { continue };
        let order = &admission.order;
        let failure = admission.failure.clone().filter(|failure| failure.cause.blames_release());
        let blamed = std::mem::replace(&mut slot.blamed, failure.as_ref().map(|_| order.attempt.clone()));
        // A repair is a new attempt in the old slot, under the policy that the node has by then.
        let is_new_version = slot.version != order.version;
        if is_new_version {
            slot.version = order.version.clone();
            slot.policy = member.and_then(|member| member.policy).map_or(&stored.policy, |own| &own.name).clone();
        }
        let (policy, is_counted) = (slot.policy.clone(), blamed == slot.blamed);
        if is_new_version && member.is_some_and(|member| rollback::target(pass, member) != Some(&order.version)) {
            note_admission(pass, &policy, &order.version);
        }
        // A node that was unhealthy already proves nothing by staying so. An image that does not boot is another matter.
        let is_evidence = |failure: &Failure| !admission.repair || failure.cause == Cause::FellBack;
        if let Some(failure) = failure.filter(|failure| !is_counted && is_evidence(failure)) {
            let blame = Blame { failure, policy, revision: None };
            releases::record_failure(pass, &order.version, name, blame, false);
        }
    }
}

/// Takes each stored slot one step further.
pub(crate) fn advance(pass: &mut Pass) {
    for (name, slot) in &pass.world.ledger.ledger.slots {
        let Some(member) = pass.member(name).filter(|member| member.node.uid == slot.node_uid) else {
            vanished(pass, name, slot);
            continue;
        };
        let verdict = match (member.shadow, &member.node.marks) {
            (_, Err(bad)) => Verdict::new(Reason::Unhealthy, bad.to_string()),
            (None, _) => continue,
            (Some(shadow), Ok(marks)) => match member.admission().filter(|admission| admission.id == slot.id) {
                Some(admission) if admission.ended => end(pass, member, marks, slot, Some(admission)),
                Some(admission) => flight::advance(pass, member, shadow, marks, slot, admission),
                None if shadow.uid == slot.shadow.0 && shadow.generation < slot.shadow.1 => continue,
                None if (&shadow.uid, shadow.generation) == (&slot.shadow.0, slot.shadow.1) => {
                    start(pass, member, shadow, marks, slot);
                    continue;
                }
                None => lost(pass, member, shadow, marks, slot),
            },
        };
        pass.verdicts[member] = Some(verdict);
    }
}

/// Gives a slot to every node that is not at rest and has none, whatever the limit: it is out of service already.
pub(crate) fn adopt(pass: &mut Pass) {
    for member in pass.members {
        let record = member.marks().map(|marks| &marks.record);
        let orphaned = record.is_some_and(|record| record.claim.is_some() || record.drain.is_some());
        let shadow = member.shadow.filter(|shadow| orphaned || !shadow.is_at_rest());
        let Some(shadow) = shadow.filter(|_| !pass.keeps_slot(member)) else { continue };
        let is_losing_slot = pass.has_slot(member);
        if is_losing_slot && member.admission().is_none_or(|a| a.ended) {
            continue;
        }
        let wanted = shadow.spec.version.as_deref().and_then(|text| version::parse(text).ok());
        let version = wanted.or_else(|| member.running.clone()).unwrap_or(Version::new(0, 0, 0));
        let mut slot = new_slot(pass, member, shadow, version);
        match member.admission() {
            Some(admission) if admission.ended => continue,
            Some(admission) => slot.id = admission.id.clone(),
            None if !shadow.is_at_rest() => {}
            None => {
                slot.id = record.and_then(|record| record.claim.clone()).unwrap_or(slot.id);
                slot.shadow = Default::default();
            }
        }
        pass.give_slot(member, slot);
    }
}

pub(crate) fn new_slot(pass: &Pass, member: &Member, shadow: &Shadow, version: Version) -> Slot {
    Slot {
        id: shadow.next_attempt(),
        node_uid: member.node.uid.clone(),
        shadow: (shadow.uid.clone(), shadow.generation),
        policy: member.policy.map(|policy| policy.name.clone()).unwrap_or_default(),
        version,
        machine: member.node.machine.clone().filter(|_| pass.world.machines.is_some()),
        blamed: None,
    }
}

/// Records that `policy` is rolling `version` out, and takes notes for judging it.
pub(crate) fn note_admission(pass: &mut Pass, policy: &str, version: &Version) {
    let now = pass.now;
    let release = pass.release(version);
    release.rollouts.entry(policy.into()).or_insert_with(|| Rollout { started: now, ..Rollout::default() });
    if release.watch.as_ref().is_none_or(|watch| watch.last_activity != now || watch.well.is_empty()) {
        health::take_notes(pass, version);
    }
}

/// Claims the Node, and then writes the admission. This happens even if the update is no longer wanted, since only a
/// write to the shadow keeps a controller that is behind from doing it later.
fn start<'w>(pass: &mut Pass<'w>, member: &Member<'w>, shadow: &Shadow, marks: &Marks, slot: &Slot) {
    let state = shadow.spec.state;
    let mut admission = new_admission(pass, member, slot);
    if marks.record.claim.as_ref().is_some_and(|claim| *claim != slot.id) {
        admission.failure = Some(Failure::new(Cause::HandedBack, "the marks of an earlier update are in the way"));
        admission.ended = true;
        return pass.set_spec(member, flight::spec(shadow, State::Idle, admission, pass.now));
    }
    let rolls_back = rollback::target(pass, member).is_some();
    let claimed = pass.edit_marks(member, |marks| {
        if rolls_back {
            marks.add(Mark::Steering);
        }
        marks.record.claim = Some(slot.id.clone());
        marks.record.protected_until = None;
        Mark::PROTECTION.into_iter().for_each(|mark| marks.add(mark));
        if shadow.spec.may_have_brupops_cordon() {
            marks.inherit(Mark::Cordon);
            // Brupop sets the label only when it is told to wait. Otherwise the label is the user's.
            if member.rules().drain.load_balancer_wait > Span::ZERO {
                marks.inherit(Mark::LoadBalancerExclusion);
            }
        }
    });
    if !claimed {
        return;
    }
    admission.inherited = state != State::Idle;
    let next = match state {
        State::Idle => State::StagedAndPerformedUpdate,
        _ if shadow.spec.version != Some(slot.version.to_string()) => State::ErrorReset,
        // The boot ID from before is unknown, so the node must be seen to arrive even if it is said to have.
        State::MonitoringUpdate => State::RebootedIntoUpdate,
        other => other,
    };
    pass.set_spec(member, flight::spec(shadow, next, admission, pass.now));
}

fn new_admission(pass: &mut Pass, member: &Member, slot: &Slot) -> Admission {
    let was_deferred = member.last_attempt().and_then(|past| past.failure.as_ref());
    Admission {
        id: slot.id.clone(),
        order: target::order(pass, member, slot.id.clone(), &slot.version),
        from_version: member.running.clone(),
        drain: member.rules().drain.clone(),
        try_blockers: was_deferred.is_some_and(|failure| matches!(failure.cause, Cause::Deferred | Cause::Blocked)),
        inherited: false,
        repair: false,
        baseline: Default::default(),
        draining_since: None,
        rebooted_at: None,
        failure: None,
        ended: false,
    }
}

/// The shadow has lost the slot's admission: somebody deleted or reset it, or only marks were found.
fn lost<'w>(pass: &mut Pass<'w>, member: &Member<'w>, shadow: &Shadow, marks: &Marks, slot: &Slot) -> Verdict {
    let record = &marks.record;
    let ours = record.claim.as_ref().is_none_or(|claim| *claim == slot.id) && shadow.spec.admission.is_none();
    let Some(drain) = record.drain.as_ref().filter(|_| ours && record.returned_at.is_none()) else {
        return end(pass, member, marks, slot, None);
    };
    // The host may be about to reboot, so the agent is asked before the cordon goes.
    let mut admission = new_admission(pass, member, slot);
    admission.order.attempt = drain.attempt.clone();
    admission.inherited = true;
    admission.failure = Some(Failure::new(Cause::HandedBack, "the shadow was deleted or reset during the update"));
    pass.set_spec(member, flight::spec(shadow, State::ErrorReset, admission, pass.now));
    Verdict::updating(Step::Undone, "undoing an update whose shadow was lost")
}

fn end(pass: &mut Pass, member: &Member, marks: &Marks, slot: &Slot, admission: Option<&Admission>) -> Verdict {
    let machine_is_clear = flight::mark_machine(pass, slot, false);
    if !pass.world.released_slots.contains(&slot.id) {
        let mut next = marks.clone();
        let is_ours = |claim: &String| *claim == slot.id;
        if marks.record.claim.as_ref().map_or(member.admission().is_none_or(|a| is_ours(&a.id)), is_ours) {
            release_marks(pass, &mut next);
        }
        pass.write(Write::ReleaseNode { node: member.name.into(), marks: next.into(), slot: slot.id.clone() });
    } else if machine_is_clear && admission.is_none_or(|admission| status::is_recorded(member, &admission.order)) {
        pass.ledger.slots.remove(member.name);
        if admission.is_some_and(|admission| admission.failure.is_none()) {
            succeeded(pass, member, slot);
        }
    }
    let message = if machine_is_clear { "releasing its slot" } else { "taking the mark off its Machine" };
    Verdict::new(Reason::Updating, message).due(&slot.version)
}

fn release_marks(pass: &Pass, marks: &mut Marks) {
    let grace = pass.world.fleet.autoscaler_grace;
    // An emptied node looks unneeded, until the next drain fills it again.
    let linger = marks.record.drain.take().is_some_and(|drain| drain.unblocked) && grace > Span::ZERO;
    marks.record.protected_until = linger.then(|| pass.now + grace);
    (marks.record.claim, marks.record.returned_at) = (None, None);
    let protection = Mark::PROTECTION.into_iter().filter(|_| !linger);
    Mark::OUT_OF_SERVICE.into_iter().chain([Mark::Steering]).chain(protection).for_each(|mark| marks.remove(mark));
}

fn succeeded(pass: &mut Pass, member: &Member, slot: &Slot) {
    let Some(release) = pass.ledger.releases.get_mut(&slot.version) else { return };
    release.vanished = 0;
    if let Some(watch) = &mut release.watch {
        watch.last_activity = pass.now;
    }
    if let Some(rollout) = release.rollouts.get_mut(&slot.policy).filter(|rollout| !rollout.canary_passed) {
        rollout.canaries.insert(member.name.into(), pass.now);
    }
}

fn vanished(pass: &mut Pass, name: &str, slot: &Slot) {
    let machine_is_clear = flight::mark_machine(pass, slot, false);
    if !pass.world.released_slots.contains(&slot.id) {
        return pass.write(Write::ConfirmGone { node: name.into(), uid: slot.node_uid.clone(), slot: slot.id.clone() });
    }
    if !machine_is_clear {
        return;
    }
    pass.ledger.slots.remove(name);
    if !pass.extensions.slots.get(&slot.id).is_some_and(|slot| slot.down) {
        return;
    }
    pass.extensions.releases.entry(slot.version.clone()).or_default().vanished.insert(name.into());
    let release = pass.release(&slot.version);
    release.vanished += 1;
    if release.vanished >= VANISHED_IN_A_ROW {
        let message = format!("{VANISHED_IN_A_ROW} nodes in a row were deleted during their update");
        let blame =
            Blame { failure: Failure::new(Cause::Vanished, message), policy: slot.policy.clone(), revision: None };
        releases::record_failure(pass, &slot.version, name, blame, false);
    }
}
