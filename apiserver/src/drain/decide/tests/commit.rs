//! Step 7: an empty node waits for its volumes to detach, and commits.

use models::{
    shadow::{Cause, Step},
    time::Span,
};

use super::fixtures::*;
use crate::drain::{DrainAction, DrainState, next_action};

/// A node that was found empty ten seconds after its cordon.
fn empty() -> DrainState {
    let mut state = evicting(Vec::new());
    state.listed_at = at(10);
    state
}

#[test]
fn a_node_counts_as_empty_only_once_the_scheduler_has_seen_the_cordon() {
    let mut state = evicting(Vec::new());
    let half_a_second_later = START + Span::millis(500);
    assert_eq!(next_action(&state, START), wait(Step::Draining, "draining", half_a_second_later, &[]));

    state.listed_at = half_a_second_later;
    assert_eq!(next_action(&state, half_a_second_later), DrainAction::ListVolumes);
}

#[test]
fn an_empty_node_commits_once_no_unused_volume_is_attached() {
    let mut state = empty();
    assert_eq!(next_action(&state, at(10)), DrainAction::ListVolumes);

    state.unused_volumes = Some(Vec::new());
    assert_eq!(next_action(&state, at(10)), DrainAction::Commit);
}

#[test]
fn a_volume_detach_timeout_of_zero_commits_without_listing_volumes() {
    let mut state = empty();
    state.permit.rules.volume_detach_timeout = Span::ZERO;
    assert_eq!(next_action(&state, at(10)), DrainAction::Commit);
}

#[test]
fn the_volume_detach_timeout_runs_from_when_the_node_was_found_empty() {
    let mut state = empty();
    state.unused_volumes = Some(vec!["pv-1".into()]);
    assert_eq!(write_marks(&mut state, at(10)).emptied_at, Some(at(10)));
    assert_eq!(next_action(&state, at(10)), wait_for_volume(at(12)));
    assert_eq!(next_action(&state, at(129)), wait_for_volume(at(130)));
    assert_eq!(next_action(&state, at(130)), fail(Cause::DrainTimedOut, "volume pv-1 did not detach within 2m"));
}
