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

/// Each of these seeds meets a combination of events that the first seeds do not.
#[test]
fn every_promise_holds_in_rare_cases() {
    let cases = [
        (2519, "a new kernel comes while an earlier request for a reboot still waits"),
        (3031, "a rollback takes more tries than the history holds"),
        (3541, "an outage strikes a rebooted node whose policy has a shorter timeout"),
        (4681, "an image is activated and deactivated by hand between two checks"),
        (5916, "a node comes back while another waits for room"),
        (6335, "the advice is to expedite, and the spec has a longer expedite"),
        (7497, "a brief expedite comes while a canary soaks"),
        (23846, "the version to roll back to is recalled"),
        (36935, "a stray restart after a reboot comes before an outage"),
    ];
    for (seed, case) in cases {
        assert!(search(seed..seed + 1).is_empty(), "{case}:\n{}", story(seed));
    }
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    let stories: Vec<String> = (0..5).map(story).collect();
    let replayed: Vec<String> = (0..5).map(story).collect();
    assert_eq!(stories, replayed);
    assert!(stories.iter().any(|story| story.contains("boots 1.21.0")));
}
