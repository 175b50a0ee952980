//! The whole-fleet simulation: a [`Script`] goes in, and the promises that were broken come out.
//!
//! The planner, the agent's decisions and the drain's loop run as they ship, in virtual time. Around them is a model of
//! Kubernetes and of the hosts. Time jumps from one thing that is due to the next, so idle weeks cost nothing.

mod agent;
mod checks;
mod cluster;
mod controller;
mod drain;
mod ending;
mod events;
mod facts;
mod node;
mod pod;
mod policies;
mod power;
mod report;
mod script;
mod words;
mod workloads;

use std::{cell::RefCell, rc::Rc};

use chrono::TimeDelta;
use models::time::{Span, Time};
pub use report::{Failure, search, story};
pub use script::Script;
use semver::Version;

pub use self::agent::{act_on_host, observe};
use self::{
    agent::Process,
    cluster::Cluster,
    controller::Controller,
    events::Undo,
    power::Hardware,
    script::{FIRST_MINOR, Kind, WorkloadSpec},
    workloads::Workload,
};
use crate::oracle::{History, Violation};

/// Monday, 4 May 2026. No clock changes in the months that follow.
const START: Time = match Time::from_timestamp(1_777_852_800, 0) {
    Some(start) => start,
    None => Time::UNIX_EPOCH,
};
const DAY: Span = Span::minutes(24 * 60);
/// A step whose cue has not come after this long happens without it. It is long enough for a weekly window.
const CUE_PATIENCE: Span = Span::minutes(8 * 24 * 60);
/// How many days the operator has to finish once every obstacle has ended.
const DAYS_TO_FINISH: usize = 84;
/// No run needs so many steps, unless something spins.
const MOST_STEPS: usize = 400_000;

/// The processes of one run, and what the oracles have been told.
struct Run<'s> {
    script: &'s Script,
    controller: Option<Controller>,
    agents: Vec<Option<Process>>,
    hardware: Vec<Hardware>,
    /// The ends of events, each with its time.
    undos: Vec<(Time, Undo)>,
    is_ending: bool,
    steps: usize,
    history: History,
    ledger: facts::Ledger,
    ledger_version: Option<String>,
    retry_asked: Option<Version>,
    /// How many nodes were deleted between their reboot and their return.
    lost_in_reboot: usize,
}

/// How a run went.
struct Outcome {
    /// The earliest first.
    violations: Vec<Violation>,
    story: Vec<(Time, String)>,
}

impl Script {
    /// Runs the script. With `told`, it keeps a story of what happened.
    fn run(&self, told: bool) -> Outcome {
        let shared = Rc::new(RefCell::new(Cluster::new(START, self.seed, told)));
        let mut run = Run::new(self, &mut shared.borrow_mut());
        run.run_for(&shared, Span::minutes(10), None);
        for step in &self.steps {
            if step.cue.is_some() {
                run.run_for(&shared, CUE_PATIENCE, step.cue);
            }
            run.run_for(&shared, step.delay, None);
            let cluster = &mut *shared.borrow_mut();
            if let Some((lasts, undo)) = run.happen(cluster, &step.event) {
                run.undos.push((cluster.now + lasts, undo));
            }
        }
        run.finish(&shared);

        let cluster = &mut *shared.borrow_mut();
        let mut violations = run.history.review();
        violations.append(&mut cluster.violations);
        violations.sort();
        Outcome { violations, story: cluster.story.take().unwrap_or_default() }
    }
}

impl<'s> Run<'s> {
    fn new(script: &'s Script, cluster: &mut Cluster) -> Self {
        let mut history =
            History { lag: TimeDelta::seconds(5), recovery: TimeDelta::minutes(14), ..History::default() };
        history.values.set(START, script.values.clone());
        for minor in [FIRST_MINOR - 1, FIRST_MINOR] {
            cluster.repository.releases.insert(Version::new(1, minor, 0), Default::default());
        }
        for node in &script.nodes {
            cluster.add_node(node.clone(), Version::new(1, FIRST_MINOR, 0));
        }
        let (name, kind, start_time) = ("etcd", Kind::Static, Span::seconds(45));
        let etcd = WorkloadSpec { name, kind, replicas: 0, budget: None, start_time, needs_dns: false };
        cluster.workloads = script.workloads.iter().cloned().chain([etcd]).map(Workload::new).collect();
        for (name, spec) in &script.policies {
            cluster.policies.insert((*name).into(), events::policy(name, spec));
        }
        let mut run = Self {
            script,
            controller: None,
            agents: Vec::new(),
            hardware: Vec::new(),
            undos: Vec::new(),
            is_ending: false,
            steps: 0,
            history,
            ledger: facts::Ledger::default(),
            ledger_version: None,
            retry_asked: None,
            lost_in_reboot: 0,
        };
        run.note_policies(cluster);
        run.start_controller(cluster);
        run
    }

    fn start_controller(&mut self, cluster: &mut Cluster) {
        self.controller = Some(Controller::start(cluster, &self.script.values));
    }

    fn restart_agents(&mut self) {
        self.agents.fill_with(|| None);
    }

    fn finish(&mut self, shared: &Rc<RefCell<Cluster>>) {
        // The last events get their time to do harm.
        let now = shared.borrow().now;
        let last_end = self.undos.iter().map(|(at, _)| *at).max().unwrap_or(now);
        self.run_for(shared, Span::between(now, last_end) + Span::minutes(3 * 60), None);
        self.remove_obstacles(&mut shared.borrow_mut());
        for _ in 0..DAYS_TO_FINISH {
            self.run_for(shared, DAY, None);
            let cluster = &mut *shared.borrow_mut();
            if self.unfinished(cluster).is_none() || self.steps == MOST_STEPS {
                return;
            }
            self.retry_a_halt(cluster);
        }
        let cluster = &mut *shared.borrow_mut();
        if let Some((oracle, message)) = self.unfinished(cluster) {
            cluster.violate(oracle, message);
        }
    }

    /// Lets time pass, until `span` is over or the operator gives the cue.
    fn run_for(&mut self, shared: &Rc<RefCell<Cluster>>, span: Span, cue: Option<script::Cue>) {
        let end = shared.borrow().now + span;
        while self.steps < MOST_STEPS {
            {
                let cluster = &mut *shared.borrow_mut();
                cluster.cues.retain(|given| Some(*given) == cue);
                self.take_stock(cluster);
                if cluster.cues.drain(..).any(|given| Some(given) == cue) {
                    return;
                }
                let Some(due) = self.next_due(cluster).filter(|due| *due <= end) else {
                    cluster.now = end;
                    return;
                };
                cluster.now = cluster.now.max(due);
                self.steps += 1;
                if self.steps == MOST_STEPS {
                    cluster.violate("at rest", "the operator never comes to rest".into());
                }
            }
            self.step(shared);
        }
    }

    /// Lets the parts that act at once react to the last step, and records the result.
    fn take_stock(&mut self, cluster: &mut Cluster) {
        if cluster.needs_reconciling {
            cluster.reconcile();
        }
        self.agents.resize_with(cluster.nodes.len(), || None);
        self.hardware.resize_with(cluster.nodes.len(), Hardware::default);
        for (node, process) in self.agents.iter_mut().enumerate() {
            if cluster.nodes[node].kubelet_runs && agent::is_wanted(cluster, node) {
                process.get_or_insert_with(|| Process::start(cluster, node)).watch(cluster, node);
            } else {
                *process = None;
            }
        }
        if std::mem::take(&mut cluster.needs_recording) {
            self.record(cluster);
        }
    }

    fn next_due(&mut self, cluster: &Cluster) -> Option<Time> {
        let controller = self.controller.as_mut().and_then(|controller| controller.wake_at(cluster));
        let agents = self.agents.iter().flatten().map(Process::wake_at);
        let hosts = cluster.present().filter_map(|(node, _)| self.hardware[node].wake_at());
        let pods = cluster.pods.iter().filter_map(|pod| pod.due);
        agents.chain(hosts).chain(pods).chain(self.undos.iter().map(|(at, _)| *at)).chain(controller).min()
    }

    /// Does one thing that is due.
    fn step(&mut self, shared: &Rc<RefCell<Cluster>>) {
        let mut guard = shared.borrow_mut();
        let cluster = &mut *guard;
        let now = cluster.now;
        let is_due = |at: Option<Time>| at.is_some_and(|at| at <= now);
        let host = cluster.present().map(|(node, _)| node).find(|node| is_due(self.hardware[*node].wake_at()));
        if let Some(index) = self.undos.iter().position(|(at, _)| *at <= now) {
            let (_, undo) = self.undos.remove(index);
            self.undo(cluster, undo);
        } else if let Some(index) = cluster.pods.iter().position(|pod| is_due(pod.due)) {
            cluster.step_pod(index);
        } else if let Some(node) = host {
            self.hardware[node].step(cluster, node);
        } else if let Some(node) = self.agents.iter().position(|own| is_due(own.as_ref().map(Process::wake_at))) {
            drop(guard);
            if let Some(process) = &mut self.agents[node] {
                process.step(shared, node, &mut self.hardware[node]);
            }
        } else if let Some(controller) = &mut self.controller
            && !controller.step(cluster, self.script.flaky)
        {
            cluster.tell(|_| "the controller dies after a write".into());
            cluster.needs_recording = true;
            self.controller = None;
            self.undos.push((now + Span::seconds(2), Undo::StartController));
        }
    }
}

#[cfg(test)]
mod tests;
