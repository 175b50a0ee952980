//! What the make targets `demo`, `sandbox`, `chaos`, `bench` and `integ` run.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::Result;
use brupop_integ::{NEW, OLD, Pace, Sandbox, Workload, bench, kind, program, scenario, stories, tool};
use clap::Parser;

const NODES: usize = 6;

/// A real Kubernetes control plane with the operator installed, and six simulated Bottlerocket nodes.
#[derive(PartialEq, Parser)]
enum Mode {
    /// Show one rollout, and clean up
    Demo,
    /// Keep running until Ctrl-C
    Up,
    /// Roll out while processes are killed and frozen, and kube-apiserver restarts
    Chaos {
        /// How many seeds, counting from 1
        seeds: u64,
    },
    /// Roll a good release out on 100 nodes in the middle of an ordinary day's mess
    OrdinaryDay {
        /// How many seeds, counting from 1
        seeds: u64,
    },
    /// Measure time, requests and memory
    Bench {
        /// The parts to run. Without any: all
        only: Vec<String>,
    },
    /// Test the image and the charts in a kind cluster. KIND_NODE_IMAGE may name the nodes' image
    Kind {
        /// The operator's image
        #[arg(long)]
        image: String,
        /// The stories to run. Without any: all
        only: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Mode::parse() {
        Mode::Chaos { seeds } => (1..=seeds).try_for_each(|seed| stories::chaos(seed, 5)),
        Mode::OrdinaryDay { seeds } => (1..=seeds).try_for_each(|seed| stories::ordinary_day(seed, 100)),
        Mode::Bench { only } => bench::run(&only),
        Mode::Kind { image, only } => kind::run(&image, &only),
        mode => show_cluster(mode),
    }
}

fn show_cluster(mode: Mode) -> Result<()> {
    println!("Starting etcd, Kubernetes and the operator, with {NODES} simulated nodes on Bottlerocket {OLD} ...");
    let interrupted = async { drop(service::terminated().await) };
    let sandbox = scenario(NODES).limit(2).pace(Pace::WATCHABLE);
    let finished = sandbox.run_until(interrupted, async |sandbox| {
        sandbox.deploy(Workload::deployment("web", 2 * NODES).budget("50%")).await?;
        sandbox.deploy(Workload::daemon_set("logs")).await?;
        if mode == Mode::Demo { demo(sandbox).await } else { keep_running(sandbox).await }
    })?;
    println!("{}", if finished { "Every promise held. Cleaned up." } else { "\nInterrupted. Cleaned up." });
    Ok(())
}

async fn demo(sandbox: &Sandbox) -> Result<()> {
    println!("Publishing {NEW}. A canary goes first, and then two nodes at a time.\n");
    sandbox.publish(NEW)?;
    sandbox.patience.set(Duration::from_secs(600));
    let mut status = sandbox.plugin()?;
    let mut status = status.args(["status", "--watch"]).spawn()?;
    let (started, fewest) = (Instant::now(), RefCell::new(usize::MAX));
    let showing = sandbox.until("the end", |view| {
        fewest.replace_with(|fewest| view.ready("web").min(*fewest));
        false
    });
    tokio::select! {
        biased;
        failed = showing => failed?,
        done = sandbox.all_run(NEW) => done?,
    }
    sandbox.until("the status says so", |view| view.policy("default")["reason"] == "UpToDate").await?;
    sandbox.brs(&format!("wait --version {NEW}")).await?;
    // The view draws what it has gathered within a tenth of a second, and its last picture is to stay.
    tokio::time::sleep(Duration::from_millis(300)).await;
    status.kill().await?;
    println!("\n{NODES} nodes went from {OLD} to {NEW} in {:.0} s.", started.elapsed().as_secs_f64());
    println!("  reboots for each node:       {:?}", sandbox.reboots());
    println!("  most nodes out of service:   {} (limit 2)", sandbox.observer().most_out);
    println!("  fewest web pods Ready:       {} of {} (budget 50%)", fewest.borrow(), 2 * NODES);
    println!(
        "  DaemonSet pods evicted:      {}",
        sandbox.evictions()?.iter().filter(|pod| pod.starts_with("logs-")).count()
    );
    Ok(())
}

async fn keep_running(sandbox: &Sandbox) -> Result<()> {
    sandbox.observer().limit = usize::MAX;
    sandbox.publish(NEW)?;
    println!("{NEW} is published, and the rollout begins. In another terminal:\n");
    println!("  export KUBECONFIG={}", sandbox.path("kubeconfig").display());
    println!(
        "  export PATH={}:{}:$PATH",
        tool("")?.canonicalize()?.display(),
        program("kubectl-brs")?.with_file_name("").display()
    );
    println!("  kubectl brs status --watch");
    println!("  kubectl get brs --watch");
    println!("  kubectl get bottlerocketshadows.v1.brupop.bottlerocket.aws\n");
    println!("The logs are in {}. Ctrl-C stops everything and cleans up.", sandbox.path("logs").display());
    std::future::pending().await
}
