//! The command line of the commands that steer updates, which clap makes a [`Command`] of.
//!
//! The doc comments on the types below are the text of `--help`.

use models::{
    time::Span,
    version::{self, Version},
};
use service::settings::name;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start nothing, and cancel the work on the nodes whose drain has not finished
    Pause {
        #[command(flatten)]
        scope: Scope,
        /// Why, for the status of the nodes that wait
        #[arg(long, default_value = "")]
        reason: String,
        /// End the pause by itself after this long, such as 2h
        #[arg(long = "for")]
        lasts: Option<Span>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Undo a pause
    Resume {
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        consent: Consent,
    },
    /// Let a version go to the nodes of a policy that has version.approval: Required
    Approve(ApproveOptions),
    /// Lift a halt. The release begins again with a canary. With --node, try a node again now, after a failure. With
    /// --policy, let its stopped reboots go on
    Retry {
        /// Needed only if several are halted
        #[arg(value_parser = version::parse)]
        version: Option<Version>,
        /// End this node's back-off, and lift no halt
        #[arg(long, value_parser = name, conflicts_with = "version")]
        node: Option<String>,
        /// Let this policy's requested reboots go on, with one node first, and lift no halt
        #[arg(long, value_parser = name, conflicts_with_all = ["version", "node"])]
        policy: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Install a version now, skipping waves, age, promotion, approval, windows and gates. PodDisruptionBudgets,
    /// the limit and the canary still hold
    Expedite(ExpediteOptions),
    /// Return nodes to the version that each ran before, and halt the one that they leave. This skips windows, freezes
    /// and gates. PodDisruptionBudgets and the limit still hold
    Rollback(RollbackOptions),
    /// Keep one node from being updated, rebooted or drained for maintenance
    Hold {
        #[arg(value_parser = name)]
        node: String,
        /// Why, for its status
        #[arg(long, default_value = "")]
        reason: String,
        /// End the hold by itself after this long, such as 2h
        #[arg(long = "for")]
        lasts: Option<Span>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Undo a hold
    Unhold {
        #[arg(value_parser = name)]
        node: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(crate) struct ApproveOptions {
    /// The version
    #[arg(value_parser = version::parse)]
    pub version: Version,
    /// Needed only if several policies require approval
    #[arg(long, value_parser = name)]
    pub policy: Vec<String>,
    /// Take the approval back. This cancels the updates that have not committed to a reboot
    #[arg(long)]
    pub revoke: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub(crate) struct ExpediteOptions {
    /// The version, older or newer
    #[arg(value_parser = version::parse, required_unless_present = "cancel")]
    pub version: Option<Version>,
    /// Needed only if there are several
    #[arg(long, value_parser = name)]
    pub policy: Vec<String>,
    /// When it lapses
    #[arg(long = "for", default_value = "24h")]
    pub lasts: Span,
    /// Go ahead during a freeze too
    #[arg(long)]
    pub cross_freezes: bool,
    /// End it now
    #[arg(long, conflicts_with = "version")]
    cancel: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub(crate) struct RollbackOptions {
    /// The nodes
    #[arg(value_parser = name, required_unless_present = "policy")]
    pub node: Vec<String>,
    /// Every node of this policy that runs the version of the policy's latest rollout
    #[arg(long, value_parser = name, conflicts_with = "node")]
    pub policy: Option<String>,
    /// The version that the policy's nodes are to leave, in place of that of its latest rollout
    #[arg(long, value_name = "VERSION", value_parser = version::parse, requires = "policy", conflicts_with = "node")]
    pub from: Option<Version>,
    #[command(flatten)]
    consent: Consent,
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

// The flags of every command that changes something.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Consent {
    /// Say what this would do, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask, even on a terminal
    #[arg(short, long)]
    pub yes: bool,
}

impl Command {
    pub(super) fn consent(&self) -> Consent {
        match self {
            Self::Pause { consent, .. }
            | Self::Resume { consent, .. }
            | Self::Retry { consent, .. }
            | Self::Hold { consent, .. }
            | Self::Unhold { consent, .. } => *consent,
            Self::Approve(options) => options.consent,
            Self::Expedite(options) => options.consent,
            Self::Rollback(options) => options.consent,
        }
    }
}
