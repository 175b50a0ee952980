//! The one program of the kind suite's test image. A subcommand picks its role: the simulated host, or a workload.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use brupop_integ::{flood, kind::simulator};
use clap::Parser;

/// A simulated Bottlerocket host for a kind node, and pods to run on it.
#[derive(Parser)]
enum Role {
    /// Start the version that is due. It runs on the node, before the kubelet
    Boot,
    /// Serve the host's API on /run/api.sock
    Host,
    /// A DaemonSet's pod, which crashes on a release that has that defect
    Daemon {
        /// The node that it runs on
        node: String,
    },
    /// A web server on port 8080
    Web {
        /// How many seconds it goes on serving after it is told to stop
        linger: u64,
    },
    /// Call a URL for ever, and print a line for each answer
    Client {
        /// The URL
        url: String,
    },
    /// Send an apiserver the worst that a caller with no token can, and print how it went
    Flood {
        /// The address and port of its pod
        address: SocketAddr,
    },
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        match Role::parse() {
            Role::Boot => simulator::boot(),
            Role::Host => simulator::host().await,
            Role::Daemon { node } => simulator::daemon(&node).await,
            Role::Web { linger } => simulator::web(Duration::from_secs(linger)).await,
            Role::Client { url } => simulator::client(&url).await,
            Role::Flood { address } => report_flood(address).await,
        }
    })
}

/// Prints the outcome of a flood, and then stays up, so that the pod does not restart and send another.
async fn report_flood(address: SocketAddr) -> Result<()> {
    match flood::send(address).await {
        Ok(()) => println!("ok\nended"),
        Err(error) => println!("{error:#}\nended"),
    }
    std::future::pending().await
}
