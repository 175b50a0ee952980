//! Tells a seeded story how far its rollout has come, and whether it may go on.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{NEW, Sandbox};

pub(super) fn updated_nodes(sandbox: &Sandbox) -> usize {
    let view = sandbox.view();
    let message = format!("runs {NEW}");
    view.nodes.keys().filter(|node| view.has_reason(node, "UpToDate", &message)).count()
}

/// Fails if a promise has been broken, or if the rollout that began at `started` has taken too long.
pub(super) fn ensure_on_track(sandbox: &Sandbox, started: Instant) -> Result<()> {
    sandbox.ensure_no_violations()?;
    ensure!(started.elapsed() < sandbox.wait_timeout.get(), "the rollout did not end");
    Ok(())
}
