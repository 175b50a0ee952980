//! Scenarios for the analysis of a release, with the real scheduler and workload controllers: a bad release stays
//! halted, and a good one is not blamed for what it did not do.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use crate::{containment::break_the_canary, gates::hook, prelude::*};

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

/// Deploys `web` on node-3, and holds that node. Further replicas can go only to nodes that the scenario labels
/// `web=yes`.
async fn web_on_an_old_node(s: &Sandbox, web: Workload) -> Result<()> {
    s.apply_policy("all", "{}").await?;
    s.kubectl("label node node-3 web=yes").await?;
    s.deploy(web.with_pod_spec("nodeSelector", json!({"web": "yes"}))).await?;
    s.kubectl("label node node-3 web-").await?;
    hold(s, "node-3").await
}

async fn scale_web(s: &Sandbox, replicas: usize) -> Result<()> {
    s.kubectl(&format!("scale -n default deployment web --replicas={replicas}")).await?;
    Ok(())
}

/// The restart count of each pod of `web` on a node, by the pod's name.
fn web_pods_on(view: &View, node: &str) -> BTreeMap<String, u64> {
    let mut pods = BTreeMap::new();
    for (name, pod) in &view.pods {
        if pod["metadata"]["labels"]["app"] == "web" && pod["spec"]["nodeName"] == node {
            pods.insert(name.clone(), Sandbox::restart_count(pod));
        }
    }
    pods
}

fn web_crashes_on(view: &View, node: &str) -> bool {
    web_pods_on(view, node).values().any(|restarts| *restarts >= 2)
}

#[test]
fn the_time_that_a_replica_was_unschedulable_is_not_held_against_the_node_it_lands_on() -> Result<()> {
    scenario(3).run(async |s| {
        web_on_an_old_node(s, Workload::deployment("web", 2).starts_in(2000)).await?;
        scale_web(s, 3).await?;
        s.until("a replica is unschedulable", |view| {
            view.pods_of("web").any(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable")
        })
        .await?;
        let unschedulable_since = Instant::now();
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-1"], NEW).await?;

        // The replica's start must beat the timeout, so the timeout is at least as long as the node's update took.
        let timeout = unschedulable_since.elapsed().as_secs().max(15);
        s.apply_policy("all", &format!("{{failure: {{healthTimeout: {timeout}s}}}}")).await?;
        s.poll("the replica has been unschedulable for longer than the timeout", async || {
            Ok(unschedulable_since.elapsed().as_secs() > timeout)
        })
        .await?;
        s.kubectl("label node node-1 web=yes").await?;
        s.until("the replica has started", |view| view.ready_pods("web") == 3).await?;
        next_pass(s).await?;
        assert_eq!(s.view().ledger()["releases"][NEW]["failures"], Value::Null);
        Ok(())
    })
}

#[test]
fn contained_a_release_that_takes_the_gpus_away_is_halted_at_the_canary() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        for node in NODES {
            s.add_gpus(node, 2).await?;
        }
        break_the_canary(s, Defect::NoGpu, "the Node offers 0 of nvidia.com/gpu, and offered 2 before").await
    })
}

#[test]
fn contained_a_release_that_takes_a_csi_driver_away_is_halted_at_the_canary() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        for node in NODES {
            s.add_csi_driver(node, "ebs.csi.aws.com").await?;
        }
        break_the_canary(s, Defect::NoCsiDriver, "CSI driver ebs.csi.aws.com is not registered").await
    })
}

/// Whether the static pod `etcd` serves on a node. After a boot, its mirror pod still says Ready from before, so the
/// restart count must have caught up with the boots too.
fn etcd_is_up(s: &Sandbox, view: &View, node: &str) -> bool {
    let Some(pod) = view.pods.get(&format!("etcd-{node}")) else { return false };
    let restarts = Sandbox::restart_count(pod);
    let has_started = s.host(node, |host| !host.rebooting && u64::from(host.boots) == restarts).unwrap_or(false);
    has_started && pod["status"]["containerStatuses"][0]["ready"] == true
}

#[test]
fn of_three_static_pods_that_are_slow_to_start_at_most_one_is_down() -> Result<()> {
    scenario(3).run(async |s| {
        s.deploy_static(Workload::pod("etcd").starts_in(3000)).await?;
        s.kubectl("annotate -n default pod etcd-node-1 sandbox/hangs=").await?;
        hold(s, "node-2 node-3").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Updating", "static pod default/etcd-node-1 is not Ready").await?;
        unhold(s).await?;
        s.kubectl("annotate -n default pod etcd-node-1 sandbox/hangs-").await?;

        let most_down = Cell::new(0);
        s.until("all are back", |view| {
            let down = NODES.iter().filter(|node| !etcd_is_up(s, view, node)).count();
            most_down.set(down.max(most_down.get()));
            down == 0 && s.reboots() == [1, 1, 1]
        })
        .await?;
        assert_eq!(most_down.get(), 1);
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn never_stuck_a_lone_node_whose_daemon_needs_an_evicted_pod_is_uncordoned_and_finishes() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(Workload::deployment("dns", 1)).await?;
        s.deploy(Workload::daemon_set("mesh").needs("dns")).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Updating", "DaemonSet pod default/mesh-").await?;
        s.wait_for_all_on(NEW).await?;
        s.until("both are Ready", |view| view.ready_pods("dns") == 1 && view.ready_pods("mesh") == 1).await?;
        assert_eq!(s.view().status("node-1")["history"][0]["failure"], Value::Null);
        Ok(())
    })
}

/// Makes a quota that allows no Job, and waits until it is in force.
async fn forbid_jobs(s: &Sandbox) -> Result<()> {
    s.kubectl("create quota no-jobs --hard=count/jobs.batch=0").await?;
    // Kubernetes enforces a quota by its status, and the sandbox runs no controller that would write that status.
    let no_jobs = json!({"count/jobs.batch": "0"});
    let path = format!("/api/v1/namespaces/{NAMESPACE}/resourcequotas/no-jobs/status");
    s.request("PATCH", &path, Some(json!({"status": {"hard": no_jobs, "used": no_jobs}}))).await?;
    s.poll("the quota is in force", async || {
        let answer = s.kubectl("create job probe --image=simulated --dry-run=server").await;
        Ok(answer.is_err_and(|error| error.to_string().contains("exceeded quota")))
    })
    .await
}

#[test]
fn a_hook_that_a_quota_refuses_is_tried_again_and_blames_no_release() -> Result<()> {
    scenario(1).run(async |s| {
        let with_default_timeout = "{hooks: {afterReboot: [smoke]}}";
        hook(s, "smoke", "succeeds").await?;
        forbid_jobs(s).await?;
        s.apply_policy("all", with_default_timeout).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Updating", "cannot create Job").await?;
        s.apply_policy("all", "{hooks: {afterReboot: [smoke]}, failure: {healthTimeout: 1s}}").await?;
        s.wait_for_reason("node-1", "Unhealthy", "cannot create Job").await?;

        s.apply_policy("all", with_default_timeout).await?;
        assert_eq!(s.view().ledger()["releases"][NEW]["failures"], Value::Null);
        s.kubectl("delete quota no-jobs").await?;
        s.until("the hook has run", |view| view.pods_of("smoke").any(|pod| pod["status"]["phase"] == "Succeeded"))
            .await?;
        s.wait_for_all_on(NEW).await
    })
}

fn has_steering_taint(view: &View, node: &str) -> bool {
    let mut taints = view.node(node)["spec"]["taints"].as_array().into_iter().flatten();
    taints.any(|taint| taint["key"] == "brupop.bottlerocket.aws/update-pending")
}

fn history_has_workload_failure(view: &View, node: &str) -> bool {
    let mut history = view.status(node)["history"].as_array().into_iter().flatten();
    history.any(|past| past["to"] == NEW && past["failure"]["cause"] == "WorkloadsFailed")
}

#[test]
fn a_rollback_keeps_pods_off_the_other_failed_node_and_the_history_tells_why() -> Result<()> {
    scenario(3).run(async |s| {
        let failed = ["node-1", "node-2"];
        web_on_an_old_node(s, Workload::deployment("web", 2)).await?;
        let published = Instant::now();
        s.publish_bad(NEW, Defect::AppsCrash)?;
        s.wait_for_version(&failed, NEW).await?;
        s.kubectl("label node node-1 node-2 web=yes").await?;
        scale_web(s, 6).await?;
        s.until("replicas crash on both", |view| failed.iter().all(|node| web_crashes_on(view, node))).await?;

        // Only a failure that began within the timeout is rolled back, so the timeout spans all that has happened.
        let timeout = published.elapsed().as_secs() + 1;
        s.apply_policy("all", &format!("{{failure: {{healthTimeout: {timeout}s}}}}")).await?;
        s.until("both have failed", |view| {
            let ledger = view.ledger();
            failed.iter().all(|node| ledger["releases"][NEW]["failures"][node].is_object())
        })
        .await?;
        s.kubectl("label node node-3 web=yes").await?;

        let runs_new = |node: &str| s.host(node, |host| host.version.to_string() == NEW).unwrap_or(false);
        // While the nodes roll back, the test notes every replica that runs on the bad version.
        let pods_on_bad_version = RefCell::new(BTreeSet::<String>::new());
        let saw_taint = Cell::new(false);
        let both_are_back = |view: &View| {
            for node in failed.into_iter().filter(|node| runs_new(node)) {
                pods_on_bad_version.borrow_mut().extend(web_pods_on(view, node).into_keys());
                if has_steering_taint(view, node) {
                    saw_taint.set(true);
                }
            }
            !failed.into_iter().any(runs_new)
        };
        tokio::try_join!(
            s.until("both are rolled back", both_are_back),
            s.apply_policy("all", "{failure: {action: Rollback}}")
        )?;
        let pods = pods_on_bad_version.take();
        assert_eq!(pods.len(), 4, "replacements ran on the bad version too: {pods:?}");
        assert!(saw_taint.get());

        s.wait_for_version(&failed, OLD).await?;
        s.until("both histories tell why", |view| failed.iter().all(|node| history_has_workload_failure(view, node)))
            .await?;
        s.until("every replica is Ready", |view| view.ready_pods("web") == 6).await?;
        assert!(s.view().is_halted(NEW));
        Ok(())
    })
}

#[test]
fn a_daemon_that_is_no_longer_wanted_on_a_node_is_not_waited_for() -> Result<()> {
    scenario(2).run(async |s| {
        s.kubectl("label nodes --all logs=yes").await?;
        s.deploy(Workload::daemon_set("logs").with_pod_spec("nodeSelector", json!({"logs": "yes"}))).await?;
        s.change_host("node-1", |host| host.faults.boot_stalls = true)?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.until("node-1 goes down", |_| s.reboots() == [1, 0]).await?;
        s.kubectl("label node node-1 logs-").await?;
        s.until("its pod is deleted", |view| {
            let is_kept = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_null();
            !view.pods_of("logs").any(|pod| pod["spec"]["nodeName"] == "node-1" && is_kept(pod))
        })
        .await?;
        s.change_host("node-1", |host| host.faults.boot_stalls = false)?;
        s.wait_for_version(&["node-1"], NEW).await
    })
}
