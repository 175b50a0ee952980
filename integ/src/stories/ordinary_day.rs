//! A rollout of a good release in a cluster with everyday problems. A seed goes in; a summary is printed if every node
//! was updated and the release was never halted.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use super::progress::{ensure_on_track, updated_nodes};
use crate::{NEW, Sandbox, View, Workload, scenario};

/// Something that happens during the rollout, and is not the release's fault.
#[derive(Clone, Copy)]
enum Disturbance {
    AddNode,
    RemoveNode,
    RunJob,
    ScaleWeb,
    ScaleSlowStarter,
    DeployBrokenRevision,
}

const DISTURBANCES: [Disturbance; 6] = [
    Disturbance::AddNode,
    Disturbance::RemoveNode,
    Disturbance::RunJob,
    Disturbance::ScaleWeb,
    Disturbance::ScaleSlowStarter,
    Disturbance::DeployBrokenRevision,
];

/// Rolls out a good release while nodes come and go and workloads misbehave, as they do on any day. The release must
/// not be halted.
pub fn ordinary_day(seed: u64, nodes: usize) -> Result<()> {
    let limit = nodes.div_ceil(10).max(2);
    let began = Instant::now();
    let setup = scenario(nodes).limit(limit).set("agent.updateCheckInterval", "5s");
    setup.run(async |sandbox| {
        sandbox.wait_timeout.set(Duration::from_secs(900));
        // The health timeout must run out during the rollout, or an analysis could never fail by mistake. Healthy nodes
        // must beat the timeout, so it grows on a computer that was slow to start the cluster.
        let timeout = began.elapsed().as_secs().max(20);
        let spec = format!("{{rollout: {{maxUnavailable: {limit}}}, failure: {{healthTimeout: {timeout}s}}}}");
        sandbox.apply_policy("all", &spec).await?;
        deploy_workloads(sandbox, nodes).await?;
        roll_out(sandbox, seed, nodes).await
    })
}

/// The workload that gets a broken revision during the rollout.
fn shop() -> Workload {
    Workload::deployment("shop", 4)
}

async fn deploy_workloads(sandbox: &Sandbox, nodes: usize) -> Result<()> {
    sandbox.deploy(Workload::deployment("web", nodes).pdb("50%")).await?;
    sandbox.deploy(shop()).await?;
    sandbox.deploy(Workload::daemon_set("logs")).await?;
    sandbox.deploy(Workload::deployment("slow", 2).starts_in(3000)).await?;

    let always_broken = [
        Workload::deployment("crasher", 3).with_behavior("flaps"),
        Workload::stateful_set("hanger", 1).with_behavior("hangs"),
        Workload::deployment("homeless", 2).with_pod_spec("nodeSelector", json!({"no": "where"})),
    ];
    for workload in always_broken {
        sandbox.apply(&workload.manifest()).await?;
    }
    let all_crashed = |view: &View| view.pods_of("crasher").filter(|pod| Sandbox::restart_count(pod) > 0).count() == 3;
    sandbox.until("they are seen to crash", all_crashed).await
}

async fn roll_out(sandbox: &Sandbox, seed: u64, nodes: usize) -> Result<()> {
    sandbox.publish(NEW)?;
    let mut rng = Rng::with_seed(seed);
    let started = Instant::now();
    let mut count = 0;
    let mut upcoming = Vec::new();
    while updated_nodes(sandbox) < nodes * 9 / 10 || count < DISTURBANCES.len() {
        // Every kind of disturbance happens once before any happens twice.
        let Some(disturbance) = upcoming.pop() else {
            upcoming = DISTURBANCES.to_vec();
            rng.shuffle(&mut upcoming);
            continue;
        };
        disturb(sandbox, disturbance, count, nodes, &mut rng).await?;
        count += 1;
        sleep(Duration::from_millis(rng.u64(500..2500))).await;
        ensure_on_track(sandbox, started)?;
    }

    sandbox.wait_for_all_on(NEW).await?;
    let seconds = started.elapsed().as_secs();
    println!("ordinary day, seed {seed}: {nodes} nodes, {count} events, no halt, {seconds} s");
    Ok(())
}

/// Makes one disturbance happen. `serial` makes the name of a new object unique.
async fn disturb(
    sandbox: &Sandbox,
    disturbance: Disturbance,
    serial: usize,
    nodes: usize,
    rng: &mut Rng,
) -> Result<()> {
    match disturbance {
        Disturbance::AddNode => sandbox.add_node(&format!("late-{serial}")).await?,
        Disturbance::RemoveNode => {
            let names: Vec<String> = sandbox.view().nodes.keys().cloned().collect();
            let name = &names[rng.usize(..names.len())];
            sandbox.remove_node(name).await?;
        }
        Disturbance::RunJob => {
            let millis = rng.u64(..2000);
            let outcome = ["fails", "succeeds"][rng.usize(..2)];
            let job = Workload::job(&format!("job-{serial}"), millis).with_behavior(outcome);
            sandbox.apply(&job.manifest()).await?;
        }
        Disturbance::ScaleWeb => {
            let replicas = rng.usize(nodes / 2..nodes * 3 / 2);
            sandbox.kubectl(&format!("scale -n default deployment web --replicas={replicas}")).await?;
        }
        Disturbance::ScaleSlowStarter => {
            let replicas = rng.usize(..4);
            sandbox.kubectl(&format!("scale -n default deployment slow --replicas={replicas}")).await?;
        }
        Disturbance::DeployBrokenRevision => {
            let behavior = ["crashes", "hangs"][rng.usize(..2)];
            sandbox.apply(&shop().with_behavior(behavior).manifest()).await?;
        }
    }
    Ok(())
}
