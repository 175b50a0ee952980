//! `wait`.

use anyhow::{Result, ensure};
use models::{shadow::Reason, time::Span, version::Version};
use serde_json::json;

use crate::{
    cluster::Cluster,
    output::{Page, Tone},
};

const TIMED_OUT: u8 = 3;
const HALTED: u8 = 4;

pub(crate) async fn run(cluster: &Cluster, version: &Version, policy: Option<&str>, timeout: Span) -> Result<Page> {
    let (deadline, wanted) = (service::now() + timeout, version.to_string());
    cluster
        .follow(|fleet| {
            ensure!(
                policy.is_none_or(|name| fleet.policies.contains_key(name)),
                "there is no policy {}",
                policy.unwrap_or_default()
            );
            let nodes: Vec<_> =
                fleet.nodes().filter(|(_, node)| policy.is_none() || node.policy.as_deref() == policy).collect();
            // A node that is still proving its health, or has failed to, is not done.
            let settled = |reason| !matches!(reason, Some(Reason::Updating | Reason::Unhealthy));
            let done = nodes.iter().filter(|(_, node)| node.current_version == wanted && settled(node.reason)).count();
            let count = format!("{done} of {} nodes run {version}", nodes.len());
            let (code, result, message) = match fleet.ledger()?.ledger.halt(version) {
                Some(halt) => (HALTED, "Halted", format!("{count}; it is halted after a failure on {}", halt.message)),
                None if done == nodes.len() && done > 0 => (0, "Done", count),
                None if deadline <= service::now() => (TIMED_OUT, "TimedOut", format!("{count} after {timeout}")),
                None => return Ok(None),
            };
            let mut page = Page::new(
                json!({"result": result, "version": version, "nodes": nodes.len(), "done": done, "message": message}),
            );
            page.line(if code == 0 { Tone::Plain } else { Tone::Alarm }, message);
            page.code = code;
            Ok(Some(page))
        })
        .await
}
