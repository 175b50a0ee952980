//! Runs the first seeds of the simulation in every run of the tests. `make simulate` runs many more.

use super::{search, story};

const SEEDS: u64 = 2000;

#[test]
fn every_promise_holds_in_a_whole_fleet() {
    let failed: Vec<u64> = search(0..SEEDS).iter().map(|failure| failure.seed).collect();
    if let Some(&first) = failed.first() {
        panic!("{}\nThe seeds {failed:?} fail. `make simulate SEED={first}` replays the first.", story(first));
    }
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    let stories: Vec<String> = (0..5).map(story).collect();
    let replayed: Vec<String> = (0..5).map(story).collect();
    assert_eq!(stories, replayed);
    assert!(stories.iter().any(|story| story.contains("boots 1.21.0")));
}
