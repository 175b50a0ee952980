//! The program behind `make simulate`. It takes a range of seeds and prints those that break a promise, or takes one
//! seed and prints its story.

use std::{process::ExitCode, time::Instant};

use brupop_simulation::fleet;
use clap::Parser;

/// Runs the whole-fleet simulation.
#[derive(Parser)]
struct Options {
    /// How many seeds to run
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Tell the story of this one seed, shrunk if it fails
    #[arg(long)]
    replay: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    match options.replay {
        Some(seed) => replay(seed),
        None => search(options.first, options.seeds),
    }
}

fn replay(seed: u64) -> ExitCode {
    print!("{}", fleet::story(seed));
    let failures = fleet::search(seed..seed.saturating_add(1));
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn search(first_seed: u64, count: u64) -> ExitCode {
    let started = Instant::now();
    let failures = fleet::search(first_seed..first_seed.saturating_add(count));
    for failure in &failures {
        println!("seed {}: {}", failure.seed, failure.violation);
    }
    println!("{} of {count} seeds failed, in {} s.", failures.len(), started.elapsed().as_secs());

    let Some(first_failure) = failures.first() else { return ExitCode::SUCCESS };
    println!("`make simulate SEED={}` tells the story of the first.", first_failure.seed);
    ExitCode::FAILURE
}
