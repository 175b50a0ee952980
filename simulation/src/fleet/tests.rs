//! The seeds that every run of the tests takes.

use super::{search, story};

const SEEDS: u64 = 2000;

#[test]
fn every_promise_holds_in_a_whole_fleet() {
    let failures = search(0..SEEDS);
    if let Some(first) = failures.first() {
        let seeds = Vec::from_iter(failures.iter().map(|failure| failure.seed));
        panic!(
            "{}\nThe seeds {seeds:?} fail. `make simulate SEED={}` replays the first.",
            story(first.seed),
            first.seed
        );
    }
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    let stories = Vec::from_iter((0..5).map(story));
    assert_eq!(stories, Vec::from_iter((0..5).map(story)));
    assert!(stories.iter().any(|story| story.contains("boots 1.21.0")));
}
