//! One admitted node's way through the states, and back if it fails.

mod checks;
mod hooks;
mod monitor;
mod undo;

use models::{
    ledger::Slot,
    ledger_extensions::SlotExtension,
    marks::{Mark, Marks},
    shadow::{Admission, BottlerocketShadowSpec, Cause, Commit, Failure, Order, Progress, Reason, State, Step},
    time::{self, Span, Time},
};

use self::hooks::Hooks;
use crate::{
    Write,
    cluster::Shadow,
    conditions::Hold,
    member::Member,
    pass::{Pass, Verdict},
    queue,
    target::Urgency,
    trigger,
};

/// An agent that is alive says so within seconds of an order.
const AGENT_PATIENCE: Span = Span::minutes(3);
/// The agent gives a download up before this, with the host's own words. This is for an agent that died.
const DOWNLOAD_BACKSTOP: Span = Span::minutes(30);
/// Likewise the apiserver keeps the deadlines of a drain, and is given this much longer to say so.
const DRAIN_BACKSTOP: Span = Span::seconds(30);

struct Flight<'a, 'w> {
    pass: &'a mut Pass<'w>,
    member: &'a Member<'w>,
    shadow: &'a Shadow,
    marks: &'a Marks,
    slot: &'a Slot,
    admission: &'a Admission,
}

/// Takes an admission that has not ended one step further.
pub(crate) fn advance<'w>(
    pass: &mut Pass<'w>,
    member: &Member<'w>,
    shadow: &Shadow,
    marks: &Marks,
    slot: &Slot,
    admission: &Admission,
) -> Verdict {
    let mut flight = Flight { pass, member, shadow, marks, slot, admission };
    // This note outlives the Node and its shadow, and is the only evidence that the release may be why it was deleted.
    if flight.commit().is_some() && member.node.ready_since.is_none() && marks.record.returned_at.is_none() {
        flight.extension().down = true;
    }
    let step = match (&admission.failure, shadow.spec.state) {
        (Some(failure), _) => Ok(flight.undo(failure)),
        (None, State::StagedAndPerformedUpdate) => flight.stage(),
        (None, State::RebootedIntoUpdate) => flight.reboot(),
        (None, State::MonitoringUpdate) if flight.has_arrived() => flight.monitor(),
        (None, State::MonitoringUpdate) if flight.has_rebooted() => {
            let fell_back =
                Failure::new(Cause::FellBack, format!("the host did not stay on {}", admission.order.version));
            Err(flight.third_version().unwrap_or(fell_back))
        }
        (None, _) => Err(Failure::new(Cause::HandedBack, "the shadow's state was set by somebody else")),
    };
    let mut verdict = step.unwrap_or_else(|failure| flight.give_up(failure));
    verdict.due.get_or_insert_with(|| admission.order.version.clone());
    verdict
}

/// The spec that asks for `state` under `admission`.
pub(crate) fn spec(shadow: &Shadow, state: State, admission: Admission, now: Time) -> BottlerocketShadowSpec {
    let since = shadow.spec.since().filter(|_| shadow.spec.state == state && shadow.spec.admission.is_some());
    BottlerocketShadowSpec {
        state,
        version: Some(admission.order.version.to_string()),
        state_transition_timestamp: Some(since.unwrap_or(now).to_rfc3339()),
        admission: Some(admission.into()),
        download: None,
        // What it has seen behind the waves may be the very reason for this update.
        look_past_waves: shadow.spec.look_past_waves,
    }
}

/// Why the agent has failed to download what `order` asks for, if it has.
pub(crate) fn download_failure(pass: &mut Pass, member: &Member, order: &Order) -> Option<Failure> {
    let patience = match member.status().and_then(|status| status.progress(&order.attempt)) {
        Some(Progress { failure: Some(failure), .. }) => return Some(failure.clone()),
        Some(Progress { step: Step::Downloading, .. }) => DOWNLOAD_BACKSTOP,
        Some(_) => return None,
        None => AGENT_PATIENCE,
    };
    let silent = pass.is_past(order.since + patience);
    silent.then(|| Failure::new(Cause::AgentSilent, format!("the agent has not answered for {patience}")))
}

/// Keeps MachineHealthChecks off a slot's Machine, or lets them on again. Returns whether it is known to be as wanted.
pub(crate) fn mark_machine(pass: &mut Pass, slot: &Slot, wanted: bool) -> bool {
    let Some((name, machines)) = slot.machine.as_ref().zip(pass.world.machines.as_ref()) else { return true };
    if !machines.listed || machines.writing.contains(name) {
        return false;
    }
    // A Machine that has been deleted needs no protection, and keeps no mark.
    let Some(machine) = machines.known.get(name) else { return true };
    let done = if wanted { machine.skips_remediation } else { !machine.marked };
    if !done {
        pass.write(Write::SkipRemediation(name.clone(), wanted));
    }
    done
}

impl<'a> Flight<'a, '_> {
    fn stage(&mut self) -> Result<Verdict, Failure> {
        let order = &self.admission.order;
        download_failure(self.pass, self.member, order).map_or(Ok(()), Err)?;
        let urgency = self.still_wanted()?;
        let machine_is_marked = mark_machine(self.pass, self.slot, true);
        if self.progress().is_none_or(|progress| progress.step != Step::Downloaded) {
            return Ok(Verdict::updating(Step::Downloading, format!("making sure of the image of {}", order.version)));
        }
        if !machine_is_marked {
            if self.pass.is_past(order.since + self.member.health_timeout()) {
                return Err(Failure::new(Cause::HostFailed, "its Machine could not be protected from remediation"));
            }
            return Ok(Verdict::updating(Step::Downloaded, "protecting its Machine from remediation"));
        }
        if let Some(doubt) = self.pass.doubt(&order.version).filter(|_| urgency != Urgency::Rollback) {
            return Ok(Verdict::updating(Step::Downloaded, format!("not cordoned while {doubt}")));
        }
        if let Some(pod) = self.starting_daemon().filter(|_| !self.admission.repair && urgency != Urgency::Rollback) {
            return Ok(Verdict::updating(Step::Downloaded, format!("waiting for pod {} to start", pod.path())));
        }
        match self.run_hooks("before", &self.member.rules().before_drain, order.since) {
            Hooks::Starting(verdict) | Hooks::Running(verdict) => return Ok(verdict),
            Hooks::CannotRun(message) | Hooks::Failed(message) => return Err(Failure::new(Cause::HookFailed, message)),
            Hooks::Done => {}
        }
        let (baseline, now) = (self.baseline(), self.pass.now);
        self.go(State::RebootedIntoUpdate, |next| (next.baseline, next.draining_since) = (baseline, Some(now)));
        Ok(Verdict::updating(Step::Draining, "draining"))
    }

    fn reboot(&mut self) -> Result<Verdict, Failure> {
        let version = &self.admission.order.version;
        if self.has_arrived() {
            let now = self.pass.now;
            self.go(State::MonitoringUpdate, |next| next.rebooted_at = Some(now));
            return Ok(Verdict::updating(Step::Rebooted, format!("back on {version}")));
        }
        self.progress().and_then(|progress| progress.failure.clone()).map_or(Ok(()), Err)?;
        if let Some(failure) = self.third_version() {
            return Err(failure);
        }
        let rules = self.member.rules();
        if let Some(commit) = self.commit() {
            let deadline = commit.at + self.member.health_timeout();
            return match self.pass.is_past(deadline) {
                false => Ok(Verdict::updating(
                    Step::Rebooting,
                    format!("rebooting into {version}; due by {}", time::show(deadline)),
                )),
                true if self.never_went_down() => Err(Failure::new(Cause::HostFailed, "the host did not reboot")),
                true => Err(self.not_back()),
            };
        }

        self.still_wanted()?;
        if self.pass.is_past(self.since() + self.longest_drain() + DRAIN_BACKSTOP) {
            return Err(Failure::new(Cause::AgentSilent, "the agent stopped answering during the drain"));
        }
        self.go(State::RebootedIntoUpdate, |next| next.drain = rules.drain.clone());
        Ok(match self.progress().and_then(|progress| Some((progress.step, progress.detail.as_ref()?))) {
            Some((Step::Blocked, detail)) => {
                Verdict { reason: Reason::Blocked, ..Verdict::updating(Step::Blocked, detail) }
            }
            Some((step, detail)) => Verdict::updating(step, detail),
            None => Verdict::updating(Step::Draining, "draining"),
        })
    }

    /// Before the commit: the urgency of the update, or why it is called off.
    fn still_wanted(&mut self) -> Result<Urgency, Failure> {
        let called_off = |verdict: Verdict| Failure::new(Cause::HandedBack, verdict.message);
        if self.admission.inherited {
            // Its agent may not be ours yet, and its version was not chosen by a policy.
            queue::permitted(self.pass, self.member).map_err(called_off)?;
            let halt = self.pass.ledger.halt(&self.admission.order.version);
            return halt.map_or(Ok(Urgency::Ordinary), |halt| Err(Failure::new(Cause::HandedBack, &halt.message)));
        }
        let target = queue::wanted(self.pass, self.member).map_err(called_off)?;
        let cordoned = match self.admission.repair {
            true => self.marks.has(Mark::Cordon),
            false => self.marks.record.drain.as_ref().is_some_and(|drain| drain.cordoned_at.is_some()),
        };
        if target.version != self.admission.order.version {
            return Err(Failure::new(Cause::Superseded, format!("it is to get {} instead", target.version)));
        }
        if !cordoned {
            queue::opening(self.pass, self.member, &target).map_err(called_off)?;
            let hold = self.pass.doubt(&target.version).map(|_| Hold::Gate);
            trigger::track(self.pass, self.member, Some(&target.version), hold);
            if self.member.is_cordoned_by_another() {
                return Err(Failure::new(Cause::HandedBack, "somebody else has cordoned it"));
            }
        }
        Ok(target.urgency)
    }

    fn extension(&mut self) -> &mut SlotExtension {
        self.pass.extensions.slots.entry(self.slot.id.clone()).or_default()
    }

    /// Changes the marks, unless the Node shows that this view of the shadow is behind.
    fn edit_own_marks(&mut self, edit: impl FnOnce(&mut Marks)) {
        let record = &self.marks.record;
        let later_attempt = record.drain.as_ref().is_some_and(|drain| {
            drain.attempt != self.admission.order.attempt && self.commit().is_some() && !self.admission.inherited
        });
        if self.has_record() && !later_attempt {
            self.pass.edit_marks(self.member, edit);
        }
    }

    /// Whether the Node's record is of this admission. Brupop's agent drains with no claim.
    fn has_record(&self) -> bool {
        let record = &self.marks.record;
        record.claim.as_ref().map_or(record.drain.is_some(), |claim| *claim == self.admission.id)
    }

    fn go(&mut self, state: State, edit: impl FnOnce(&mut Admission)) {
        let mut next = self.admission.clone();
        edit(&mut next);
        self.pass.set_spec(self.member, spec(self.shadow, state, next, self.pass.now));
    }

    fn since(&self) -> Time {
        self.shadow.spec.since().unwrap_or(self.admission.order.since)
    }

    fn progress(&self) -> Option<&'a Progress> {
        self.shadow.status.as_ref()?.progress(&self.admission.order.attempt)
    }

    fn commit(&self) -> Option<&'a Commit> {
        self.shadow.status.as_ref()?.commit(&self.admission.order.attempt)
    }

    fn has_rebooted(&self) -> bool {
        self.commit().is_some_and(|commit| commit.boot_id != self.member.node.boot_id)
    }

    /// The agent may be what the release broke, so the kubelet's word for the version is taken too.
    fn has_arrived(&self) -> bool {
        let version = &self.admission.order.version;
        let seen = self.member.runs(version) || self.member.node.version.as_ref() == Some(version);
        seen && (self.has_rebooted() || self.commit().is_none())
    }

    /// The failure of a host that has rebooted into neither its old version nor the new one.
    fn third_version(&self) -> Option<Failure> {
        let (running, wanted) = (self.member.node.version.as_ref()?, &self.admission.order.version);
        let before = self.admission.from_version.as_ref()?;
        (self.has_rebooted() && running != before && running != wanted)
            .then(|| Failure::booted_another(running, wanted))
    }

    fn never_went_down(&self) -> bool {
        !self.has_rebooted() && self.member.node.ready_since.is_some()
    }

    fn not_back(&self) -> Failure {
        let timeout = self.member.health_timeout();
        Failure::new(Cause::Unhealthy, format!("the node was not back within {timeout} of its reboot"))
    }

    fn longest_drain(&self) -> Span {
        let rules = &self.admission.drain;
        let evictions = rules.blocked_timeout + rules.timeout + self.admission.baseline.longest_grace;
        // Volumes are waited for before the cordon, and again after the evictions.
        rules.load_balancer_wait + rules.wait_for_jobs + evictions + rules.volume_detach_timeout.times(2)
    }
}
