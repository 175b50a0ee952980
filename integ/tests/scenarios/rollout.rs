//! The main job.

use std::cell::Cell;

use chrono::{TimeDelta, Utc};

use crate::prelude::*;

#[test]
fn every_labelled_node_is_updated_once_within_the_limit_and_the_budget() -> Result<()> {
    scenario(6).limit(2).run(async |s| {
        s.deploy(Workload::deployment("web", 12).budget(3)).await?;
        s.deploy(Workload::daemon_set("logs")).await?;
        s.kubectl(&format!("label node node-6 {LABEL}-")).await?;
        s.until("its shadow is removed", |view| view.shadow("node-6").is_null()).await?;
        s.publish(NEW)?;

        let fewest = Cell::new(12);
        s.until("five nodes are done", |view| {
            fewest.set(fewest.get().min(view.ready("web")));
            view.policy("default")["versions"][NEW] == 5
        })
        .await?;
        s.all_run(NEW).await?;
        assert_eq!(s.reboots(), [1, 1, 1, 1, 1, 0]);
        assert!(fewest.get() >= 9, "only {} web pods were Ready", fewest.get());
        assert!(!s.evictions()?.iter().any(|pod| pod.starts_with("logs-")));
        assert_eq!(s.view().shadow("node-1")["spec"], json!({"state": "Idle"}));
        assert!(!s.logs("brupop-controller")?.contains("not updated"));
        Ok(())
    })
}

#[test]
fn a_node_goes_through_the_states_of_brupop_in_order() -> Result<()> {
    scenario(2).run(async |s| {
        let shadows = s.record("brupop.bottlerocket.aws/v2", "BottlerocketShadow", "brs-node-2").await?;
        s.publish(NEW)?;
        let is_done = |shadow: &Value| shadow["status"]["history"][0]["to"] == NEW;
        s.until("node-2 is at rest again", |_| shadows.borrow().iter().any(is_done)).await?;
        let mut states: Vec<Value> = shadows.borrow().iter().map(|shadow| shadow["spec"]["state"].clone()).collect();
        states.dedup();
        assert_eq!(states, ["Idle", "StagedAndPerformedUpdate", "RebootedIntoUpdate", "MonitoringUpdate", "Idle"]);
        s.all_run(NEW).await
    })
}

#[test]
fn a_cluster_of_one_node_updates() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(Workload::deployment("web", 2)).await?;
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        s.until("the workload is back", |view| view.ready("web") == 2).await
    })
}

#[test]
fn a_whole_cluster_updates_at_once() -> Result<()> {
    scenario(3).set("defaultPolicy.enabled", false).set("max_concurrent_updates", "Unlimited").run(async |s| {
        s.deploy(Workload::deployment("web", 3)).await?;
        let nodes = ["node-1", "node-2", "node-3"];
        nodes.iter().try_for_each(|node| s.change_host(node, |host| host.faults.shutdown_stalls = true))?;
        s.policy("all", "{rollout: {maxUnavailable: unlimited, canary: {nodes: 0}}}").await?;
        s.publish(NEW)?;
        s.until("all are going down", |_| s.reboots() == [1, 1, 1]).await?;
        nodes.iter().try_for_each(|node| s.change_host(node, |host| host.faults.shutdown_stalls = false))?;
        s.all_run(NEW).await
    })
}

#[test]
fn a_limit_of_zero_starts_nothing_until_it_is_raised() -> Result<()> {
    scenario(2).set("max_concurrent_updates", "0").run(async |s| {
        s.publish(NEW)?;
        s.says("node-1", "Paused", "limit").await?;
        assert_eq!(s.host("node-1", |host| host.downloads())?, 0);
        s.upgrade("max_concurrent_updates", 1).await?;
        s.all_run(NEW).await
    })
}

#[test]
fn nothing_starts_outside_the_window_and_the_gauges_stay_current() -> Result<()> {
    let hours_from_now = |hours| (Utc::now() + TimeDelta::hours(hours)).format("%H:%M:%S").to_string();
    scenario(2).set("update_window_start", hours_from_now(2)).set("update_window_stop", hours_from_now(3)).run(
        async |s| {
            let gauge_reads = async |series: &str, value| {
                s.poll(series, async || {
                    let pages =
                        futures::future::try_join_all(s.processes("controller").iter().map(|c| c.metrics("/metrics")))
                            .await?;
                    Ok(pages.len() == 2 && pages.iter().all(|page| page.get(series) == Some(&value)))
                })
                .await
            };
            s.publish(NEW)?;
            s.says("node-1", "OutsideWindow", "until").await?;
            s.add_node("node-3").await?;
            gauge_reads(r#"brupop_hosts_state{state="Idle"}"#, 3.0).await?;
            gauge_reads(r#"brupop_hosts_state{state="ErrorReset"}"#, 0.0).await?;
            gauge_reads(r#"brupop_hosts_version{bottlerocket_version="1.20.0"}"#, 3.0).await?;
            let pages =
                futures::future::try_join_all(s.processes("controller").iter().map(|c| c.metrics("/metrics/leader")))
                    .await?;
            assert_eq!(pages.iter().filter(|page| !page.is_empty()).count(), 1);
            assert_eq!(s.reboots(), [0, 0, 0]);

            s.upgrade("update_window_start", hours_from_now(-1)).await?;
            s.all_run(NEW).await?;
            gauge_reads(r#"brupop_hosts_version{bottlerocket_version="1.21.0"}"#, 3.0).await
        },
    )
}

#[test]
fn a_version_that_no_node_runs_any_more_reads_zero() -> Result<()> {
    scenario(2).run(async |s| {
        s.kubectl(&format!("label node node-2 {LABEL}-")).await?;
        let controller = s.leader().await?;
        s.change_host("node-1", |host| host.version = semver::Version::new(1, 19, 0))?;
        s.poll("the old version reads 0", async || {
            let page = controller.metrics("/metrics").await?;
            Ok(page[r#"brupop_hosts_version{bottlerocket_version="1.20.0"}"#] == 0.0)
        })
        .await
    })
}

#[test]
fn the_standby_takes_over_from_a_leader_that_is_frozen() -> Result<()> {
    scenario(3).set("controller.leaseDuration", "2s").run(async |s| {
        let leader = s.leader().await?;
        leader.freeze(true);
        s.publish(NEW)?;
        s.until("a node is admitted", |_| !s.observer().cordons.is_empty()).await?;
        leader.freeze(false);
        s.all_run(NEW).await
    })
}

#[test]
fn a_leader_that_is_evicted_hands_over_without_waiting_for_its_lease() -> Result<()> {
    scenario(2).set("controller.leaseDuration", "1h").run(async |s| {
        let leader = s.leader().await?.pod();
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": leader}});
        s.request("POST", &format!("/api/v1/namespaces/{NAMESPACE}/pods/{leader}/eviction"), Some(eviction)).await?;
        s.poll("the other replica leads", async || Ok(s.leader().await?.pod() != leader)).await
    })
}

#[test]
fn an_idle_fleet_writes_nothing_but_the_lease() -> Result<()> {
    scenario(2).set("controller.leaseDuration", "3s").run(async |s| {
        let writes = || -> Result<Vec<String>> {
            let is_write = |event: &Value| {
                event["user"]["username"].to_string().contains("brupop")
                    && !["get", "list", "watch"].iter().any(|verb| event["verb"] == *verb)
            };
            Ok(s.audit()?
                .into_iter()
                .filter(is_write)
                .map(|event| event["objectRef"]["resource"].to_string())
                .collect())
        };
        // Each renewal is a second, and each second a check for updates on every host.
        s.poll("the last ten writes are all to the Lease", async || {
            Ok(writes()?.iter().rev().take_while(|resource| resource.contains("leases")).count() >= 10)
        })
        .await
    })
}

#[test]
fn a_default_policy_that_a_user_made_is_never_written_to() -> Result<()> {
    scenario(2).run(async |s| {
        s.kubectl("patch updatepolicy default --type=merge -p {\"spec\":{\"priority\":5}}").await?;
        s.until("the generated one is put right", |view| view.policies["default"]["metadata"]["generation"] == 3)
            .await?;
        s.policy("default", "{paused: true, priority: 7}").await?;
        s.publish(NEW)?;
        s.says("node-1", "Paused", "policy default").await?;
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
        s.until("both are done", |view| view.policy("default")["upToDate"] == 2 && s.reboots() == [1, 1]).await?;
        // The observer looks shadows up by the plain name.
        s.remove_node(&name).await
    })
}
