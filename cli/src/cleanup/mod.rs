//! The command `cleanup`, which reverts everything that the operator has put on nodes. A running controller is asked to
//! decommission the operator. With no controller, or with `--force`, the plugin removes the marks itself. What still
//! needs a person comes out.

mod caveats;
mod direct;
mod operations;
mod pods;
mod preview;
mod remaining;

use anyhow::Result;
use models::{text::one_line, time::Span};
use serde_json::json;
use service::decommission;

use self::{direct::DirectCleanup, remaining::Remaining};
use crate::{
    cluster::Cluster,
    display::DRY_RUN,
    output::{Output, Style, exit_code},
    steer::Consent,
};

// The doc comments of the fields are their text in `--help`.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long to wait for a running controller
    #[arg(long, default_value = "15m")]
    timeout: Span,
    /// Do not wait for the controller, and also clear nodes that may yet reboot or whose host is still pinned
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

pub(crate) async fn run(cluster: &Cluster, options: Options) -> Result<Output> {
    let Options { timeout, force, consent } = options;
    let effects = preview::effects(cluster).await;
    if consent.dry_run {
        let effects = effects?;
        let mut output = Output::new(json!({"result": "DryRun", "left": {}, "effects": effects}));
        for line in &effects {
            output.line(Style::Plain, line);
        }
        output.line(Style::Plain, DRY_RUN);
        return Ok(output);
    }
    // A user who may not list Nodes can still have the controller clean up.
    for line in effects.unwrap_or_default() {
        eprintln!("{}", one_line(&line));
    }

    let is_requested = decommission::request(&cluster.client, &cluster.namespace).await?;
    let has_controller = is_requested && cluster.has_ready_controller().await?;
    let mut output = if has_controller && !force {
        wait_for_controller(cluster, timeout).await?
    } else {
        let remaining = DirectCleanup { cluster, force, has_controller }.run().await?;
        report(remaining, force)
    };
    if is_requested {
        output.line(Style::Plain, "The operator starts nothing until `kubectl brs resume --all`, or a new install.");
    }
    Ok(output)
}

async fn wait_for_controller(cluster: &Cluster, timeout: Span) -> Result<Output> {
    let finished = decommission::finished(&cluster.client, &cluster.namespace, |progress| {
        eprintln!("{}", one_line(progress));
    });
    match tokio::time::timeout(timeout.duration(), finished).await {
        Ok(Ok(())) => Ok(report(Remaining::default(), false)),
        Ok(Err(error)) => Err(error),
        Err(_elapsed) => {
            let mut output = Output::new(json!({"result": "TimedOut", "left": {}}));
            output.line(Style::Alarm, format!("Not done after {timeout}. For a node that is lost, there is --force."));
            output.exit_code = exit_code::TIMED_OUT;
            Ok(output)
        }
    }
}

fn report(remaining: Remaining, force: bool) -> Output {
    let advice_by_node = remaining.into_advice_by_node();
    if advice_by_node.is_empty() {
        let mut output = Output::new(json!({"result": "Done", "left": {}}));
        output.line(Style::Plain, "Nothing of the operator is left on any node.");
        return output;
    }

    let mut output = Output::new(json!({"result": "Incomplete", "left": advice_by_node}));
    for (node, advice) in &advice_by_node {
        output.line(Style::Alarm, format!("{node}: {advice}"));
    }
    if force {
        output.line(Style::Plain, "The rest is clean.");
    } else {
        output.line(Style::Plain, "The rest is clean. See to these, and then run this with --force.");
    }
    output.exit_code = exit_code::FAILURE;
    output
}
