//! Scenarios with PodDisruptionBudgets as other software uses them, against the real Eviction API. A node that
//! `kubectl drain` can empty, the operator must empty too.

use crate::{prelude::*, stuck::SHORT_DRAIN_TIMEOUTS};

/// Counts the evictions of pods whose names begin with `prefix`.
fn evictions_of(s: &Sandbox, prefix: &str) -> Result<usize> {
    Ok(s.evictions()?.iter().filter(|pod| pod.starts_with(prefix)).count())
}

/// Waits until the status of a PDB counts this many healthy pods.
async fn wait_for_pdb_status(s: &Sandbox, pdb: &str, healthy: usize) -> Result<()> {
    let path = format!("/apis/policy/v1/namespaces/default/poddisruptionbudgets/{pdb}");
    s.poll("the PDB has its status", async || {
        let status = s.request("GET", &path, None).await?["status"].take();
        Ok(status["currentHealthy"] == healthy && status["expectedPods"] != 0)
    })
    .await
}

#[test]
fn a_pdb_that_goes_only_once_the_other_pods_have_left_does_not_stop_the_update() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::pod("storage").prefer_node("node-1").pdb(0)).await?;
        s.deploy(Workload::deployment("user", 1).prefer_node("node-1")).await?;
        s.apply_policy("all", "{drain: {blockedTimeout: 2s}}").await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;

        // Longhorn deletes the PDB of its storage pod in this way, once the node's volumes are no longer in use.
        s.until("the node is cordoned, and the volume's user has left", |view| {
            view.is_cordoned("node-1") && view.pods_of("user").all(|pod| pod["spec"]["nodeName"] != "node-1")
        })
        .await?;
        s.kubectl("delete pdb -n default storage").await?;
        s.wait_for_version(&["node-1"], NEW).await?;
        assert_eq!(s.observer().cordons, ["node-1"]);
        Ok(())
    })
}

#[test]
fn a_pdb_that_never_opens_costs_the_other_pods_one_move() -> Result<()> {
    scenario(2).set("controller.retryBackoff", "200ms").run(async |s| {
        let on_node_1 = json!({"kubernetes.io/hostname": "node-1"});
        s.deploy(Workload::stateful_set("db", 1).with_pod_spec("nodeSelector", on_node_1.clone()).pdb(0)).await?;
        s.deploy(Workload::deployment("bystander", 1).with_pod_spec("nodeSelector", on_node_1)).await?;
        // A slow machine gets the time to move the bystander before the drain's deadline.
        s.apply_policy("all", "{drain: {blockedTimeout: 1s, timeout: 10s}}").await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;

        let condition_names_pdb =
            |view: &View| view.status("node-1")["conditions"].to_string().contains("PodDisruptionBudget default/db");
        s.until("a condition of the shadow names the PDB", condition_names_pdb).await?;
        let attempts = s.observer().cordons.len();
        let moves = evictions_of(s, "bystander")?;
        assert_ne!(moves, 0);

        s.until("two more attempts have ended", |_| s.observer().outages.len() >= attempts + 2).await?;
        assert_eq!(evictions_of(s, "bystander")?, moves);
        s.kubectl("delete pdb -n default db").await?;
        s.wait_for_version(&["node-1"], NEW).await?;
        s.until("that condition is gone", |view| !condition_names_pdb(view)).await
    })
}

#[test]
fn a_pdb_that_needs_a_second_node_moves_nothing_in_a_cluster_of_one() -> Result<()> {
    scenario(1).run(async |s| {
        let critical = json!("system-cluster-critical");
        s.deploy(Workload::deployment("dns", 2).with_pod_spec("priorityClassName", critical).pdb(1)).await?;
        s.deploy(Workload::deployment("web", 2)).await?;
        wait_for_pdb_status(s, "dns", 2).await?;
        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        s.publish(NEW)?;
        s.until("the attempt has failed, and node-1 is uncordoned", |view| {
            view.has_reason("node-1", "Blocked", "there is no other node; next try") && !view.is_cordoned("node-1")
        })
        .await?;
        assert_eq!(s.evictions()?, Vec::<String>::new());
        Ok(())
    })
}

#[test]
fn a_pdb_with_no_ready_pod_names_the_field_that_helps() -> Result<()> {
    scenario(2).run(async |s| {
        let broken = Workload::deployment("broken", 1).prefer_node("node-1").with_behavior("hangs").pdb(0);
        s.apply(&broken.manifest()).await?;
        s.until("the pod runs", |view| view.pods_of("broken").any(|pod| pod["status"]["phase"] == "Running")).await?;
        wait_for_pdb_status(s, "broken", 0).await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Blocked", "none of its pods is Ready").await?;
        assert_contains(&s.view().status("node-1")["message"], "unhealthyPodEvictionPolicy to AlwaysAllow");

        let patch = json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}});
        let path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/broken";
        s.request("PATCH", path, Some(patch)).await?;
        s.wait_for_version(&["node-1"], NEW).await
    })
}

#[test]
fn a_pending_pod_is_evicted_whatever_its_pdb_says() -> Result<()> {
    scenario(2).run(async |s| {
        let slow = Workload::stateful_set("slow", 1).prefer_node("node-1").starts_in(3_600_000).pdb(0);
        s.apply(&slow.manifest()).await?;
        s.until("the pod is scheduled", |view| view.pods_of("slow").any(|pod| pod["spec"]["nodeName"] == "node-1"))
            .await?;
        wait_for_pdb_status(s, "slow", 0).await?;
        let shadows = s.record_states("brupop.bottlerocket.aws/v2", "BottlerocketShadow", "brs-node-1").await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-1"], NEW).await?;
        assert!(shadows.borrow().iter().all(|shadow| shadow["status"]["reason"] != "Blocked"));
        Ok(())
    })
}

#[test]
fn pods_under_a_tight_pdb_are_not_tried_while_it_is_spent() -> Result<()> {
    const REPLICAS: usize = 12;
    scenario(2).run(async |s| {
        // Cordoning node-2 for a while puts every replica on node-1.
        s.observer().marked_by_others.insert("node-2".into());
        s.kubectl("cordon node-2").await?;
        s.deploy(Workload::deployment("web", REPLICAS).starts_in(500).pdb(1)).await?;
        s.kubectl("uncordon node-2").await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-1"], NEW).await?;

        let is_refused_eviction = |event: &&Value| {
            let uri = event["requestURI"].as_str().unwrap_or_default();
            uri.contains("/pods/web-") && !uri.contains("dryRun") && event["responseStatus"]["code"] == 429
        };
        // Trying every pod that is left after each eviction would be refused 66 times.
        let refused = s.audit()?.iter().filter(is_refused_eviction).count();
        assert!(refused < REPLICAS, "{refused} evictions were refused");
        assert_eq!(evictions_of(s, "web-")?, REPLICAS);
        Ok(())
    })
}
