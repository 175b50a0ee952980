//! Seeded rollouts among trouble. The seed decides what happens and in what order; the timing is the machine's.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use crate::{NEW, Pace, Sandbox, Workload, scenario};

const LEASE: Duration = Duration::from_secs(2);

/// Kills processes, freezes the leader past its lease and restarts kube-apiserver, until the rollout is done.
pub fn chaos(seed: u64, nodes: usize) -> Result<()> {
    let pace = Pace {
        download: Duration::from_millis(600),
        pod_stop: Duration::from_millis(600),
        reboot: Duration::from_secs(1),
        ..Pace::BRISK
    };
    // An agent that is killed between noting a reboot and asking for it waits this long to be sure.
    let setup = scenario(nodes).limit(2).pace(pace).set("agent.rebootRetryInterval", "30s");
    setup.set("controller.leaseDuration", format!("{}s", LEASE.as_secs())).run(async |s| {
        s.patience.set(Duration::from_secs(600));
        s.deploy(Workload::deployment("web", 2 * nodes).budget("50%")).await?;
        s.deploy(Workload::daemon_set("logs")).await?;
        s.publish(NEW)?;

        let (mut rng, started) = (Rng::with_seed(seed), Instant::now());
        let (mut kills, mut freezes) = (0, 0);
        let (restart_at, mut restarted) = (rng.usize(1..nodes), false);
        while updated(s) < nodes {
            sleep(Duration::from_millis(rng.u64(100..700))).await;
            if !restarted && s.observer().cordons.len() >= restart_at {
                s.start_apiserver().await?;
                restarted = true;
            } else if rng.u8(..6) == 0 || freezes == 0 && !s.observer().cordons.is_empty() {
                let Ok(leader) = s.leader().await else { continue };
                leader.freeze(true);
                sleep(LEASE.mul_f64(1.25 + rng.f64() / 2.0)).await;
                leader.freeze(false);
                freezes += 1;
            } else {
                let mut victims = s.processes(["agent", "agent", "apiserver", "controller"][rng.usize(..4)]);
                // An agent that is at work has more to lose.
                victims.sort_by_key(|victim| s.view().status(victim.node())["reason"] != "Updating");
                kills += rng.choice(&victims[..victims.len().min(2)]).inspect(|victim| victim.kill()).iter().count();
            }
            s.until("no promise is broken", |_| true).await?;
            ensure!(started.elapsed() < s.patience.get(), "the rollout did not end");
        }
        s.all_run(NEW).await?;
        ensure!(s.reboots() == vec![1; nodes] && restarted, "reboots: {:?}", s.reboots());
        let (out, seconds) = (s.observer().most_out, started.elapsed().as_secs());
        println!("chaos, seed {seed}: {kills} kills, {freezes} freezes, 1 restart; at most {out} out, one reboot a node, {seconds} s");
        Ok(())
    })
}

/// A good release, while nodes come and go and workloads misbehave as they do on any day. It must not be halted.
pub fn ordinary_day(seed: u64, nodes: usize) -> Result<()> {
    let limit = nodes.div_ceil(10).max(2);
    let began = Instant::now();
    scenario(nodes).limit(limit).set("agent.updateCheckInterval", "5s").run(async |s| {
        s.patience.set(Duration::from_secs(900));
        // The health timeout must run out during the rollout, or a wrong verdict would never be reached. Healthy nodes
        // must beat it, so it grows on a machine that was slow to start the cluster.
        let timeout = began.elapsed().as_secs().max(20);
        let spec = format!("{{rollout: {{maxUnavailable: {limit}}}, failure: {{healthTimeout: {timeout}s}}}}");
        s.policy("all", &spec).await?;
        let shop = Workload::deployment("shop", 4);
        s.deploy(Workload::deployment("web", nodes).budget("50%")).await?;
        s.deploy(shop.clone()).await?;
        s.deploy(Workload::daemon_set("logs")).await?;
        s.deploy(Workload::deployment("slow", 2).starts_in(3000)).await?;
        for always_broken in [
            Workload::deployment("crasher", 3).that("flaps"),
            Workload::stateful_set("hanger", 1).that("hangs"),
            Workload::deployment("homeless", 2).with("nodeSelector", json!({"no": "where"})),
        ] {
            s.apply(&always_broken.manifest()).await?;
        }
        s.until("they are seen to crash", |view| {
            view.pods_of("crasher").filter(|pod| Sandbox::restart_count(pod) > 0).count() == 3
        })
        .await?;
        s.publish(NEW)?;

        let (mut rng, started, events) = (Rng::with_seed(seed), Instant::now(), Cell::new(0));
        let mut kinds = Vec::new();
        while updated(s) < nodes * 9 / 10 || events.get() < 6 {
            // Every kind of event happens once before any happens twice.
            if kinds.is_empty() {
                kinds.extend(0..6);
                rng.shuffle(&mut kinds);
            }
            let event = events.replace(events.get() + 1);
            match kinds.pop() {
                Some(0) => s.add_node(&format!("late-{event}")).await?,
                Some(1) => {
                    let names: Vec<_> = s.view().nodes.keys().cloned().collect();
                    s.remove_node(&names[rng.usize(..names.len())]).await?;
                }
                Some(2) => drop(
                    s.apply(
                        &Workload::job(&format!("job-{event}"), rng.u64(..2000))
                            .that(["fails", "succeeds"][rng.usize(..2)])
                            .manifest(),
                    )
                    .await?,
                ),
                Some(3) => drop(
                    s.kubectl(&format!(
                        "scale -n default deployment web --replicas={}",
                        rng.usize(nodes / 2..nodes * 3 / 2)
                    ))
                    .await?,
                ),
                Some(4) => {
                    drop(s.kubectl(&format!("scale -n default deployment slow --replicas={}", rng.usize(..4))).await?)
                }
                _ => drop(s.apply(&shop.clone().that(["crashes", "hangs"][rng.usize(..2)]).manifest()).await?),
            }
            sleep(Duration::from_millis(rng.u64(500..2500))).await;
            s.until("no promise is broken", |_| true).await?;
            ensure!(started.elapsed() < s.patience.get(), "the rollout did not end");
        }
        s.all_run(NEW).await?;
        println!(
            "ordinary day, seed {seed}: {nodes} nodes, {} events, no halt, {} s",
            events.get(),
            started.elapsed().as_secs()
        );
        Ok(())
    })
}

fn updated(s: &Sandbox) -> usize {
    let view = s.view();
    view.nodes.keys().filter(|node| view.says(node, "UpToDate", &format!("runs {NEW}"))).count()
}
