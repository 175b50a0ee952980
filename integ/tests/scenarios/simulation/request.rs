//! Requests that are under way. A drain is several reads and writes, and anything may happen between any two.

use std::task::Poll;

use agent::machine::{Action, Outcome};
use models::{names, protocol::SavedSettings};
use planner::Write;

use super::{
    Simulation, Unconditional,
    drain::{Drain, Reply, Step},
};

#[derive(Clone, Copy)]
pub struct Call {
    pub node: usize,
    pub id: u32,
}

pub enum Request {
    Controller { controller: usize, version: String, write: Write },
    Agent(Call, Action),
    Draining(Call, Drain),
}

impl Request {
    pub fn is_decisive(&self) -> bool {
        match self {
            Self::Draining(_, drain) => drain.is_about_to_write(),
            other => matches!(other, Self::Controller { write: Write::Ledger(..), .. }),
        }
    }

    pub fn fail(self, simulation: &mut Simulation) {
        if let Self::Agent(call, _) | Self::Draining(call, ..) = self {
            simulation.answer(call, None);
        }
    }

    pub fn advance(self, simulation: &mut Simulation, answer_lost: bool) {
        let (call, answer) = match self {
            Self::Controller { controller, version, write } => {
                return simulation.write(controller, &version, write, answer_lost);
            }
            Self::Agent(call, action) => (call, simulation.serve(call, action)),
            Self::Draining(call, drain) => (call, simulation.drain(call, drain)),
        };
        match answer {
            Answer::Later(request) => simulation.requests.push(*request),
            Answer::Now(outcome) => simulation.answer(call, outcome.filter(|_| !answer_lost)),
        }
    }
}

enum Answer {
    Later(Box<Request>),
    /// With no outcome for an error.
    Now(Option<Outcome>),
}

impl Simulation {
    fn answer(&mut self, call: Call, outcome: Option<Outcome>) {
        self.machines[call.node].answer(call.id, outcome, self.now);
    }

    /// The version that a write is conditional on, unless that safeguard is taken out.
    fn condition<'v>(&self, safeguard: Unconditional, version: &'v str) -> Option<&'v str> {
        Some(version).filter(|_| self.setup.sabotage != Some(safeguard))
    }

    fn write(&mut self, controller: usize, version: &str, write: Write, answer_lost: bool) {
        let may_admit = self
            .condition(Unconditional::Admission, version)
            .is_none_or(|v| v == self.store.ledger.last().resource_version);
        let store = &mut self.store;
        match write {
            Write::Ledger(ledger, extensions) if may_admit => {
                let version = store.next_version();
                store.ledger.edit(|stored| {
                    (stored.ledger, stored.extensions, stored.resource_version) = (*ledger, *extensions, version)
                });
            }
            Write::CreateShadow(node) => store.create_shadow(&node),
            Write::DeleteShadow(node)
                if store.shadow(&node).is_some_and(|shadow| shadow.resource_version == version) =>
            {
                store.shadows.edit(|shadows| drop(shadows.remove(&names::shadow_name(&node))));
            }
            Write::Spec(node, spec) => _ = store.edit_shadow(&node, Some(version), |shadow| shadow.spec = *spec),
            Write::Status(node, status) => {
                _ = store.edit_shadow(&node, Some(version), |shadow| shadow.status = Some(*status))
            }
            Write::Marks(node, marks) => _ = store.edit_node(&node, Some(version), |node| node.marks = Ok(*marks)),
            Write::ReleaseNode { node, marks, slot } => {
                let written = store.edit_node(&node, Some(version), |node| node.marks = Ok(*marks));
                self.controllers[controller].released_slots.extend((written && !answer_lost).then_some(slot));
            }
            _ => {}
        }
    }

    fn serve(&mut self, call: Call, action: Action) -> Answer {
        let (name, store) = (&self.machines[call.node].name, &mut self.store);
        let mut keep = |change: &dyn Fn(Option<SavedSettings>) -> Option<SavedSettings>| {
            let mut marks = store.marks(name).clone();
            marks.record.host_settings = change(marks.record.host_settings);
            let saved = marks.record.host_settings.clone();
            store.edit_node(name, None, |node| node.marks = Ok(marks));
            Answer::Now(Some(Outcome::Saved(saved)))
        };
        match action {
            Action::Save(new) => keep(&|saved| saved.or(Some(new.clone()))),
            Action::Forget(old) => keep(&|saved| saved.filter(|saved| *saved != old)),
            Action::Report(status) => {
                let mut taken = false;
                store.edit_shadow(name, None, |shadow| {
                    taken = shadow.status.get_or_insert_default().take_report(*status)
                });
                Answer::Now(taken.then_some(Outcome::Reported))
            }
            Action::Drain(attempt) => self.drain(call, Drain::new(attempt, self.reply(call, false))),
            _ => Answer::Now(None),
        }
    }

    /// Carries out the request that a drain waits for, and lets it go on to its next.
    fn drain(&mut self, call: Call, mut drain: Drain) -> Answer {
        let name = self.machines[call.node].name.clone();
        let done = match drain.take_step() {
            None | Some(Step::Read) => true,
            Some(Step::Mark(version, marks)) => {
                let version = self.condition(Unconditional::Cordon, &version);
                self.store.edit_node(&name, version, |node| node.marks = Ok(*marks))
            }
            Some(Step::Commit(version, status)) => {
                let version = self.condition(Unconditional::Commit, &version);
                self.store
                    .edit_shadow(&name, version, |shadow| shadow.status.get_or_insert_default().commit = status.commit)
            }
            Some(Step::Evict) => {
                let pod = &mut self.machines[call.node].pod;
                *pod = pod.map(|_| true);
                true
            }
            // The call ends here, as when its connection is lost, and the agent asks again.
            Some(Step::Wait) => return Answer::Now(None),
        };
        match drain.resume(self.reply(call, !done), self.now) {
            Poll::Ready(progress) => Answer::Now(progress.ok().map(Outcome::Drain)),
            Poll::Pending => Answer::Later(Request::Draining(call, drain).into()),
        }
    }

    fn reply(&self, call: Call, conflict: bool) -> Reply {
        let machine = &self.machines[call.node];
        let (node, shadow) = (self.store.node(&machine.name).clone(), self.store.shadow(&machine.name).cloned());
        Reply { node, shadow, pod: machine.pod, conflict }
    }
}
