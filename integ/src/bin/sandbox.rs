//! The program behind the make targets `demo`, `sandbox`, `chaos`, `bench` and `integ`. A subcommand picks one, and
//! its progress and results are printed.

use std::{
    cell::Cell,
    num::NonZeroUsize,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use brupop_integ::{NEW, OLD, Pace, Sandbox, Workload, bench, kind, program, scenario, stories, tool};
use clap::Parser;

const NODES: usize = 6;
const WEB_REPLICAS: usize = 2 * NODES;

/// A real Kubernetes control plane with the operator installed, and six simulated Bottlerocket nodes.
#[derive(Parser)]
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
        /// Print the median of this many runs of each part
        #[arg(long, default_value = "1")]
        runs: NonZeroUsize,
        /// The parts to run. Without any: all
        only: Vec<String>,
    },
    /// Test the image and the charts in a kind cluster. KIND_NODE_IMAGE may name the nodes' image
    Kind {
        /// Where on loopback the image and the charts are published. scripts/rehearse-release sets the variable
        #[arg(long, env = "REGISTRY")]
        registry: String,
        /// The stories to run. Without any: all
        only: Vec<String>,
    },
}

fn main() -> ExitCode {
    let Err(error) = run(Mode::parse()) else { return ExitCode::SUCCESS };
    // The cause is printed last and with no backtrace, since CI may show only the end of its log.
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(mode: Mode) -> Result<()> {
    match mode {
        Mode::Demo => with_sandbox(demo),
        Mode::Up => with_sandbox(keep_running),
        Mode::Chaos { seeds } => {
            for seed in 1..=seeds {
                stories::chaos(seed, 5)?;
            }
            Ok(())
        }
        Mode::OrdinaryDay { seeds } => {
            for seed in 1..=seeds {
                stories::ordinary_day(seed, 100)?;
            }
            Ok(())
        }
        Mode::Bench { runs, only } => bench::run(&only, runs),
        Mode::Kind { registry, only } => kind::run(&registry, &only),
    }
}

/// Starts a sandbox with two workloads, and runs `story` in it until that ends or the user interrupts it.
fn with_sandbox(story: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Result<()> {
    println!("Starting etcd, Kubernetes and the operator, with {NODES} simulated nodes on Bottlerocket {OLD} ...");
    let interrupted = async {
        service::terminated().await.ok();
    };
    let setup = scenario(NODES).limit(2).pace(Pace::WATCHABLE);
    let finished = setup.run_until(interrupted, async move |sandbox| {
        sandbox.deploy(Workload::deployment("web", WEB_REPLICAS).pdb("50%")).await?;
        sandbox.deploy(Workload::daemon_set("logs")).await?;
        story(sandbox).await
    })?;
    if finished {
        println!("Every promise held. Cleaned up.");
    } else {
        println!("\nInterrupted. Cleaned up.");
    }
    Ok(())
}

async fn demo(sandbox: &Sandbox) -> Result<()> {
    println!("Publishing {NEW}. A canary goes first, and then two nodes at a time.\n");
    sandbox.publish(NEW)?;
    sandbox.wait_timeout.set(Duration::from_secs(600));
    let mut status_watch = sandbox.plugin()?.args(["status", "--watch"]).spawn()?;
    let started = Instant::now();

    let fewest_ready = wait_for_rollout(sandbox).await?;
    sandbox.until("the status says so", |view| view.policy_status("default")["reason"] == "UpToDate").await?;
    sandbox.brs(&format!("wait --version {NEW}")).await?;
    // The plugin redraws within a tenth of a second, and its last picture should stay on the screen.
    tokio::time::sleep(Duration::from_millis(300)).await;
    status_watch.kill().await?;

    println!("\n{NODES} nodes went from {OLD} to {NEW} in {:.0} s.", started.elapsed().as_secs_f64());
    println!("  reboots for each node:       {:?}", sandbox.reboots());
    println!("  most nodes out of service:   {} (limit 2)", sandbox.observer().max_out_of_service);
    println!("  fewest web pods Ready:       {fewest_ready} of {WEB_REPLICAS} (PDB 50%)");
    let daemon_set_evictions = sandbox.evictions()?.iter().filter(|pod| pod.starts_with("logs-")).count();
    println!("  DaemonSet pods evicted:      {daemon_set_evictions}");
    Ok(())
}

/// Waits until every node is updated. Returns the fewest web pods that were Ready at any moment.
async fn wait_for_rollout(sandbox: &Sandbox) -> Result<usize> {
    let fewest_ready = Cell::new(usize::MAX);
    // This condition never holds. It is there because it is called at every change in the cluster.
    let count_ready_pods = sandbox.until("the end", |view| {
        fewest_ready.set(fewest_ready.get().min(view.ready_pods("web")));
        false
    });
    tokio::select! {
        biased;
        result = count_ready_pods => result?,
        result = sandbox.wait_for_all_on(NEW) => result?,
    }
    Ok(fewest_ready.get())
}

async fn keep_running(sandbox: &Sandbox) -> Result<()> {
    // The user may cordon nodes or raise the limit, so the observer does not enforce it.
    sandbox.observer().limit = usize::MAX;
    sandbox.publish(NEW)?;
    let tools_folder = tool("")?.canonicalize()?;
    let plugin_folder = program("kubectl-brs")?.with_file_name("");

    println!("{NEW} is published, and the rollout begins. In another terminal:\n");
    println!("  export KUBECONFIG={}", sandbox.path("kubeconfig").display());
    println!("  export PATH={}:{}:$PATH", tools_folder.display(), plugin_folder.display());
    println!("  kubectl brs status --watch");
    println!("  kubectl get brs --watch");
    println!("  kubectl get bottlerocketshadows.v1.brupop.bottlerocket.aws\n");
    println!("The logs are in {}. Ctrl-C stops everything and cleans up.", sandbox.path("logs").display());
    std::future::pending().await
}
