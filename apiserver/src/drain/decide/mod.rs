//! The drain's decision. A [`DrainState`] and the time go in, and one [`DrainAction`] comes out. There is no I/O.
//!
//! | Step | What happens | File |
//! |---|---|---|
//! | 1 | Wait for volumes that no pod on the node uses | `volumes.rs` |
//! | 2 | Try every eviction as a dry run | `cordon.rs`, `dry_run.rs` |
//! | 3 | Leave load balancers, if the policy says so | `cordon.rs` |
//! | 4 | Cordon, and let Jobs finish | `cordon.rs`, `jobs.rs` |
//! | 5 | Try only the blocked pods, which are the pods that would be refused | `blocked_pods.rs` |
//! | 6 | Evict the pods, one group after the other | `evictions.rs` |
//! | 7 | Wait for volumes to detach, and commit | `volumes.rs` |
//!
//! Steps 5 and 6 share `pdb_limit.rs`, which keeps a round within each PodDisruptionBudget, and `refusals.rs`, which
//! handles the pods that stay.

mod blocked_pods;
mod cordon;
mod dry_run;
mod evictions;
mod jobs;
mod pdb_limit;
mod refusals;
#[cfg(test)]
mod tests;
mod volumes;

use models::{
    marks::Mark,
    shadow::{Cause, Step},
    time::{Span, Time},
};

use super::{DrainAction, DrainState, message::Message};

/// For this long after the cordon, the scheduler may still bind a pod that it placed before it saw the cordon.
const SCHEDULER_LAG: Span = Span::millis(500);

/// Decides what the drain does next. The record on the Node says which step the drain has reached.
pub fn next_action(state: &DrainState, now: Time) -> DrainAction {
    let record = state.record();
    let Some(cordoned_at) = record.cordoned_at else {
        return cordon::check_and_cordon(state, now);
    };
    if !state.marks.has(Mark::Cordon) {
        return DrainAction::Fail(Message::Uncordoned.failure(Cause::Interrupted));
    }
    let Some(evicting_since) = record.evicting_since else {
        return jobs::wait_for_jobs(state, cordoned_at, now);
    };
    if !record.unblocked {
        return blocked_pods::try_blocked_pods(state, evicting_since, now);
    }
    let is_empty = state.running_pods().is_empty() && state.stopping_pods().is_empty();
    if !is_empty {
        return evictions::evict_in_groups(state, cordoned_at, evicting_since, now);
    }

    // An empty list of pods proves nothing if it was made while the scheduler could still bind one.
    let last_binding_at = cordoned_at + SCHEDULER_LAG;
    if state.listed_at < last_binding_at {
        let until = last_binding_at.min(now + SCHEDULER_LAG);
        let detail = Message::Draining.to_string();
        return DrainAction::Wait { step: Step::Draining, detail, until, awaited: Vec::new() };
    }
    volumes::wait_and_commit(state, now)
}
