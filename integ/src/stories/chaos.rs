//! A rollout during which the operator's processes and kube-apiserver fail. A seed goes in; a summary is printed if
//! every node was updated with one reboot and no promise was broken.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use tokio::time::sleep;

use super::progress::{ensure_on_track, updated_nodes};
use crate::{NEW, Pace, Process, Sandbox, Workload, scenario};

const LEASE_DURATION: Duration = Duration::from_secs(2);

/// Kills processes, suspends the leader past its lease and restarts kube-apiserver, until the rollout is done.
pub fn chaos(seed: u64, nodes: usize) -> Result<()> {
    let pace = Pace {
        download: Duration::from_millis(600),
        pod_stop: Duration::from_millis(600),
        reboot: Duration::from_secs(1),
        ..Pace::FAST
    };
    scenario(nodes)
        .limit(2)
        .pace(pace)
        // An agent that is killed between recording a reboot and asking for it waits this long before it asks again.
        .set("agent.rebootRetryInterval", "30s")
        .set("controller.leaseDuration", format!("{}s", LEASE_DURATION.as_secs()))
        .run(async |sandbox| roll_out(sandbox, seed, nodes).await)
}

async fn roll_out(sandbox: &Sandbox, seed: u64, nodes: usize) -> Result<()> {
    sandbox.wait_timeout.set(Duration::from_secs(600));
    sandbox.deploy(Workload::deployment("web", 2 * nodes).pdb("50%")).await?;
    sandbox.deploy(Workload::daemon_set("logs")).await?;
    sandbox.publish(NEW)?;

    let mut rng = Rng::with_seed(seed);
    let started = Instant::now();
    let cordons_before_restart = rng.usize(1..nodes);
    let mut has_restarted = false;
    let mut kills = 0;
    let mut suspensions = 0;
    while updated_nodes(sandbox) < nodes {
        sleep(Duration::from_millis(rng.u64(100..700))).await;
        let cordons = sandbox.observer().cordons.len();
        // Every run suspends the leader at least once while the rollout is under way.
        let needs_suspension = suspensions == 0 && cordons > 0;
        if !has_restarted && cordons >= cordons_before_restart {
            sandbox.start_kube_apiserver().await?;
            has_restarted = true;
        } else if rng.u8(..6) == 0 || needs_suspension {
            let Ok(leader) = sandbox.leader().await else { continue };
            leader.suspend();
            sleep(LEASE_DURATION.mul_f64(1.25 + rng.f64() / 2.0)).await;
            leader.resume();
            suspensions += 1;
        } else if let Some(process) = choose_process_to_kill(sandbox, &mut rng) {
            process.kill();
            kills += 1;
        }
        ensure_on_track(sandbox, started)?;
    }

    sandbox.wait_for_all_on(NEW).await?;
    let reboots = sandbox.reboots();
    ensure!(reboots == vec![1; nodes] && has_restarted, "reboots: {reboots:?}");
    let max_out = sandbox.observer().max_out_of_service;
    let seconds = started.elapsed().as_secs();
    println!(
        "chaos, seed {seed}: {kills} kills, {suspensions} freezes, 1 restart; \
         at most {max_out} out, one reboot a node, {seconds} s"
    );
    Ok(())
}

fn choose_process_to_kill(sandbox: &Sandbox, rng: &mut Rng) -> Option<Process> {
    let component = ["agent", "agent", "apiserver", "controller"][rng.usize(..4)];
    let mut candidates = sandbox.processes(component);
    // An agent whose node is updating has more to lose, so the processes on such nodes come first.
    candidates.sort_by_key(|process| sandbox.view().status(process.node())["reason"] != "Updating");
    candidates.truncate(2);
    rng.choice(candidates)
}
