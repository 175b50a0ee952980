//! Steps that start an update in a cluster of two nodes, and stall node-1 at a chosen point of it.
//!
//! Each step leaves a hold on node-2, which makes node-1 go first.

use crate::prelude::*;

/// Stalls node-1 in the middle of its drain, until [`release_anchor`].
pub async fn stall_in_drain(s: &Sandbox) -> Result<()> {
    s.deploy(anchor("node-1")).await?;
    hold(s, "node-2").await?;
    s.publish(NEW)?;
    wait_until_anchor_is_evicted(s).await
}

/// Stalls node-1 after its commit and its reboot request, until the scenario clears the fault `shutdown_stalls`.
pub async fn stall_in_shutdown(s: &Sandbox) -> Result<()> {
    s.change_host("node-1", |host| host.faults.shutdown_stalls = true)?;
    hold(s, "node-2").await?;
    s.publish(NEW)?;
    s.until("node-1 is asked to reboot", |_| s.reboots() == [1, 0]).await
}
