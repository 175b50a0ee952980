//! Finds the last release's charts, and compares a set of facts about that release with the same set about this tree.

use std::collections::BTreeSet;

use crate::prelude::Result;

/// The path of one of the released charts.
pub fn released_chart(name: &str) -> Result<String> {
    let path = brupop_integ::released()?.join("deploy/charts").join(name);
    Ok(path.to_string_lossy().into_owned())
}

/// Asserts that `current` has everything in `released`. An empty `released` fails too, as it would prove nothing.
#[track_caller]
pub fn assert_kept(what: &str, released: &BTreeSet<String>, current: &BTreeSet<String>) {
    assert!(!released.is_empty(), "the release has no {what}");
    let lost: Vec<&String> = released.difference(current).collect();
    assert!(lost.is_empty(), "these {what} are released, and are gone or changed: {lost:#?}");
}
