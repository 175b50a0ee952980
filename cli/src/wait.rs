//! `wait`.

use anyhow::{Result, ensure};
use models::{shadow::Reason, time::Span, version::Version};
use serde_json::json;

use crate::{
    cluster::{Cluster, Fleet},
    output::{Page, TIMED_OUT, Tone},
};

const HALTED: u8 = 4;

pub(crate) async fn run(cluster: &Cluster, version: &Version, policy: Option<&str>, timeout: Span) -> Result<Page> {
    let over = cluster.follow(|fleet| Ok(Some(verdict(fleet, version, policy)?).filter(|page| page.code != TIMED_OUT)));
    match tokio::time::timeout(timeout.duration(), over).await {
        Ok(page) => page,
        // Afresh, in case it was the watch that had stopped, and not the rollout.
        Err(_) => verdict(&cluster.fleet().await?, version, policy),
    }
}

/// The answer, if the wait were to end now.
fn verdict(fleet: &Fleet, version: &Version, policy: Option<&str>) -> Result<Page> {
    ensure!(
        policy.is_none_or(|name| fleet.policies.contains_key(name)),
        "there is no policy {}",
        policy.unwrap_or_default()
    );
    let nodes: Vec<_> =
        fleet.nodes().filter(|(_, node)| policy.is_none() || node.policy.as_deref() == policy).collect();
    // Neither a node that is still proving its health nor one of which nothing is known is done.
    let settled = |reason| !matches!(reason, Some(Reason::Updating | Reason::Unhealthy));
    let done =
        nodes.iter().filter(|(_, node)| node.current_version == version.to_string() && settled(node.reason)).count();
    let total = nodes.len() + fleet.shadows.len() - fleet.nodes().count();
    let count = format!("{done} of {total} nodes run {version}");
    let (code, result, message) = match fleet.ledger()?.ledger.halt(version) {
        Some(halt) => (HALTED, "Halted", format!("{count}; it is halted after a failure on {}", halt.message)),
        None if done == total && done > 0 => (0, "Done", count),
        None => (TIMED_OUT, "TimedOut", format!("timed out: {count}")),
    };
    let mut page =
        Page::new(json!({"result": result, "version": version, "nodes": total, "done": done, "message": message}));
    page.line(if code == 0 { Tone::Plain } else { Tone::Alarm }, message);
    page.code = code;
    Ok(page)
}
