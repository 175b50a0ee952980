//! What `make simulate` runs.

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
    if let Some(seed) = options.replay {
        print!("{}", fleet::story(seed));
        return ExitCode::from(u8::from(!fleet::search(seed..seed.saturating_add(1)).is_empty()));
    }
    let started = Instant::now();
    let failures = fleet::search(options.first..options.first.saturating_add(options.seeds));
    for failure in &failures {
        println!("seed {}: {}", failure.seed, failure.violation);
    }
    println!("{} of {} seeds failed, in {} s.", failures.len(), options.seeds, started.elapsed().as_secs());
    if failures.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("`make simulate SEED={}` tells the story of the first.", failures[0].seed);
    ExitCode::FAILURE
}
