//! Policies at work. The rules that need no cluster are tested in the planner.

use chrono::{TimeDelta, Utc};

use crate::prelude::*;

#[test]
fn every_example_applies_and_is_valid() -> Result<()> {
    scenario(1).run(async |s| {
        let printed = s
            .kubectl(&format!(
                "apply --validate=strict -f {}",
                brupop_integ::repository().join("deploy/examples").display()
            ))
            .await?;
        let count = printed.matches(" created").count();
        assert!(count >= 6, "{printed}");
        s.until("all are seen", |view| {
            view.policies.keys().filter(|name| view.policy(name)["reason"].is_string()).count() == count + 1
        })
        .await?;
        assert!(s.view().policies.values().all(|policy| policy["status"]["reason"] != "InvalidPolicy"));
        s.poll("they are explained", async || {
            Ok(s.kubectl("explain updatepolicy.spec.rollout").await?.contains("How many nodes may be out of service"))
        })
        .await
    })
}

#[test]
fn a_window_opens_by_itself_and_its_status_says_when() -> Result<()> {
    scenario(1).run(async |s| {
        let window = |opens: chrono::DateTime<Utc>| {
            let start = (opens + TimeDelta::minutes(5 * 60 + 45)).format("%H:%M:%S");
            format!("{{schedule: {{timeZone: Asia/Kathmandu, windows: [{{start: '{start}', duration: 90m}}]}}}}")
        };
        let later = Utc::now() + TimeDelta::hours(3);
        s.policy("nights", &window(later)).await?;
        s.publish(NEW)?;
        s.says("node-1", "OutsideWindow", &later.format("%FT%TZ").to_string()).await?;
        assert_eq!(s.view().policy("nights")["nextOpening"], later.format("%FT%TZ").to_string());

        // The download stalls, so that a window which was open before the controller saw it can be moved again.
        s.change_host("node-1", |host| host.faults.download_stalls = true)?;
        s.ahead_of_time(async |opens| {
            s.policy("nights", &window(opens)).await?;
            let waits = || s.view().says("node-1", "OutsideWindow", &opens.format("%FT%TZ").to_string());
            s.poll("the node waits, or the window is open", async || Ok(waits() || opens <= Utc::now())).await?;
            Ok(waits())
        })
        .await?;
        s.change_host("node-1", |host| host.faults.download_stalls = false)?;
        s.all_run(NEW).await
    })
}

#[test]
fn a_node_that_changes_policy_or_loses_it_is_counted_all_the_while() -> Result<()> {
    scenario(3).set("defaultPolicy.enabled", false).run(async |s| {
        s.deploy(anchor("node-1")).await?;
        s.kubectl("label node node-1 pool=a").await?;
        s.policy("a", "{nodeSelector: {matchLabels: {pool: a}}, rollout: {canary: {nodes: 0}}}").await?;
        s.policy("b", "{nodeSelector: {matchLabels: {pool: b}}, rollout: {canary: {nodes: 0}}}").await?;
        s.publish(NEW)?;
        drain_is_held(s).await?;
        s.kubectl("label --overwrite node node-1 pool=b").await?;
        s.kubectl("label node node-2 pool=a").await?;
        s.kubectl("label node node-3 pool=b").await?;
        s.says("node-2", "Queued", "waiting for a slot").await?;
        s.says("node-3", "Queued", "waiting for a slot").await?;

        s.kubectl("delete updatepolicy b").await?;
        s.until("it is handed back", |view| {
            view.says("node-1", "NoPolicy", "no UpdatePolicy") && !view.is_cordoned("node-1")
        })
        .await?;
        s.run(&["node-2"], NEW).await?;
        assert_eq!(s.reboots(), [0, 1, 0]);
        Ok(())
    })
}

#[test]
fn limit_the_fleets_pause_and_limit_hold_across_policies() -> Result<()> {
    scenario(4).set("fleet.paused", "true").set("fleet.maxUnavailable", "25%").run(async |s| {
        s.kubectl("label node node-1 node-2 pool=a").await?;
        s.policy(
            "a",
            "{nodeSelector: {matchLabels: {pool: a}}, rollout: {maxUnavailable: unlimited, canary: {nodes: 0}}}",
        )
        .await?;
        s.publish(NEW)?;
        s.says("node-1", "Paused", "the whole fleet is paused").await?;
        s.says("node-4", "Paused", "the whole fleet is paused").await?;
        s.upgrade("fleet", json!({"maxUnavailable": "25%"})).await?;
        s.all_run(NEW).await
    })
}

#[test]
fn jobs_get_to_finish_and_skipped_pods_stay() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(Workload::job("report", 0).that("lingers")).await?;
        s.deploy(Workload::deployment("web", 1)).await?;
        s.deploy(Workload::deployment("cache", 1).that("may-stay")).await?;
        s.policy("all", "{drain: {waitForJobs: 24h, skipPods: {matchLabels: {app: cache}}}}").await?;
        s.publish(NEW)?;
        s.says("node-1", "Updating", "letting pod default/report-").await?;
        assert!(s.view().is_cordoned("node-1") && s.evictions()?.is_empty());
        s.kubectl("annotate -n default pods -l app=report sandbox/lingers-").await?;
        s.all_run(NEW).await?;
        assert!(matches!(&s.evictions()?[..], [web] if web.starts_with("web-")));
        Ok(())
    })
}

#[test]
fn pods_that_must_not_be_disrupted_keep_their_node_until_the_policy_says_otherwise() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::pod("pet").on("node-1")).await?;
        s.deploy(Workload::deployment("training", 1).on("node-2").annotated("karpenter.sh/do-not-disrupt", "true"))
            .await?;
        s.policy("all", "{drain: {unmanagedPods: Block}}").await?;
        s.publish(NEW)?;
        s.says("node-1", "Blocked", "pod default/pet has no controller").await?;
        s.says("node-2", "Blocked", "karpenter.sh/do-not-disrupt").await?;
        assert!(s.observer().cordons.is_empty());
        s.policy("all", "{drain: {doNotDisrupt: Ignore}}").await?;
        s.all_run(NEW).await
    })
}

#[test]
fn steered_pods_move_once() -> Result<()> {
    scenario(5).run(async |s| {
        s.deploy(Workload::deployment("web", 10)).await?;
        s.policy("all", "{rollout: {steerPods: true}}").await?;
        s.publish(NEW)?;
        s.until("waiting nodes are tainted", |view| {
            view.nodes.values().any(|node| node["spec"]["taints"][0]["effect"] == "PreferNoSchedule")
        })
        .await?;
        s.all_run(NEW).await?;
        // Only the canary's pods have no updated node to go to.
        let moves = s.evictions()?.iter().filter(|pod| pod.starts_with("web-")).count();
        assert!(moves <= 13, "{moves} evictions of 10 pods");
        Ok(())
    })
}
