//! The two loops that run beside every kind story. They poll the cluster and the hosts, and return only with an error,
//! such as a broken promise.

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::{
    cluster::docker,
    suite::{POLL_INTERVAL, Suite},
};
use crate::{host::Host, observer::checks};

/// Keeps the suite's view current, and fails if more than one node is out of service.
pub(super) async fn enforce_limit(suite: &Suite) -> Result<()> {
    loop {
        suite.refresh_view().await?;
        let cordoned = suite.workers.iter().filter(|node| suite.view().is_cordoned(node)).count();
        ensure!(cordoned <= 1, "limit: {cordoned} nodes are out of service");
        sleep(POLL_INTERVAL).await;
    }
}

/// Restarts the container of each host that asks for a reboot, and fails if a host asks before it is drained.
pub(super) async fn reboot_hosts(suite: &Suite) -> Result<()> {
    loop {
        for host in suite.hosts()? {
            if host.rebooting && !suite.shutdown_stalls.get() {
                reboot(suite, &host).await?;
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn reboot(suite: &Suite, host: &Host) -> Result<()> {
    let name = host.name.as_str();
    let node = suite.request("GET", &format!("/api/v1/nodes/{name}"), None).await?;
    let pod_list = suite.request("GET", &format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}"), None).await?;
    checks::ensure_drained(&node, &pod_list).with_context(|| format!("drained first: {name} rebooted"))?;

    docker(&["restart", name]).await?;
    while suite.host(name)?.boots == host.boots {
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
