//! A seeded, deterministic simulation of the real decision functions: the planner, the agent and the drain.
//!
//! Between them stands a model of the API server. Any request may be lost, land late, or land with its answer lost;
//! every watch lags by any amount; any process may die after any step; two controllers act at once; and a user pauses
//! and relabels at any moment. The promises are checked after every step. Then the faults stop, and it must all end.

mod controller;
mod drain;
mod node;
mod request;
mod store;

use fastrand::Rng;
use models::{
    marks::Mark,
    time::{Span, Time},
};

use self::{controller::Controller, node::Machine, request::Request, store::Store};

const NODES: usize = 3;
const STORMY_STEPS: usize = 2500;
const CALM_ROUNDS: usize = 3000;

/// What makes one run differ from another, apart from the order of events.
#[derive(Clone, Copy, Debug)]
struct Setup {
    limit: usize,
    /// The policy wants a version that the hosts would not choose.
    pinned: bool,
    falls_back: bool,
    sabotage: Option<Unconditional>,
}

/// A write to make unconditional, which shows that the simulation can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Unconditional {
    Admission,
    Commit,
    Cordon,
}

struct Simulation {
    setup: Setup,
    rng: Rng,
    now: Time,
    store: Store,
    controllers: [Controller; 2],
    machines: Vec<Machine>,
    requests: Vec<Request>,
    /// Requests that are stuck on their way, each with the number of steps that it will be.
    delayed: Vec<(usize, Request)>,
}

type Verdict = Result<(), String>;

impl Simulation {
    fn run(seed: u64, sabotage: Option<Unconditional>) -> Verdict {
        let mut rng = Rng::with_seed(seed);
        let setup =
            Setup { limit: [1, 1, 2][rng.usize(..3)], pinned: rng.bool(), falls_back: rng.u8(..6) == 0, sabotage };
        let machines: Vec<_> = (0..NODES).map(|n| Machine::new(format!("node-{n}"), setup)).collect();
        let store = Store::new(setup, &machines);
        let now = "2026-01-01T00:00:00Z".parse().unwrap_or_default();
        let mut simulation = Self {
            setup,
            rng,
            now,
            store,
            controllers: Default::default(),
            machines,
            requests: Vec::new(),
            delayed: Vec::new(),
        };
        simulation
            .storm()
            .and_then(|()| simulation.calm())
            .map_err(|broken| format!("seed {seed}, {setup:?}: {broken}\n{}", simulation.store.story()))
    }

    fn storm(&mut self) -> Verdict {
        for _ in 0..self.rng.usize(STORMY_STEPS / 5..STORMY_STEPS) {
            self.now = self.now + Span::millis(self.rng.u64(..100));
            self.delayed.iter_mut().for_each(|(steps, _)| *steps -= 1);
            self.requests.extend(self.delayed.extract_if(.., |(steps, _)| *steps == 0).map(|(_, request)| request));
            let (controller, node) = (self.rng.usize(..2), self.rng.usize(..NODES));
            match self.rng.usize(..1000) {
                0..130 => self.controllers[controller].plan(
                    &self.store,
                    &mut self.rng,
                    &mut self.requests,
                    controller,
                    self.now,
                ),
                130..400 => self.machines[node].run_agent(
                    &self.store,
                    Some(&mut self.rng),
                    &mut self.requests,
                    node,
                    self.now,
                )?,
                400..520 => self.machines[node].pass_time(&mut self.store, &mut self.rng)?,
                520..955 => self.advance_a_request(true),
                955..965 => self.controllers[controller].restart(&self.store),
                965..980 => self.machines[node].kill_agent(),
                980..988 => self.machines[node].stop_waiting(),
                988..997 => self.store.set_pause(self.rng.u8(..8) == 0),
                997..999 => self.store.set_label(&self.machines[node].name, self.rng.u8(..3) > 0),
                // Long enough for deadlines to pass. A host that is going down does so within its six minutes.
                _ if self.machines.iter().all(|machine| !machine.host.rebooting) => {
                    self.now = self.now + Span::minutes(self.rng.u64(..20))
                }
                _ => {}
            }
            self.check()?;
        }
        Ok(())
    }

    fn calm(&mut self) -> Verdict {
        self.store.resume_and_relabel();
        self.requests.extend(self.delayed.drain(..).map(|(_, request)| request));
        for round in 0..CALM_ROUNDS {
            let (version, busy) = (self.store.version, self.machines.iter().any(Machine::is_busy));
            self.controllers[0].catch_up(&self.store);
            self.controllers[0].plan(&self.store, &mut self.rng, &mut self.requests, 0, self.now);
            for node in 0..NODES {
                self.machines[node].run_agent(&self.store, None, &mut self.requests, node, self.now)?;
                self.machines[node].pass_time(&mut self.store, &mut self.rng)?;
            }
            while !self.requests.is_empty() {
                self.advance_a_request(false);
                self.check()?;
            }
            let quiet = version == self.store.version && !busy && !self.machines.iter().any(Machine::is_busy);
            if quiet && self.loose_end().is_none() {
                return Ok(());
            }
            self.now = self.now + if quiet { Span::seconds(1 + round as u64 / 10) } else { Span::millis(100) };
        }
        Err(format!("never stuck: {:?}", self.loose_end()))
    }

    fn advance_a_request(&mut self, faulty: bool) {
        if self.requests.is_empty() {
            return;
        }
        // Mostly the newest, so that things move while some requests stay under way for very long.
        let newest = self.requests.len() - 1;
        let index = if self.rng.u8(..4) == 0 { self.rng.usize(..=newest) } else { newest };
        let (lost, answer_lost) = (faulty && self.rng.u8(..25) == 0, faulty && self.rng.u8(..15) == 0);
        let request = self.requests.remove(index);
        // The writes that take a node out of service are where a race would hurt, so they are held up most often,
        // and often just as the user pauses.
        if faulty && self.rng.u8(..if request.is_decisive() { 4 } else { 30 }) == 0 {
            if request.is_decisive() && self.rng.bool() {
                self.store.set_pause(true);
            }
            return self.delayed.push((self.rng.usize(1..600), request));
        }
        if lost { request.fail(self) } else { request.advance(self, answer_lost) }
    }

    /// The promises that hold at every moment.
    fn check(&self) -> Verdict {
        let is_cordoned = |machine: &Machine| self.store.marks(&machine.name).has(Mark::Cordon);
        let out = self.machines.iter().filter(|machine| is_cordoned(machine) || machine.host.rebooting).count();
        if out > self.setup.limit {
            return Err(format!("limit: {out} nodes are out of service"));
        }
        for machine in &self.machines {
            if (machine.host.is_activated() || machine.host.rebooting)
                && !(is_cordoned(machine) && machine.pod.is_none())
            {
                return Err(format!("drained first: {} is in service, and may reboot", machine.name));
            }
            if machine.host.boots > 1 {
                return Err(format!("crash-only: {} rebooted twice", machine.name));
            }
        }
        let boots: u32 = self.machines.iter().map(|machine| machine.host.boots).sum();
        if self.setup.falls_back && boots > 1 {
            Err("contained: a second node got the bad release".into())
        } else {
            Ok(())
        }
    }

    /// Why this is not the end.
    fn loose_end(&self) -> Option<String> {
        let ledger = &self.store.ledger.last().ledger;
        let halted = ledger.releases.values().any(|release| release.halt.is_some());
        if !ledger.slots.is_empty() || halted != self.setup.falls_back {
            return Some(format!("the ledger is {ledger:?}"));
        }
        self.machines.iter().find_map(|machine| {
            let (marks, host) = (self.store.marks(&machine.name), &machine.host);
            let clean = *marks == Default::default() && host.settings == Default::default() && !host.is_activated();
            let said = self.store.shadow(&machine.name).and_then(|shadow| shadow.status.as_ref()?.reason);
            let done = format!("{said:?}") == if halted { "Some(Halted)" } else { "Some(UpToDate)" };
            let version = if halted { "1.20.0" } else { "1.21.0" };
            (!clean || !done || host.version.to_string() != version).then(|| {
                format!("{} says {said:?}, with {:?}, {:?}, {marks:?}", machine.name, host.settings, host.version)
            })
        })
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SIMULATION_SEEDS").ok().and_then(|count| count.parse().ok()).unwrap_or(200)
}

#[test]
fn every_promise_holds_and_every_rollout_ends() {
    seeds().try_for_each(|seed| Simulation::run(seed, None)).unwrap_or_else(|broken| panic!("{broken}"));
}

fn first_violation(sabotage: Unconditional, promise: &str) {
    let breaks = |seed: &u64| Simulation::run(*seed, Some(sabotage)).is_err_and(|broken| broken.contains(promise));
    let seed = (0..1000).find(breaks);
    assert!(seed.is_some(), "never {promise:?}, so the simulation proves nothing of it");
    let seed = seed.unwrap_or_default();
    assert_eq!(Simulation::run(seed, None), Ok(()), "the sabotage is not what broke it");
    println!("an unconditional {sabotage:?} is found by seed {seed}");
}

#[test]
fn without_the_conditional_admission_the_limit_is_broken() {
    first_violation(Unconditional::Admission, "nodes are out of service");
}

#[test]
fn without_the_conditional_commit_a_node_in_service_may_reboot() {
    first_violation(Unconditional::Commit, "is in service, and may reboot");
}

#[test]
fn without_the_conditional_cordon_the_limit_is_broken() {
    first_violation(Unconditional::Cordon, "nodes are out of service");
}
