//! Stage 3: how far has each policy come with each release? The [`Snapshot`] and the [`Analysis`] go in. [`Rollouts`] come
//! out: a draft of the ledger with its halts, canaries and finished rollouts up to date, and the nodes that roll back.
//!
//! A node whose update ends is recorded in the ledger by the lifecycle stage. This stage sees that in the next pass.

mod halts;
mod progress;
mod promotion;
mod rollbacks;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use progress::restart_if_returning;
pub(crate) use promotion::finished_at;
pub(crate) use rollbacks::Rollbacks;
pub(crate) use state::RolloutState;

use crate::{
    analysis::Analysis,
    ledger_draft::LedgerDraft,
    snapshot::Snapshot,
    timed::{Timed, Timers},
};

pub(crate) struct Rollouts<'a> {
    /// The ledger, from which [`RolloutState::of`] reads the state of each rollout.
    pub draft: LedgerDraft,
    pub rollbacks: Rollbacks<'a>,
}

pub(crate) fn advance<'a>(
    snapshot: &'a Snapshot<'a>,
    analysis: &Analysis,
    mut draft: LedgerDraft,
) -> Timed<Rollouts<'a>> {
    let mut timers = Timers::new(snapshot.now);

    halts::update(snapshot, &mut draft);
    let rollbacks = timers.take(Rollbacks::find(snapshot, analysis, &draft));
    progress::advance_rollouts(snapshot, analysis, &rollbacks, &mut draft, &mut timers);
    promotion::record_launches(snapshot, &mut draft);
    progress::end_analyses(snapshot, analysis, &mut draft, &mut timers);

    timers.attach(Rollouts { draft, rollbacks })
}
