//! Runs many seeds, and turns one that fails into the shortest script that still does, with its story.

use std::{
    fmt::Write,
    num::NonZero,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use models::time::{Span, Time};
use serde_json::Value;

use super::Script;
use crate::oracle::Violation;

/// A seed that breaks a promise.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The seed.
    pub seed: u64,
    /// The first promise that it breaks.
    pub violation: Violation,
}

/// Runs these seeds on every core, and returns those that fail, in order.
pub fn search(seeds: Range<u64>) -> Vec<Failure> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let own = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < seeds.end);
        let failure =
            |seed| Some(Failure { seed, violation: Script::of(seed).run(false).violations.into_iter().next()? });
        Vec::from_iter(own.filter_map(failure))
    };
    let mut failures = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        let results =
            workers.into_iter().map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Vec::from_iter(results.flatten())
    });
    failures.sort_by_key(|failure| failure.seed);
    failures
}

/// Tells what happens under a seed. If it breaks a promise, this is the story of a shrunk script, up to that moment.
pub fn story(seed: u64) -> String {
    let mut script = Script::of(seed);
    // Each run of a script that never comes to rest takes seconds, and its story shows the loop without shrinking.
    if let Some(violation) = script.run(false).violations.first().filter(|first| first.oracle != "at rest") {
        script = shrink(script, violation);
    }
    let outcome = script.run(true);
    let violation = outcome.violations.first();
    let mut text = format!("seed {seed}\n{}", script.describe());
    let end = violation.map_or(Time::MAX_UTC, |violation| violation.at);
    for (at, line) in outcome.story.iter().filter(|(at, _)| *at <= end) {
        let _ = writeln!(text, "{}  {line}", at.format("%a %d %b %H:%M:%S"));
    }
    let _ = match violation {
        Some(violation) => writeln!(text, "{}  BROKEN {violation}", violation.at.format("%a %d %b %H:%M:%S")),
        None => writeln!(text, "Every promise held."),
    };
    text
}

/// Leaves out whatever can go while the first violation is still like `violation`.
fn shrink(mut script: Script, violation: &Violation) -> Script {
    // The names of nodes, versions and times may change, and come later in a message or are digits.
    let gist =
        |violation: &Violation| String::from_iter(violation.to_string().chars().filter(|c| c.is_alphabetic()).take(50));
    let fails =
        |script: &Script| script.run(false).violations.first().is_some_and(|first| gist(first) == gist(violation));
    let mut index = 0;
    let mut shrank = false;
    loop {
        match script.simpler().into_iter().nth(index) {
            Some(simpler) if fails(&simpler) => {
                script = simpler;
                shrank = true;
            }
            Some(_) => index += 1,
            None if shrank => (index, shrank) = (0, false),
            None => return script,
        }
    }
}

impl Script {
    /// Every script that lacks one thing of this one.
    fn simpler(&self) -> Vec<Self> {
        let mut simpler = Vec::new();
        let mut add = |edit: &dyn Fn(&mut Self)| {
            let mut script = self.clone();
            edit(&mut script);
            simpler.push(script);
        };
        for index in (0..self.steps.len()).rev() {
            add(&|script| _ = script.steps.remove(index));
        }
        for index in (0..self.nodes.len()).rev().filter(|_| self.nodes.len() > 1) {
            add(&|script| _ = script.nodes.remove(index));
        }
        // DNS stays for as long as anything needs it.
        let needs_dns = self.workloads.iter().any(|workload| workload.needs_dns);
        for index in usize::from(needs_dns)..self.workloads.len() {
            add(&|script| _ = script.workloads.remove(index));
        }
        for (index, (_, spec)) in self.policies.iter().enumerate() {
            add(&|script| _ = script.policies.remove(index));
            for smaller in without_one_field(spec) {
                add(&|script| script.policies[index].1 = smaller.clone());
            }
        }
        for smaller in without_one_field(&self.values) {
            add(&|script| script.values = smaller.clone());
        }
        if self.flaky {
            add(&|script| script.flaky = false);
        }
        for index in (0..self.steps.len()).filter(|index| self.steps[*index].delay > Span::ZERO) {
            add(&|script| script.steps[index].delay = Span::ZERO);
        }
        simpler
    }

    fn describe(&self) -> String {
        let mut text = format!("chart values: {}\n", self.values);
        for (name, spec) in &self.policies {
            let _ = writeln!(text, "policy {name}: {spec}");
        }
        for (number, node) in (1..).zip(&self.nodes) {
            let _ = writeln!(text, "node-{number}: {node}");
        }
        for workload in &self.workloads {
            let _ = writeln!(text, "{workload}");
        }
        if self.flaky {
            text.push_str("some of the controller's writes are lost, and it sometimes dies after one\n");
        }
        text
    }
}

/// Every copy of a JSON object that lacks one of its sections, or one field of a section.
fn without_one_field(object: &Value) -> Vec<Value> {
    let mut copies = Vec::new();
    for (key, section) in object.as_object().into_iter().flatten() {
        let mut copy = object.clone();
        copy.as_object_mut().map(|fields| fields.remove(key));
        copies.push(copy);
        // An `expedite` needs all of its fields.
        for field in section.as_object().into_iter().flat_map(|fields| fields.keys()).filter(|_| key != "expedite") {
            let mut copy = object.clone();
            copy[key].as_object_mut().map(|fields| fields.remove(field));
            copies.push(copy);
        }
    }
    copies
}
