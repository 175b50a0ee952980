//! A seeded, deterministic simulation of the real decision functions: the planner, the agent and the drain.
//!
//! A seed goes in, and the first broken promise comes out. The programs talk through a model of the API server. Any
//! request may be lost, land late, or land with its answer lost; every watch lags by any amount; any process may die
//! after any step; two controllers act at once; and a user pauses and relabels at any moment. The promises are checked
//! after every step. Then the faults stop, and the rollout must end.
//!
//! The order of the random draws decides what a seed means, so a change to that order changes every run.

mod controller;
mod delivery;
mod drain;
mod node;
mod promises;
mod request;
mod setup;
mod state;
mod store;

use models::time::Span;

use self::{
    node::Machine,
    request::Request,
    setup::{RunResult, Unconditional},
    state::{CONTROLLERS, DelayedRequest, NODES, Simulation},
};

/// A run takes between a fifth of this many steps with faults, and all of them.
const MAX_FAULTY_STEPS: usize = 2500;
/// The rounds without faults within which the rollout must end.
const MAX_ROUNDS_TO_FINISH: usize = 3000;
/// How many seeds are run, unless the variable `SIMULATION_SEEDS` gives another number.
const DEFAULT_SEEDS: u64 = 200;

impl Simulation {
    /// Runs one seed. The error names the broken promise, and lists every write that led to it.
    fn run(seed: u64, sabotage: Option<Unconditional>) -> RunResult {
        let mut simulation = Self::new(seed, sabotage);
        let result = simulation.run_with_faults().and_then(|()| simulation.run_until_stable());
        result.map_err(|broken| {
            format!("seed {seed}, {:?}: {broken}\n{}", simulation.setup, simulation.store.write_log())
        })
    }

    fn run_with_faults(&mut self) -> RunResult {
        let steps = self.rng.usize(MAX_FAULTY_STEPS / 5..MAX_FAULTY_STEPS);
        for _ in 0..steps {
            self.now = self.now + Span::millis(self.rng.u64(..100));
            self.count_down_delays();
            self.take_random_step()?;
            self.check_promises()?;
        }
        Ok(())
    }

    /// Lets each delayed request go on whose delay has run out.
    fn count_down_delays(&mut self) {
        for delayed in &mut self.delayed {
            delayed.steps_left -= 1;
        }
        for delayed in self.delayed.extract_if(.., |delayed| delayed.steps_left == 0) {
            self.requests.push(delayed.request);
        }
    }

    /// Makes one thing happen. The width of each range is its chance in a thousand.
    fn take_random_step(&mut self) -> RunResult {
        let controller = self.rng.usize(..CONTROLLERS);
        let node = self.rng.usize(..NODES);
        match self.rng.usize(..1000) {
            0..130 => self.run_controller(controller),
            130..400 => {
                let faults = Some(&mut self.rng);
                self.machines[node].run_agent(&self.store, faults, &mut self.requests, node, self.now)?;
            }
            400..520 => self.machines[node].pass_time(&mut self.store, &mut self.rng)?,
            520..955 => self.advance_request_with_faults(),
            955..965 => self.controllers[controller].restart(&self.store),
            965..980 => self.machines[node].kill_agent(),
            980..988 => self.machines[node].stop_waiting(),
            988..997 => {
                let paused = self.rng.u8(..8) == 0;
                self.store.set_pause(paused);
            }
            997..999 => {
                let managed = self.rng.u8(..3) > 0;
                self.store.set_label(&self.machines[node].name, managed);
            }
            _ => self.jump_ahead(),
        }
        Ok(())
    }

    fn run_controller(&mut self, controller: usize) {
        let requests = self.controllers[controller].plan(&self.store, &mut self.rng, controller, self.now);
        self.requests.extend(requests);
    }

    /// Moves the clock far enough for deadlines to pass.
    fn jump_ahead(&mut self) {
        // A host that was asked to reboot goes down within the agent's six minutes, so time must not jump past that.
        if self.machines.iter().any(|machine| machine.host.rebooting) {
            return;
        }
        for machine in &mut self.machines {
            machine.jump_ahead(&self.store);
        }
        self.now = self.now + Span::minutes(self.rng.u64(..20));
    }

    /// Picks a request: mostly the newest, so that the rollout moves while some requests stay under way for very long.
    fn take_request(&mut self) -> Option<Request> {
        let newest = self.requests.len().checked_sub(1)?;
        let index = if self.rng.u8(..4) == 0 { self.rng.usize(..=newest) } else { newest };
        Some(self.requests.remove(index))
    }

    /// Lets one request land, be delayed, be lost, or land with its answer lost.
    fn advance_request_with_faults(&mut self) {
        let Some(request) = self.take_request() else { return };
        let is_lost = self.rng.u8(..25) == 0;
        let answer_lost = self.rng.u8(..15) == 0;

        // A race would hurt most at the writes that take a node out of service. So those writes are delayed most often,
        // and often just as the user pauses.
        let takes_node_out_of_service = request.takes_node_out_of_service();
        let delayed_one_in = if takes_node_out_of_service { 4 } else { 30 };
        if self.rng.u8(..delayed_one_in) == 0 {
            if takes_node_out_of_service && self.rng.bool() {
                self.store.set_pause(true);
            }
            let steps_left = self.rng.usize(1..600);
            self.delayed.push(DelayedRequest { steps_left, request });
        } else if is_lost {
            self.lose_request(request);
        } else {
            self.deliver_request(request, answer_lost);
        }
    }

    /// Reverts what the user did, and runs without faults until the rollout has ended.
    fn run_until_stable(&mut self) -> RunResult {
        self.store.resume_and_relabel();
        for delayed in self.delayed.drain(..) {
            self.requests.push(delayed.request);
        }

        for round in 0..MAX_ROUNDS_TO_FINISH {
            let version_before = self.store.version;
            let was_busy = self.is_any_machine_busy();
            self.run_round()?;

            let is_idle = self.store.version == version_before && !was_busy && !self.is_any_machine_busy();
            if is_idle && self.unfinished().is_none() {
                return Ok(());
            }
            // An idle cluster waits for a deadline, so the clock takes ever longer steps towards it.
            let elapsed = if is_idle { Span::seconds(1 + round as u64 / 10) } else { Span::millis(100) };
            self.now = self.now + elapsed;
        }
        Err(format!("never stuck: {:?}", self.unfinished()))
    }

    /// Lets one controller and every node act on the latest state, and lets all their requests land.
    fn run_round(&mut self) -> RunResult {
        self.controllers[0].catch_up(&self.store);
        self.run_controller(0);
        for (node, machine) in self.machines.iter_mut().enumerate() {
            machine.run_agent(&self.store, None, &mut self.requests, node, self.now)?;
            machine.pass_time(&mut self.store, &mut self.rng)?;
        }
        while let Some(request) = self.take_request() {
            let answer_lost = false;
            self.deliver_request(request, answer_lost);
            self.check_promises()?;
        }
        Ok(())
    }

    fn is_any_machine_busy(&self) -> bool {
        self.machines.iter().any(Machine::is_busy)
    }

    fn check_promises(&self) -> RunResult {
        promises::check(self.setup, &self.store, &self.machines)
    }

    fn unfinished(&self) -> Option<String> {
        promises::unfinished(self.setup, &self.store, &self.machines)
    }
}

#[test]
fn every_promise_holds_and_every_rollout_ends() {
    let configured_seeds = std::env::var("SIMULATION_SEEDS").ok().and_then(|count| count.parse().ok());
    for seed in 0..configured_seeds.unwrap_or(DEFAULT_SEEDS) {
        if let Err(broken) = Simulation::run(seed, None) {
            panic!("{broken}");
        }
    }
}

/// Asserts that some seed breaks `promise` with the sabotage, and that the same seed breaks nothing without it.
fn assert_sabotage_is_found(sabotage: Unconditional, promise: &str) {
    let breaks_promise =
        |seed: &u64| Simulation::run(*seed, Some(sabotage)).is_err_and(|broken| broken.contains(promise));
    let seed = (0..1000).find(breaks_promise);
    assert!(seed.is_some(), "never {promise:?}, so the simulation proves nothing of it");
    let seed = seed.unwrap_or_default();
    assert_eq!(Simulation::run(seed, None), Ok(()), "the sabotage is not what broke it");
    println!("an unconditional {sabotage:?} is found by seed {seed}");
}

#[test]
fn without_the_conditional_admission_the_limit_is_broken() {
    assert_sabotage_is_found(Unconditional::Admission, "nodes are out of service");
}

#[test]
fn without_the_conditional_commit_a_node_in_service_may_reboot() {
    assert_sabotage_is_found(Unconditional::Commit, "is in service, and may reboot");
}

#[test]
fn without_the_conditional_cordon_the_limit_is_broken() {
    assert_sabotage_is_found(Unconditional::Cordon, "nodes are out of service");
}
