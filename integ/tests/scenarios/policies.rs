//! Scenarios for the fields of an UpdatePolicy whose effect depends on the control plane, the chart or the drain.
//! The rules that need no cluster are tested in the planner.

use chrono::{DateTime, TimeDelta, Utc};

use crate::prelude::*;

#[test]
fn every_example_applies_and_is_valid() -> Result<()> {
    scenario(1).run(async |s| {
        let examples = brupop_integ::checkout_root().join("deploy/examples");
        let printed = s.kubectl(&format!("apply --validate=strict -f {}", examples.display())).await?;
        let count = printed.matches(" created").count();
        assert!(count >= 6, "{printed}");

        // The one further policy is the generated `default`.
        s.until("every policy has a status", |view| {
            let with_status = view.policies.keys().filter(|name| view.policy_status(name)["reason"].is_string());
            with_status.count() == count + 1
        })
        .await?;
        assert!(s.view().policies.values().all(|policy| policy["status"]["reason"] != "InvalidPolicy"));
        s.poll("`kubectl explain` knows the fields", async || {
            let explanation = s.kubectl("explain updatepolicy.spec.rollout").await?;
            Ok(explanation.contains("How many nodes may be out of service"))
        })
        .await
    })
}

/// Kathmandu's offset from UTC.
const KATHMANDU: TimeDelta = TimeDelta::minutes(5 * 60 + 45);

/// The spec of a policy whose daily window opens at `opens`. The window is given in Kathmandu's time.
fn window_opening_at(opens: DateTime<Utc>) -> String {
    let start = (opens + KATHMANDU).format("%H:%M:%S");
    format!("{{schedule: {{timeZone: Asia/Kathmandu, windows: [{{start: '{start}', duration: 90m}}]}}}}")
}

/// A time as a field of a status holds it.
fn timestamp(time: DateTime<Utc>) -> String {
    time.format("%FT%TZ").to_string()
}

#[test]
fn a_window_opens_by_itself_and_its_status_says_when() -> Result<()> {
    scenario(1).run(async |s| {
        let later = Utc::now() + TimeDelta::hours(3);
        s.apply_policy("nights", &window_opening_at(later)).await?;
        s.publish(NEW)?;
        let local_time = (later + KATHMANDU).format("%H:%M Asia/Kathmandu").to_string();
        s.wait_for_reason("node-1", "OutsideWindow", &local_time).await?;
        let next_opening = |view: &View| view.policy_status("nights")["nextOpening"].clone();
        s.until("the policy has the exact time", |view| next_opening(view) == timestamp(later)).await?;

        // The download stalls, so that a window which was open before the controller saw it can be moved again.
        s.change_host("node-1", |host| host.faults.download_stalls = true)?;
        s.ahead_of_time(async |opens| {
            s.apply_policy("nights", &window_opening_at(opens)).await?;
            let waits = || {
                let view = s.view();
                view.has_reason("node-1", "OutsideWindow", "next window") && next_opening(&view) == timestamp(opens)
            };
            s.poll("the node waits, or the window is open", async || Ok(waits() || opens <= Utc::now())).await?;
            Ok(waits())
        })
        .await?;
        s.change_host("node-1", |host| host.faults.download_stalls = false)?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn limit_the_fleets_pause_and_limit_hold_across_policies() -> Result<()> {
    scenario(4).set("fleet.paused", "true").set("fleet.maxUnavailable", "25%").run(async |s| {
        s.kubectl("label node node-1 node-2 pool=a").await?;
        let selector = "{matchLabels: {pool: a}}";
        let rollout = "{maxUnavailable: unlimited, canary: {nodes: 0}}";
        s.apply_policy("a", &format!("{{nodeSelector: {selector}, rollout: {rollout}}}")).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Paused", "the whole fleet is paused").await?;
        s.wait_for_reason("node-4", "Paused", "the whole fleet is paused").await?;

        // The new value of `fleet` has the limit and no pause. The observer checks the limit.
        s.upgrade("fleet", json!({"maxUnavailable": "25%"})).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn jobs_get_to_finish_and_skipped_pods_stay() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(Workload::job("report", 0).with_behavior("lingers")).await?;
        s.deploy(Workload::deployment("web", 1)).await?;
        s.deploy(Workload::deployment("cache", 1).with_behavior("may-stay")).await?;
        s.apply_policy("all", "{drain: {waitForJobs: 24h, skipPods: {matchLabels: {app: cache}}}}").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Updating", "letting pod default/report-").await?;
        assert!(s.view().is_cordoned("node-1"));
        assert!(s.evictions()?.is_empty());
        s.kubectl("annotate -n default pods -l app=report sandbox/lingers-").await?;
        s.wait_for_all_on(NEW).await?;
        let evicted = s.evictions()?;
        assert_eq!(evicted.len(), 1, "{evicted:?}");
        assert!(evicted[0].starts_with("web-"), "{evicted:?}");
        Ok(())
    })
}

#[test]
fn pods_that_must_not_be_disrupted_keep_their_node_until_the_policy_says_otherwise() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::pod("pet").prefer_node("node-1")).await?;
        let training = Workload::deployment("training", 1).prefer_node("node-2");
        s.deploy(training.annotated("karpenter.sh/do-not-disrupt", "true")).await?;
        s.apply_policy("all", "{drain: {unmanagedPods: Block}}").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Blocked", "pod default/pet has no controller").await?;
        s.wait_for_reason("node-2", "Blocked", "karpenter.sh/do-not-disrupt").await?;
        assert!(s.observer().cordons.is_empty());
        s.apply_policy("all", "{drain: {doNotDisrupt: Ignore}}").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn steered_pods_move_once() -> Result<()> {
    scenario(5).run(async |s| {
        s.deploy(Workload::deployment("web", 10)).await?;
        s.apply_policy("all", "{rollout: {steerPods: true}}").await?;
        s.publish(NEW)?;
        s.until("waiting nodes are tainted", |view| {
            view.nodes.values().any(|node| node["spec"]["taints"][0]["effect"] == "PreferNoSchedule")
        })
        .await?;
        s.wait_for_all_on(NEW).await?;
        // Only the canary's pods have no updated node to go to.
        let moves = s.evictions()?.iter().filter(|pod| pod.starts_with("web-")).count();
        assert!(moves <= 13, "{moves} evictions of 10 pods");
        Ok(())
    })
}
