//! What the Bottlerocket driver remembers between rounds, and the questions that several of its goals ask of that.

use models::{
    protocol::SavedSettings,
    shadow::{Order, Report},
    time::{Span, Time},
};

use super::{pin::Pin, tracker::CommandTracker};

/// How long an attempt may take to get its image, including waits for the host's lock.
pub(super) const DOWNLOAD_DEADLINE: Span = Span::minutes(25);

/// The pure half of the driver for Bottlerocket hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bottlerocket {
    /// What the driver knows of the host. `sequence` and `progress` stay at their defaults.
    pub(super) report: Report,
    pub(super) attempt: AttemptState,
    pub(super) commands: CommandTracker,
    pub(super) pin: Pin,
    /// When the next ordinary check for updates is due.
    pub(super) next_check: Time,
    /// When the next check that ignores Bottlerocket's waves is due.
    pub(super) next_check_past_waves: Time,
}

/// What the driver has established for the current attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct AttemptState {
    /// When this process took up the attempt.
    pub started_at: Time,
    /// A check made for this attempt has shown that the host chooses the ordered version.
    pub verified: bool,
    pub recall_check: RecallCheck,
    /// The agent has asked for the activation, or an earlier agent process may have.
    pub may_have_activated: bool,
}

/// The check after the commit, which makes sure that the release was not recalled during the drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum RecallCheck {
    /// No check has listed the version yet, and `misses` checks have not listed it.
    Pending {
        misses: u8,
    },
    Passed,
}

impl Default for RecallCheck {
    fn default() -> Self {
        Self::Pending { misses: 0 }
    }
}

impl Bottlerocket {
    /// Takes in the saved settings that a watch shows on the Node.
    pub fn see_saved(&mut self, saved: SavedSettings) {
        self.pin.see_saved(saved);
    }

    /// Whether the agent has seen the ordered version written to the spare partition.
    pub(super) fn has_downloaded(&self, order: &Order) -> bool {
        self.report.downloaded.as_ref() == Some(&order.version)
    }

    /// Whether the ordered version is downloaded, and a check for this attempt has shown it to be on offer.
    pub(super) fn has_verified_image(&self, order: &Order) -> bool {
        self.attempt.verified && self.has_downloaded(order)
    }

    pub(super) fn is_download_overdue(&self, now: Time) -> bool {
        self.attempt.started_at + DOWNLOAD_DEADLINE <= now
    }
}
