//! What was written against the last release works with this one, and a cluster can go from either to the other.

mod interfaces;
mod models;
mod upgrade;

use std::collections::BTreeSet;

use crate::prelude::*;

/// The path of one of the released charts.
fn released_chart(name: &str) -> Result<String> {
    Ok(brupop_integ::released()?.join("deploy/charts").join(name).to_string_lossy().into_owned())
}

/// Fails if the release has nothing of this kind, or has something that is now missing.
#[track_caller]
fn assert_kept(what: &str, released: &BTreeSet<String>, current: &BTreeSet<String>) {
    assert!(!released.is_empty(), "the release has no {what}");
    let lost = Vec::from_iter(released.difference(current));
    assert!(lost.is_empty(), "these {what} are released, and are gone or changed: {lost:#?}");
}
