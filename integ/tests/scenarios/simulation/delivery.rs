//! Delivers the requests that are under way: one goes in, and a change to the store and perhaps an answer come out.
//!
//! A drain is several reads and writes, and anything may happen between any two of them.

use std::task::Poll;

use agent::{
    attempt::{Action, Outcome},
    driver::bottlerocket::{Command, CommandResult},
};
use models::{names, protocol::SavedSettings, shadow::BottlerocketShadowStatus};
use planner::Write;

use super::{
    drain::{Drain, DrainRequest, PodState, Reply},
    request::{Call, Request},
    setup::Unconditional,
    state::Simulation,
};

/// How far the apiserver has come with an agent's call.
enum CallState {
    /// The call goes on with this request.
    Pending(Box<Request>),
    Answered(Outcome<CommandResult>),
    Failed,
}

impl Simulation {
    /// Loses a request before it has any effect.
    pub fn lose_request(&mut self, request: Request) {
        match request {
            Request::Controller { .. } => {}
            Request::Agent(call, _) | Request::Draining(call, _) => self.end_call(call, None),
        }
    }

    /// Lets a request take effect. With `answer_lost`, its sender does not learn that it has.
    pub fn deliver_request(&mut self, request: Request, answer_lost: bool) {
        match request {
            Request::Controller { controller, version, write } => {
                self.apply_write(controller, &version, write, answer_lost);
            }
            Request::Agent(call, action) => {
                let state = self.serve_call(call, action);
                self.continue_call(call, state, answer_lost);
            }
            Request::Draining(call, drain) => {
                let state = self.advance_drain(call, drain);
                self.continue_call(call, state, answer_lost);
            }
        }
    }

    fn continue_call(&mut self, call: Call, state: CallState, answer_lost: bool) {
        match state {
            CallState::Pending(request) => self.requests.push(*request),
            CallState::Answered(outcome) if !answer_lost => self.end_call(call, Some(outcome)),
            CallState::Answered(_) | CallState::Failed => self.end_call(call, None),
        }
    }

    fn end_call(&mut self, call: Call, outcome: Option<Outcome<CommandResult>>) {
        self.machines[call.node].answer(call.id, outcome, self.now);
    }

    /// The resource version that a write is conditional on, or `None` if this run has taken that safeguard out.
    fn precondition<'v>(&self, safeguard: Unconditional, version: &'v str) -> Option<&'v str> {
        if self.setup.sabotage == Some(safeguard) { None } else { Some(version) }
    }

    /// Applies a controller's write, unless its object has moved on from `version`.
    fn apply_write(&mut self, controller: usize, version: &str, write: Write, answer_lost: bool) {
        match write {
            Write::Ledger(ledger, extensions) => {
                let required = self.precondition(Unconditional::Admission, version);
                if required.is_some_and(|required| required != self.store.ledger.last().resource_version) {
                    return;
                }
                let new_version = self.store.next_version();
                self.store.ledger.edit(|stored| {
                    stored.ledger = *ledger;
                    stored.extensions = *extensions;
                    stored.resource_version = new_version;
                });
            }
            Write::CreateShadow(node) => self.store.create_shadow(&node),
            Write::DeleteShadow(node) => self.delete_shadow_at(&node, version),
            Write::Spec(node, spec) => {
                self.store.edit_shadow(&node, Some(version), |shadow| shadow.spec = *spec);
            }
            Write::Status(node, status) => {
                self.store.edit_shadow(&node, Some(version), |shadow| shadow.status = Some(*status));
            }
            Write::Marks(node, marks) => {
                self.store.edit_node(&node, Some(version), |node| node.marks = Ok(*marks));
            }
            Write::ReleaseNode { node, marks, slot } => {
                let is_written = self.store.edit_node(&node, Some(version), |node| node.marks = Ok(*marks));
                if is_written && !answer_lost {
                    self.controllers[controller].released_slots.insert(slot);
                }
            }
            _ => {}
        }
    }

    fn delete_shadow_at(&mut self, node: &str, version: &str) {
        if self.store.shadow(node).is_some_and(|shadow| shadow.resource_version == version) {
            self.store.shadows.edit(|shadows| {
                shadows.remove(&names::shadow_name(node));
            });
        }
    }

    /// Does what the apiserver does when an agent's call reaches it.
    fn serve_call(&mut self, call: Call, action: Action<Command>) -> CallState {
        match action {
            // Settings that are already saved stay.
            Action::Execute(Command::Save(new)) => self.edit_saved_settings(call, |saved| saved.or(Some(new))),
            Action::Execute(Command::Forget(old)) => {
                self.edit_saved_settings(call, |saved| saved.filter(|saved| *saved != old))
            }
            Action::Report(status) => self.store_report(call, *status),
            Action::Drain(attempt) => {
                let drain = Drain::new(attempt, self.drain_reply(call, false));
                self.advance_drain(call, drain)
            }
            _ => CallState::Failed,
        }
    }

    fn edit_saved_settings(
        &mut self,
        call: Call,
        edit: impl FnOnce(Option<SavedSettings>) -> Option<SavedSettings>,
    ) -> CallState {
        let name = &self.machines[call.node].name;
        let mut marks = self.store.marks(name).clone();
        let saved = edit(marks.record.host_settings.take());
        marks.record.host_settings = saved.clone();
        self.store.edit_node(name, None, |node| node.marks = Ok(marks));
        CallState::Answered(Outcome::Executed(CommandResult::Saved(saved)))
    }

    /// Stores an agent's report. The call fails if the shadow is gone, or has a later report.
    fn store_report(&mut self, call: Call, status: BottlerocketShadowStatus) -> CallState {
        let name = &self.machines[call.node].name;
        let mut is_stored = false;
        self.store.edit_shadow(name, None, |shadow| {
            is_stored = shadow.status.get_or_insert_default().take_report(status);
        });
        if is_stored { CallState::Answered(Outcome::Reported) } else { CallState::Failed }
    }

    /// Carries out the request that a drain waits for, and lets the drain run until its next.
    fn advance_drain(&mut self, call: Call, mut drain: Drain) -> CallState {
        let name = self.machines[call.node].name.clone();
        let succeeded = match drain.take_request() {
            None | Some(DrainRequest::Read) => true,
            Some(DrainRequest::Mark(version, marks)) => {
                let required = self.precondition(Unconditional::Cordon, &version);
                self.store.edit_node(&name, required, |node| node.marks = Ok(*marks))
            }
            Some(DrainRequest::Commit(version, status)) => {
                let required = self.precondition(Unconditional::Commit, &version);
                self.store.edit_shadow(&name, required, |shadow| {
                    shadow.status.get_or_insert_default().commit = status.commit;
                })
            }
            Some(DrainRequest::Evict) => {
                let machine = &mut self.machines[call.node];
                if machine.pod == PodState::Running {
                    machine.pod = PodState::Terminating;
                }
                true
            }
            // The call ends here, as when its connection is lost, and the agent asks again.
            Some(DrainRequest::Wait) => return CallState::Failed,
        };

        let reply = self.drain_reply(call, !succeeded);
        match drain.resume(reply, self.now) {
            Poll::Ready(Ok(progress)) => CallState::Answered(Outcome::Drain(progress)),
            Poll::Ready(Err(_)) => CallState::Failed,
            Poll::Pending => CallState::Pending(Box::new(Request::Draining(call, drain))),
        }
    }

    /// The calling node as its drain sees it right after a request.
    fn drain_reply(&self, call: Call, conflict: bool) -> Reply {
        let machine = &self.machines[call.node];
        Reply {
            node: self.store.node(&machine.name).clone(),
            shadow: self.store.shadow(&machine.name).cloned(),
            pod: machine.pod,
            conflict,
        }
    }
}
