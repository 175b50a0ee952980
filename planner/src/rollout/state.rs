//! The state of one rollout. The ledger, a version and a policy go in, and a [`RolloutState`] comes out.

use models::{ledger::Ledger, time::Time, version::Version};

/// How far one policy has come with one release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RolloutState {
    /// Only canaries may get the release. A rollout that has not begun is in this state too.
    Canary {
        /// How many canaries have been updated.
        updated: usize,
        /// When the last of them was.
        last_updated: Option<Time>,
    },
    /// The canaries have passed, and the other nodes may follow.
    Progressing,
    /// The release has failed too often, and no node of any policy gets it.
    Halted,
    /// Every node that the policy had at the start is done. A node that joins later still gets the release.
    Finished,
}

impl RolloutState {
    pub fn of(ledger: &Ledger, version: &Version, policy: &str) -> Self {
        let release = ledger.releases.get(version);
        if release.is_some_and(|release| release.halt.is_some()) {
            return Self::Halted;
        }
        let Some(rollout) = release.and_then(|release| release.rollouts.get(policy)) else {
            return Self::Canary { updated: 0, last_updated: None };
        };
        if !rollout.canary_passed {
            Self::Canary { updated: rollout.canaries.len(), last_updated: rollout.canaries.values().max().copied() }
        } else if rollout.finished.is_none() {
            Self::Progressing
        } else {
            Self::Finished
        }
    }

    pub fn is_past_canary(self) -> bool {
        matches!(self, Self::Progressing | Self::Finished)
    }
}
