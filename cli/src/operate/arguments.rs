//! The command line of `reboot` and `maintenance`, which clap makes a [`Command`] of.
//!
//! The doc comments on the types below are the text of `--help`.

use models::{text::one_line, time::Span};
use service::settings::name;

use crate::steer::Consent;

/// The `maxLength` of a NodeOperation's `spec.reason`.
const LONGEST_REASON: usize = 200;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Drain and reboot nodes under the limit, one of each policy first. They wait for their window and gates, unless --now
    Reboot(RebootOptions),
    /// Empty a node and keep it out of service under the limit, or return it
    #[command(subcommand)]
    Maintenance(Maintenance),
}

#[derive(clap::Subcommand)]
pub(crate) enum Maintenance {
    /// Drain a node and keep it out of service, whatever its window and gates. A pause, a hold or a freeze delays that
    Start(StartOptions),
    /// Return a node to service once it is healthy, or call its maintenance off
    End(EndOptions),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("nodes").required(true).args(["node", "selector", "policy"]))]
pub(crate) struct RebootOptions {
    /// The nodes
    #[arg(value_parser = node_name)]
    pub node: Vec<String>,
    /// Every node with these labels, such as pool=web
    #[arg(short = 'l', long, value_parser = selector)]
    pub selector: Option<String>,
    /// Every node of this policy
    #[arg(long, value_parser = name)]
    pub policy: Option<String>,
    /// Skip windows and gates. A pause, a hold and a freeze still count
    #[arg(long)]
    pub now: bool,
    /// Go ahead during a freeze too
    #[arg(long, requires = "now")]
    pub cross_freezes: bool,
    /// Why, for the status and the report
    #[arg(long, value_parser = reason)]
    pub reason: Option<String>,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(clap::Args)]
pub(crate) struct StartOptions {
    #[arg(value_parser = node_name)]
    pub node: String,
    /// Why, for the status and the report
    #[arg(long, value_parser = reason)]
    pub reason: Option<String>,
    /// Go ahead during a freeze too
    #[arg(long)]
    pub cross_freezes: bool,
    /// Wait until the node is empty. Exits with 3 on a timeout
    #[arg(long)]
    pub wait: bool,
    /// How long to wait
    #[arg(long, default_value = "30m", requires = "wait")]
    pub timeout: Span,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(clap::Args)]
pub(crate) struct EndOptions {
    #[arg(value_parser = node_name)]
    pub node: String,
    /// Wait until the node is back in service. Exits with 3 on a timeout
    #[arg(long)]
    pub wait: bool,
    /// How long to wait
    #[arg(long, default_value = "30m", requires = "wait")]
    pub timeout: Span,
    #[command(flatten)]
    pub consent: Consent,
}

/// Takes a name as `kubectl get nodes -o name` prints it too.
fn node_name(text: &str) -> Result<String, String> {
    name(text.trim_start_matches("node/")).map_err(|mistake| mistake.to_string())
}

/// An empty selector would select every node, and is most often a shell variable that was never set.
fn selector(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("name at least one label, such as pool=web") } else { Ok(text.into()) }
}

fn reason(text: &str) -> Result<String, String> {
    let length = text.chars().count();
    if length > LONGEST_REASON {
        return Err(format!("it has {length} characters, and may have {LONGEST_REASON}"));
    }
    Ok(one_line(text))
}
