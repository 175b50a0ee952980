//! The flag `--wait` of `maintenance`. A node's name goes in, and a last line of output comes once its NodeOperation has
//! reached the awaited state, or time has run out.

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use models::{
    operation::{NodeOperation, OperationPhase},
    text::one_line,
    time::Span,
};
use planner::cluster::Operation;
use serde_json::json;

use crate::{
    cluster::Cluster,
    output::{Output, Style, exit_code},
};

pub(super) async fn until_empty(cluster: &Cluster, node: &str, timeout: Span, output: &mut Output) -> Result<()> {
    let is_empty = |operation: Option<&Operation>| {
        let standing = operation.filter(|operation| !operation.deleting);
        let standing = standing.with_context(|| format!("somebody has deleted the request for {node}"))?;
        Ok(standing.status.phase == Some(OperationPhase::InMaintenance))
    };
    let done = format!("{node} is empty, and stays out of service until `kubectl brs maintenance end {node}`.");
    let timed_out = format!("{node} is not empty after {timeout}. The request stands.");
    conclude(follow(cluster, node, is_empty), timeout, [done, timed_out], output).await
}

pub(super) async fn until_back(
    cluster: &Cluster,
    node: &str,
    uid: &str,
    timeout: Span,
    output: &mut Output,
) -> Result<()> {
    let is_gone = |operation: Option<&Operation>| Ok(operation.is_none_or(|operation| operation.uid != uid));
    let done = format!("The maintenance of {node} is over.");
    let timed_out = format!("{node} is not back after {timeout}. `kubectl brs why {node}` says what it waits for.");
    conclude(follow(cluster, node, is_gone), timeout, [done, timed_out], output).await
}

async fn conclude(
    wait: impl Future<Output = Result<()>>,
    timeout: Span,
    [done, timed_out]: [String; 2],
    output: &mut Output,
) -> Result<()> {
    match tokio::time::timeout(timeout.duration(), wait).await {
        Ok(result) => {
            result?;
            output.line(Style::Plain, done);
            output.json["result"] = json!("Done");
        }
        Err(_elapsed) => {
            output.line(Style::Alarm, timed_out);
            output.json["result"] = json!("TimedOut");
            output.exit_code = exit_code::TIMED_OUT;
        }
    }
    Ok(())
}

/// Prints each new message of the node's operation on standard error, until `is_done` holds.
async fn follow(cluster: &Cluster, node: &str, is_done: impl Fn(Option<&Operation>) -> Result<bool>) -> Result<()> {
    let mut states = service::watch_one(cluster.all::<NodeOperation>(), node, "the NodeOperation").boxed_local();
    let mut last_message = None;
    while let Some(state) = states.next().await {
        let operation = state.map(Operation::from);
        if is_done(operation.as_ref())? {
            return Ok(());
        }
        let message = operation.and_then(|operation| operation.status.message);
        if let Some(new) = message.as_ref().filter(|_| message != last_message) {
            eprintln!("{}", one_line(new));
        }
        last_message = message;
    }
    bail!("the watch of the NodeOperation has ended")
}
