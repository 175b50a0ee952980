//! Requests that are under way. A drain is several reads and writes, and anything may happen between any two.

use std::collections::BTreeMap;

use agent::machine::{Action, Outcome};
use apiserver::drain::{Leave, Move, Resident, Scene};
use models::{
    drain::Role,
    names,
    protocol::{DrainProgress, SavedSettings},
    shadow::Commit,
};
use planner::{Write, world::Node};

use super::{Simulation, Unconditional};

#[derive(Clone, Copy)]
pub struct Call {
    pub node: usize,
    pub id: u32,
}

pub enum Request {
    Controller {
        controller: usize,
        version: String,
        write: Write,
    },
    Agent(Call, Action),
    /// The apiserver has read the Node.
    DrainBegun(Call, String, Node),
    /// It has read the shadow, of this version, and the pods as well.
    Draining(Call, Node, String, Box<Scene>),
}

impl Request {
    pub fn is_decisive(&self) -> bool {
        matches!(self, Self::Draining(..) | Self::Controller { write: Write::Ledger(_), .. })
    }

    pub fn fail(self, simulation: &mut Simulation) {
        if let Self::Agent(call, _) | Self::DrainBegun(call, ..) | Self::Draining(call, ..) = self {
            simulation.answer(call, None);
        }
    }

    pub fn advance(self, simulation: &mut Simulation, answer_lost: bool) {
        let (call, answer) = match self {
            Self::Controller { controller, version, write } => {
                return simulation.write(controller, &version, write, answer_lost);
            }
            Self::Agent(call, action) => (call, simulation.serve(call, action)),
            Self::DrainBegun(call, attempt, node) => (call, simulation.look(call, &attempt, node)),
            Self::Draining(call, node, version, scene) => (call, simulation.drain(call, node, version, scene)),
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

fn progress(progress: DrainProgress) -> Answer {
    Answer::Now(Some(Outcome::Drain(progress)))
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
            Write::Ledger(ledger) if may_admit => {
                let version = store.next_version();
                store.ledger.edit(|stored| (stored.ledger, stored.resource_version) = (*ledger, version));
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
            Write::Settle { node, marks, slot } => {
                let written = store.edit_node(&node, Some(version), |node| node.marks = Ok(*marks));
                self.controllers[controller].settled.extend((written && !answer_lost).then_some(slot));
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
            Action::Drain(attempt) => {
                Answer::Later(Request::DrainBegun(call, attempt, store.node(name).clone()).into())
            }
            _ => Answer::Now(None),
        }
    }

    fn look(&mut self, call: Call, attempt: &str, node: Node) -> Answer {
        let (machine, marks) = (&self.machines[call.node], node.marks.clone().unwrap_or_default());
        let Some(shadow) = self.store.shadow(&machine.name) else { return Answer::Now(None) };
        let Some(leave) = Leave::of(&shadow.spec, shadow.status.as_ref(), &marks, Some(attempt)) else {
            return progress(DrainProgress::NotAdmitted);
        };
        if let Some(commit) = shadow.status.as_ref().and_then(|status| status.commit(attempt)) {
            return progress(DrainProgress::Committed(commit.clone()));
        }
        let pods = Vec::from_iter(machine.pod.map(|evicted| Resident {
            namespace: "default".into(),
            name: "web".into(),
            uid: "web".into(),
            role: Role::Replica,
            critical: false,
            ignores_cordon: false,
            budget: None,
            forbidden: None,
            stops_by: evicted.then_some(self.now),
        }));
        let scene = Scene {
            leave,
            marks,
            listed_at: self.now,
            pods,
            dry_run: Some(BTreeMap::new()),
            refused: BTreeMap::new(),
            volumes: Some(Vec::new()),
        };
        Answer::Later(Request::Draining(call, node, shadow.resource_version.clone(), scene.into()).into())
    }

    fn drain(&mut self, call: Call, mut node: Node, shadow_version: String, mut scene: Box<Scene>) -> Answer {
        let name = self.machines[call.node].name.clone();
        match scene.next(self.now) {
            Move::Mark(marks) => {
                let version = self.condition(Unconditional::Cordon, &node.resource_version);
                if !self.store.edit_node(&name, version, |node| node.marks = Ok(*marks)) {
                    return Answer::Now(None);
                }
                (node, scene.marks) = (self.store.node(&name).clone(), self.store.marks(&name).clone());
            }
            Move::Evict(_) => {
                self.machines[call.node].pod.iter_mut().for_each(|evicted| *evicted = true);
                scene.pods[0].stops_by = Some(self.now);
            }
            Move::Commit => {
                let commit = Commit { attempt: scene.leave.attempt, boot_id: node.boot_id, at: self.now };
                let version = self.condition(Unconditional::Commit, &shadow_version);
                let won = self.store.edit_shadow(&name, version, |shadow| {
                    shadow.status.get_or_insert_default().commit = Some(commit.clone())
                });
                return if won { progress(DrainProgress::Committed(commit)) } else { Answer::Now(None) };
            }
            Move::Fail(failure) => return progress(DrainProgress::Failed(failure)),
            Move::Wait { .. } | Move::DryRun(_) | Move::ListVolumes => return Answer::Now(None),
        }
        Answer::Later(Request::Draining(call, node, shadow_version, scene).into())
    }
}
