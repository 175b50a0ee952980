//! The command line of `pause`, `resume`, `retry`, `expedite`, `hold` and `unhold`, which clap makes a [`Command`] of.
//!
//! The doc comments on the types below are the text of `--help`.

use models::{
    time::Span,
    version::{self, Version},
};
use service::settings::name;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start nothing, and hand back the nodes that have not committed to a reboot
    Pause {
        #[command(flatten)]
        scope: Scope,
        /// Why, for the status of the nodes that wait
        #[arg(long, default_value = "")]
        reason: String,
    },
    /// Undo a pause
    Resume {
        #[command(flatten)]
        scope: Scope,
    },
    /// Lift a halt. The release begins again with a canary
    Retry {
        /// Needed only if several are halted
        #[arg(value_parser = version::parse)]
        version: Option<Version>,
    },
    /// Install a version now, skipping waves, age, windows and gates. Budgets, the limit and the canary still hold
    Expedite {
        /// The version, older or newer
        #[arg(value_parser = version::parse, required_unless_present = "cancel")]
        version: Option<Version>,
        /// Needed only if there are several
        #[arg(long, value_parser = name)]
        policy: Vec<String>,
        /// When it lapses
        #[arg(long = "for", default_value = "24h")]
        lasts: Span,
        /// Go ahead during a freeze too
        #[arg(long)]
        cross_freezes: bool,
        /// End it now
        #[arg(long, conflicts_with = "version")]
        cancel: bool,
    },
    /// Keep one node from being updated
    Hold {
        #[arg(value_parser = name)]
        node: String,
        /// Why, for its status
        #[arg(long, default_value = "")]
        reason: String,
    },
    /// Undo a hold
    Unhold {
        #[arg(value_parser = name)]
        node: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct Scope {
    /// Needed only if there are several
    #[arg(value_parser = name)]
    pub policy: Vec<String>,
    /// The whole fleet, policies that are made later included
    #[arg(long, conflicts_with = "policy")]
    pub all: bool,
}
