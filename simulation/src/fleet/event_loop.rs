//! Runs a script in virtual time: a [`Script`] goes in, and its violations and its story come out.
//!
//! Each step moves the clock to the next thing that is due, and does that one thing. The cluster is in a `RefCell`
//! because a drain is a future that keeps a handle on the cluster between steps.

use std::{cell::RefCell, rc::Rc};

use models::time::{Span, Time};

use super::{
    agent,
    cluster::{Cluster, Logging, StoryLine},
    controller::{Controller, Liveness},
    power::HostTimers,
    run::{Revert, Run},
    script::{Cue, START, Script},
};
use crate::oracle::Violation;

/// The name of the oracle that reports a run in which the operator never becomes idle.
pub(super) const NEVER_IDLE_ORACLE: &str = "at rest";

const DAY: Span = Span::minutes(24 * 60);
/// How long the cluster runs before the first step of a script.
const WARM_UP: Span = Span::minutes(10);
/// A step whose cue has not come after this long happens without it. The timeout is long enough for a weekly window.
const CUE_TIMEOUT: Span = Span::minutes(8 * 24 * 60);
/// How long the cluster runs after the last event has ended, so that the last events have time to do harm.
const COOL_DOWN: Span = Span::minutes(3 * 60);
/// How long the controller has to act on advice that has been followed.
const TIME_FOR_ADVICE: Span = Span::seconds(3);
/// How many days the operator has to finish once every blocker has been removed.
const DAYS_TO_FINISH: usize = 84;
/// No run needs this many steps, unless something spins.
const MAX_STEPS: usize = 400_000;

/// How a run went.
pub(super) struct Outcome {
    /// The broken promises, the earliest first.
    pub violations: Vec<Violation>,
    pub story: Vec<StoryLine>,
}

/// The thing that a step does.
enum Task {
    /// Ends an event, given by its index among the pending reverts.
    Revert(usize),
    Pod(usize),
    Placeholders,
    Host(usize),
    Agent(usize),
    Controller,
}

/// Runs a script to its end, or to the first violation that is found on the way.
pub(super) fn simulate(script: &Script, logging: Logging) -> Outcome {
    let shared = Rc::new(RefCell::new(Cluster::new(START, script.seed, logging)));
    let mut run = Run::new(script, &mut shared.borrow_mut());
    run.play_script(&shared);
    if run.finish(&shared) && script.checks_forecast {
        run.check_forecast(&shared);
    }

    let mut cluster = shared.borrow_mut();
    if !cluster.has_violation() {
        run.check_audit_trail(&mut cluster);
    }
    let mut violations = run.recorder.history.review();
    violations.append(&mut cluster.violations);
    violations.sort();
    let story = std::mem::take(&mut cluster.story);
    Outcome { violations, story }
}

impl Run<'_> {
    /// Makes the script's events happen, each at its time.
    fn play_script(&mut self, shared: &Rc<RefCell<Cluster>>) {
        self.run_for(shared, WARM_UP, None);
        for step in &self.script.steps {
            if step.cue.is_some() {
                self.run_for(shared, CUE_TIMEOUT, step.cue);
            }
            self.run_for(shared, step.delay, None);
            if shared.borrow().has_violation() {
                return;
            }
            let followed_advice = self.apply_event(&mut shared.borrow_mut(), &step.event);
            if let Some(followed) = followed_advice {
                self.run_for(shared, TIME_FOR_ADVICE, None);
                if shared.borrow().has_violation() {
                    return;
                }
                self.check_advice(&mut shared.borrow_mut(), followed);
            }
        }
    }

    /// Lets every event end, removes every blocker, and gives the operator time to finish. Returns whether it has.
    fn finish(&mut self, shared: &Rc<RefCell<Cluster>>) -> bool {
        let now = shared.borrow().now;
        let last_revert = self.pending_reverts.iter().map(|pending| pending.at).max().unwrap_or(now);
        self.run_for(shared, Span::between(now, last_revert) + COOL_DOWN, None);
        self.remove_blockers(&mut shared.borrow_mut());
        self.run_until_complete(shared)
    }

    /// Returns whether the operator has finished in the time that it gets.
    pub fn run_until_complete(&mut self, shared: &Rc<RefCell<Cluster>>) -> bool {
        for _ in 0..DAYS_TO_FINISH {
            self.run_for(shared, DAY, None);
            let mut cluster = shared.borrow_mut();
            if cluster.has_violation() {
                return false;
            }
            if self.check_completion(&cluster).is_ok() {
                return true;
            }
            self.retry_halted_release(&mut cluster);
            self.retry_reboots(&mut cluster);
        }
        let mut cluster = shared.borrow_mut();
        if let Err(violation) = self.check_completion(&cluster) {
            cluster.violations.push(violation);
        }
        false
    }

    /// Lets time pass, until `span` is over or the operator gives the cue. Time stops at a violation, because a
    /// fault such as a reboot loop would otherwise take minutes to use up the steps of one run.
    pub fn run_for(&mut self, shared: &Rc<RefCell<Cluster>>, span: Span, cue: Option<Cue>) {
        let end = shared.borrow().now + span;
        while !shared.borrow().has_violation() {
            let mut cluster = shared.borrow_mut();
            self.react_to_changes(&mut cluster);
            let cue_was_given = cue.is_some_and(|cue| cluster.cues.contains(&cue));
            cluster.cues.clear();
            if cue_was_given {
                return;
            }

            if let Some(controller) = &mut self.controller {
                controller.notice_changes(&cluster);
            }
            let Some(due) = self.next_due(&cluster).filter(|due| *due <= end) else {
                cluster.now = end;
                return;
            };
            cluster.now = due.max(cluster.now);
            self.steps_taken += 1;
            if self.steps_taken == MAX_STEPS {
                cluster.report_violation(NEVER_IDLE_ORACLE, "the operator never comes to rest".into());
            }

            let task = self.due_task(&cluster);
            // An agent borrows the cluster by itself.
            drop(cluster);
            self.run_task(shared, task);
        }
    }

    /// Lets the parts that take no time react to the last step, and records the result.
    fn react_to_changes(&mut self, cluster: &mut Cluster) {
        if cluster.needs_reconciling {
            cluster.reconcile();
        }
        self.agents.resize_with(cluster.nodes.len(), || None);
        self.host_timers.resize_with(cluster.nodes.len(), HostTimers::default);
        for (node, process) in self.agents.iter_mut().enumerate() {
            if cluster.nodes[node].kubelet_runs && agent::is_wanted(cluster, node) {
                let running = process.get_or_insert_with(|| agent::start(cluster, node));
                running.watch(cluster, node);
            } else {
                *process = None;
            }
        }
        if cluster.needs_recording {
            cluster.needs_recording = false;
            self.recorder.record(cluster, self.controller.is_none());
        }
    }

    /// The earliest time at which anything is due.
    fn next_due(&self, cluster: &Cluster) -> Option<Time> {
        let revert = self.pending_reverts.iter().map(|pending| pending.at).min();
        let pod = cluster.pods.iter().filter_map(|pod| pod.due).min();
        let host = cluster.present().filter_map(|(node, _)| self.host_timers[node].wake_at()).min();
        let agent = self.agents.iter().flatten().map(|process| process.wake_at()).min();
        let controller = self.controller.as_ref().and_then(Controller::wake_at);
        [revert, pod, cluster.placeholders.due(), host, agent, controller].into_iter().flatten().min()
    }

    /// Picks one of the things that are due. The controller's turn comes when nothing else is.
    fn due_task(&self, cluster: &Cluster) -> Task {
        let is_due = |at: Time| at <= cluster.now;
        if let Some(index) = self.pending_reverts.iter().position(|pending| is_due(pending.at)) {
            return Task::Revert(index);
        }
        if let Some(index) = cluster.pods.iter().position(|pod| pod.due.is_some_and(is_due)) {
            return Task::Pod(index);
        }
        if cluster.placeholders.due().is_some_and(is_due) {
            return Task::Placeholders;
        }
        for (node, _) in cluster.present() {
            if self.host_timers[node].wake_at().is_some_and(is_due) {
                return Task::Host(node);
            }
        }
        for (node, process) in self.agents.iter().enumerate() {
            if process.as_ref().is_some_and(|process| is_due(process.wake_at())) {
                return Task::Agent(node);
            }
        }
        Task::Controller
    }

    fn run_task(&mut self, shared: &Rc<RefCell<Cluster>>, task: Task) {
        match task {
            Task::Revert(index) => {
                let pending = self.pending_reverts.remove(index);
                self.apply_revert(&mut shared.borrow_mut(), pending.revert);
            }
            Task::Pod(index) => shared.borrow_mut().step_pod(index),
            Task::Placeholders => shared.borrow_mut().step_placeholders(),
            Task::Host(node) => self.host_timers[node].step(&mut shared.borrow_mut(), node),
            Task::Agent(node) => {
                if let Some(process) = &mut self.agents[node] {
                    process.step(shared, node, &mut self.host_timers[node]);
                }
            }
            Task::Controller => self.step_controller(&mut shared.borrow_mut()),
        }
    }

    fn step_controller(&mut self, cluster: &mut Cluster) {
        let Some(controller) = &mut self.controller else { return };
        if controller.step(cluster, self.script.flaky) == Liveness::Died {
            cluster.log(|_| "the controller dies after a write".into());
            cluster.needs_recording = true;
            self.controller = None;
            self.revert_at(cluster.now + Span::seconds(2), Revert::StartController);
        } else {
            self.check_plan(cluster);
        }
    }
}
