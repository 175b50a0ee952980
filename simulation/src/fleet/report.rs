//! Runs seeds and reports on them. A range of seeds goes in, and those that fail come out. Or one seed goes in, and
//! the story of the shortest script that still fails in the same way comes out.

use std::{
    num::NonZero,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use models::time::Time;

use super::{
    cluster::Logging,
    event_loop::{NEVER_IDLE_ORACLE, simulate},
    script::Script,
};
use crate::oracle::Violation;

const TIME_FORMAT: &str = "%a %d %b %H:%M:%S";

/// A seed that breaks a promise.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The seed of the script.
    pub seed: u64,
    /// The first promise that the run breaks.
    pub violation: Violation,
}

/// Runs these seeds on every core, and returns those that fail, in order.
pub fn search(seeds: Range<u64>) -> Vec<Failure> {
    let next_seed = AtomicU64::new(seeds.start);
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut failures = Vec::new();
    thread::scope(|scope| {
        let mut workers = Vec::new();
        for _ in 0..cores {
            workers.push(scope.spawn(|| run_seeds(&next_seed, seeds.end)));
        }
        for worker in workers {
            match worker.join() {
                Ok(found) => failures.extend(found),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
    });
    failures.sort_by_key(|failure: &Failure| failure.seed);
    failures
}

/// Takes seeds from a counter that all workers share and runs them, until the counter reaches `end`.
fn run_seeds(next_seed: &AtomicU64, end: u64) -> Vec<Failure> {
    let mut failures = Vec::new();
    loop {
        let seed = next_seed.fetch_add(1, Relaxed);
        if seed >= end {
            return failures;
        }
        if let Some(violation) = first_violation(&Script::of(seed)) {
            failures.push(Failure { seed, violation });
        }
    }
}

/// Tells what happens under a seed. If the seed breaks a promise, this is the story of a shrunk script, up to that
/// moment.
pub fn story(seed: u64) -> String {
    let mut script = Script::of(seed);
    // Each run in which the operator never becomes idle takes seconds, and its story shows the loop without shrinking.
    if let Some(violation) = first_violation(&script)
        && violation.oracle != NEVER_IDLE_ORACLE
    {
        script = shrink(script, &violation);
    }

    let outcome = simulate(&script, Logging::On);
    let violation = outcome.violations.first();
    let end = violation.map_or(Time::MAX_UTC, |violation| violation.at);
    let mut lines = vec![format!("seed {seed}"), script.describe()];
    for line in &outcome.story {
        if line.at <= end {
            lines.push(format!("{}  {}", line.at.format(TIME_FORMAT), line.text));
        }
    }
    match violation {
        Some(violation) => lines.push(format!("{}  BROKEN {violation}", violation.at.format(TIME_FORMAT))),
        None => lines.push("Every promise held.".into()),
    }
    format!("{}\n", lines.join("\n"))
}

fn first_violation(script: &Script) -> Option<Violation> {
    simulate(script, Logging::Off).violations.into_iter().next()
}

/// Leaves out of a script whatever can go while its first violation stays like `violation`.
fn shrink(mut script: Script, violation: &Violation) -> Script {
    let wanted = fingerprint(violation);
    loop {
        let mut has_shrunk = false;
        let mut index = 0;
        while let Some(simpler) = script.simplifications().into_iter().nth(index) {
            let fails_alike = first_violation(&simpler).is_some_and(|found| fingerprint(&found) == wanted);
            if fails_alike {
                script = simpler;
                has_shrunk = true;
            } else {
                index += 1;
            }
        }
        if !has_shrunk {
            return script;
        }
    }
}

/// The first letters of a violation. Shrinking may change the names of nodes, versions and times, but those are digits
/// or come later in a message.
fn fingerprint(violation: &Violation) -> String {
    violation.to_string().chars().filter(|c| c.is_alphabetic()).take(50).collect()
}
