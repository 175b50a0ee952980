//! What a drain can do next. `decide/` returns a [`DrainAction`], and `run.rs` carries it out.

use std::collections::BTreeSet;

use models::{
    marks::Marks,
    shadow::{Failure, Step},
    time::Time,
};

use super::PodIndex;

/// The next thing that a drain does.
#[derive(Clone, Debug, PartialEq)]
pub enum DrainAction {
    /// Write these marks to the Node. This is how a drain cordons, leaves load balancers and records its progress.
    WriteMarks(Box<Marks>),
    /// Try these evictions as a dry run, and fill in `DrainState::dry_run_refusals`.
    DryRun(Vec<PodIndex>),
    /// Evict these pods, all at once, and note each as stopping or refused.
    Evict(Vec<PodIndex>),
    /// Fill in `DrainState::unused_volumes`.
    ListVolumes,
    /// Store these obstacles in the shadow's conditions `DrainedInVain-…`, and in `DrainState::known_obstacles`.
    RecordObstacles(BTreeSet<String>),
    /// End this round. The next one begins at `until`, or once the awaited pods have gone.
    Wait {
        /// The step that the shadow shows meanwhile.
        step: Step,
        /// What the drain waits for, worded for the user.
        detail: String,
        /// The latest time for the next round.
        until: Time,
        /// The pods whose end would let the drain go on.
        awaited: Vec<PodIndex>,
    },
    /// The node is empty: commit to the reboot.
    Commit,
    /// End the drain with this failure.
    Fail(Failure),
}
