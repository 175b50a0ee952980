//! The command line of `kubectl brs`: its words go in, and clap makes [`Arguments`] of them.
//!
//! The doc comments on the types below are the text of `--help`.

use std::path::PathBuf;

use clap::Parser;
use models::{
    time::Span,
    version::{self, Version},
};
use service::settings::name;

use crate::{cleanup, import, operate, output::Format, plan, report, steer};

/// See and steer the updates of Bottlerocket nodes.
#[derive(Parser)]
#[command(name = "kubectl-brs", bin_name = "kubectl brs", version)]
pub(crate) struct Arguments {
    /// The kubeconfig file to use
    #[arg(long, global = true)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The user or service account to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// A group to impersonate. Repeat the flag for each
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
    /// The operator's namespace. Without it, the operator is looked for
    #[arg(short, long, global = true, value_parser = name)]
    pub namespace: Option<String>,
    /// The output format
    #[arg(short, long, global = true)]
    pub output: Option<Format>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Progress, nodes in flight and what is blocked, for each policy
    Status {
        /// Keep showing it
        #[arg(short, long)]
        watch: bool,
    },
    /// Why a node is updating or not, and what would change that
    Why { node: String },
    /// The batches, the nodes left out, the next windows and the expected finish. Writes nothing
    Plan(plan::Options),
    /// The last updates, with the time that each step took
    History { node: Option<String> },
    /// Which node ran what from when, and who allowed it, also for nodes that are gone
    Report(report::Options),
    #[command(flatten)]
    Steer(steer::Command),
    #[command(flatten)]
    Operate(operate::Command),
    /// Wait until the nodes run a version. Exits with 3 on a timeout, and with 4 if the version is halted
    Wait {
        /// The version
        #[arg(long, value_parser = version::parse)]
        version: Version,
        /// Only the nodes of this policy
        #[arg(long)]
        policy: Option<String>,
        /// How long to wait
        #[arg(long, default_value = "30m")]
        timeout: Span,
    },
    /// Undo all that the operator has put on nodes, with or without its help. Exits with 1 or 3 if anything is left
    Cleanup(cleanup::Options),
    /// Check the installation and the cluster. Exits with 1 if anything is found
    Doctor,
    /// Check policy files, with no cluster. Exits with 1 if one has a mistake
    Validate {
        /// A file of YAML or JSON; - is standard input
        #[arg(short, long, required = true)]
        filename: Vec<PathBuf>,
    },
    /// Print the policy and the chart's values that take the place of another tool, with no cluster
    #[command(subcommand)]
    Import(import::Source),
    /// Print the completion script of kubectl-brs for a shell
    Completion { shell: clap_complete::Shell },
}
