//! Scenarios for an ordinary rollout of a good release, and for the controller that runs it: its settings, its gauges,
//! its leader election and its writes.

use std::{cell::Cell, collections::BTreeMap};

use chrono::{TimeDelta, Utc};
use futures::future::try_join_all;

use crate::prelude::*;

#[test]
fn every_labelled_node_is_updated_once_within_the_limit_and_the_pdb() -> Result<()> {
    scenario(6).limit(2).run(async |s| {
        s.deploy(Workload::deployment("web", 12).pdb(3)).await?;
        s.deploy(Workload::daemon_set("logs")).await?;
        s.kubectl(&format!("label node node-6 {MANAGED_LABEL}-")).await?;
        s.until("its shadow is removed", |view| view.shadow("node-6").is_null()).await?;
        s.publish(NEW)?;

        let fewest_ready = Cell::new(12);
        s.until("five nodes are done", |view| {
            fewest_ready.set(fewest_ready.get().min(view.ready_pods("web")));
            view.policy_status("default")["versions"][NEW] == 5
        })
        .await?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.reboots(), [1, 1, 1, 1, 1, 0]);
        assert!(fewest_ready.get() >= 9, "only {} web pods were Ready", fewest_ready.get());
        assert!(!s.evictions()?.iter().any(|pod| pod.starts_with("logs-")));
        assert_eq!(s.view().shadow("node-1")["spec"], json!({"state": "Idle"}));
        assert!(!s.logs("brupop-controller")?.contains("not updated"));
        Ok(())
    })
}

#[test]
fn a_cluster_of_one_node_updates() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(Workload::deployment("web", 2)).await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        s.until("the workload is back", |view| view.ready_pods("web") == 2).await
    })
}

#[test]
fn a_whole_cluster_updates_at_once() -> Result<()> {
    scenario(3).set("defaultPolicy.enabled", false).set("max_concurrent_updates", "Unlimited").run(async |s| {
        s.deploy(Workload::deployment("web", 3)).await?;
        let nodes = ["node-1", "node-2", "node-3"];
        for node in nodes {
            s.change_host(node, |host| host.faults.shutdown_stalls = true)?;
        }
        s.apply_policy("all", "{rollout: {maxUnavailable: unlimited, canary: {nodes: 0}}}").await?;
        s.publish(NEW)?;
        s.until("all are going down", |_| s.reboots() == [1, 1, 1]).await?;
        for node in nodes {
            s.change_host(node, |host| host.faults.shutdown_stalls = false)?;
        }
        s.wait_for_all_on(NEW).await
    })
}

/// The time of day in UTC, this many hours from now.
fn hours_from_now(hours: i64) -> String {
    (Utc::now() + TimeDelta::hours(hours)).format("%H:%M:%S").to_string()
}

/// Reads the page of metrics at `path` from every controller.
async fn controller_metrics(s: &Sandbox, path: &str) -> Result<Vec<BTreeMap<String, f64>>> {
    let controllers = s.processes("controller");
    try_join_all(controllers.iter().map(|controller| controller.metrics(path))).await
}

/// Waits until a series has this value on both controllers.
async fn gauge_reads(s: &Sandbox, series: &str, value: f64) -> Result<()> {
    s.poll(series, async || {
        let pages = controller_metrics(s, "/metrics").await?;
        Ok(pages.len() == 2 && pages.iter().all(|page| page.get(series) == Some(&value)))
    })
    .await
}

#[test]
fn nothing_starts_outside_the_window_and_the_gauges_stay_current() -> Result<()> {
    let start = hours_from_now(2);
    let stop = hours_from_now(3);
    scenario(2).set("update_window_start", start).set("update_window_stop", stop).run(async |s| {
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "OutsideWindow", "next window").await?;
        s.add_node("node-3").await?;
        gauge_reads(s, r#"brupop_hosts_state{state="Idle"}"#, 3.0).await?;
        gauge_reads(s, r#"brupop_hosts_state{state="ErrorReset"}"#, 0.0).await?;
        gauge_reads(s, r#"brupop_hosts_version{bottlerocket_version="1.20.0"}"#, 3.0).await?;
        let leader_pages = controller_metrics(s, "/metrics/leader").await?;
        assert_eq!(leader_pages.iter().filter(|page| !page.is_empty()).count(), 1);
        assert_eq!(s.reboots(), [0, 0, 0]);

        s.upgrade("update_window_start", hours_from_now(-1)).await?;
        s.wait_for_all_on(NEW).await?;
        gauge_reads(s, r#"brupop_hosts_version{bottlerocket_version="1.21.0"}"#, 3.0).await
    })
}

#[test]
fn a_version_that_no_node_runs_any_more_reads_zero() -> Result<()> {
    scenario(2).run(async |s| {
        s.kubectl(&format!("label node node-2 {MANAGED_LABEL}-")).await?;
        let old_version = r#"brupop_hosts_version{bottlerocket_version="1.20.0"}"#;
        gauge_reads(s, old_version, 1.0).await?;
        // Without a pause, the node would be updated again at once.
        s.brs("pause --all").await?;
        s.change_host("node-1", |host| host.version = semver::Version::new(1, 19, 0))?;
        gauge_reads(s, old_version, 0.0).await
    })
}

#[test]
fn the_standby_takes_over_from_a_leader_that_is_frozen() -> Result<()> {
    scenario(3).set("controller.leaseDuration", "2s").run(async |s| {
        let leader = s.leader().await?;
        leader.suspend();
        s.publish(NEW)?;
        s.until("a node is admitted", |_| !s.observer().cordons.is_empty()).await?;
        leader.resume();
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_leader_that_is_evicted_hands_over_without_waiting_for_its_lease() -> Result<()> {
    scenario(2).set("controller.leaseDuration", "1h").run(async |s| {
        let leader = s.leader().await?.pod();
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": leader}});
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{leader}/eviction");
        s.request("POST", &path, Some(eviction)).await?;
        s.poll("the other replica leads", async || Ok(s.leader().await?.pod() != leader)).await
    })
}

/// The resource of every write that the operator has made, oldest first, from the audit log.
fn written_resources(s: &Sandbox) -> Result<Vec<String>> {
    let mut resources = Vec::new();
    for event in s.audit()? {
        let is_the_operators = event["user"]["username"].to_string().contains("brupop");
        let is_read = matches!(event["verb"].as_str(), Some("get" | "list" | "watch"));
        if is_the_operators && !is_read {
            resources.push(event["objectRef"]["resource"].to_string());
        }
    }
    Ok(resources)
}

#[test]
fn an_idle_fleet_writes_nothing_but_the_lease() -> Result<()> {
    scenario(2).set("controller.leaseDuration", "3s").run(async |s| {
        // The Lease is renewed every second, and every host checks for updates as often. So ten renewals in a row
        // span ten checks that wrote nothing.
        s.poll("the last ten writes are all to the Lease", async || {
            let resources = written_resources(s)?;
            let renewals = resources.iter().rev().take_while(|resource| resource.contains("leases")).count();
            Ok(renewals >= 10)
        })
        .await
    })
}

#[test]
fn a_default_policy_that_a_user_made_is_never_written_to() -> Result<()> {
    scenario(2).run(async |s| {
        s.kubectl(r#"patch updatepolicy default --type=merge -p {"spec":{"priority":5}}"#).await?;
        // The patch makes generation 2, and the controller's correction makes generation 3.
        s.until("the generated policy is restored", |view| view.policies["default"]["metadata"]["generation"] == 3)
            .await?;
        s.apply_policy("default", "{paused: true, priority: 7}").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Paused", "policy default").await?;
        assert_eq!(s.view().policies["default"]["spec"]["priority"], 7);
        Ok(())
    })
}

#[test]
fn a_node_with_the_longest_name_is_updated() -> Result<()> {
    scenario(1).run(async |s| {
        let name = vec!["n".repeat(62); 4].join(".") + "nn";
        s.add_node(&name).await?;
        s.publish(NEW)?;
        s.until("both are done", |view| view.policy_status("default")["upToDate"] == 2 && s.reboots() == [1, 1])
            .await?;
        // The observer cannot find a shadow whose name is shortened, so the node goes before the last check.
        s.remove_node(&name).await
    })
}
