//! Scenarios in which a bad release must stop spreading. Each publishes a release with a defect, and the observer
//! counts the nodes that the release reaches.
//!
//! Each scenario runs with the defaults until the rollout stands still. Then the health timeout is cut short, which
//! saves ten minutes without ever putting a healthy node under a tight deadline.

use crate::prelude::*;

/// Waits until the release is halted, and checks that the halt's message holds `text`.
pub async fn halted(s: &Sandbox, text: &str) -> Result<()> {
    s.until("the release is halted", |view| {
        let a_policy_says_so = view.policies.keys().any(|name| view.policy_status(name)["reason"] == "Halted");
        view.is_halted(NEW) && a_policy_says_so
    })
    .await?;
    assert_contains(&s.view().ledger()["releases"][NEW]["halt"]["message"], text);
    Ok(())
}

/// Publishes a release that leaves node-1 unhealthy, and waits until the release is halted for that.
/// `symptom` is what the messages must say is wrong with the node.
pub async fn break_the_canary(s: &Sandbox, defect: Defect, symptom: &str) -> Result<()> {
    s.apply_policy("all", "{rollout: {maxUnavailable: 3}}").await?;
    s.deploy(Workload::daemon_set("logs")).await?;
    hold(s, "node-2 node-3").await?;
    s.publish_bad(NEW, defect)?;
    s.until("the canary boots", |_| s.host("node-1", |host| host.boots == 1).unwrap_or(false)).await?;
    unhold(s).await?;
    s.wait_for_reason("node-3", "Queued", "canary").await?;
    s.until("the defect shows", |view| match defect {
        Defect::NoKubelet => view.is_down("node-1"),
        _ => view.has_reason("node-1", "Updating", symptom),
    })
    .await?;

    s.apply_policy("all", SHORT_HEALTH_TIMEOUT).await?;
    halted(s, symptom).await?;
    s.wait_for_reason("node-1", "Unhealthy", "stays cordoned").await?;
    s.wait_for_reason("node-2", "Halted", "node-1").await?;
    assert!(s.view().is_cordoned("node-1"));
    assert!(s.view().ledger()["slots"]["node-1"].is_object());
    assert_eq!(s.reboots(), [1, 0, 0]);
    Ok(())
}

#[test]
fn contained_an_image_that_falls_back_costs_one_reboot_and_the_node_is_uncordoned() -> Result<()> {
    scenario(3).limit(3).set("controller.retryBackoff", "100ms").run(async |s| {
        s.publish_bad(NEW, Defect::FallsBack)?;
        halted(s, "fell back to 1.20.0").await?;
        s.until("every node is uncordoned, and waits for the halt to end", |view| {
            view.nodes.keys().all(|node| view.has_reason(node, "Halted", NEW) && !view.is_cordoned(node))
        })
        .await?;

        // The halt is in the ledger, and outlives controllers and policies.
        s.scale("brupop-controller-deployment", 0).await?;
        s.kubectl("delete updatepolicy default").await?;
        s.scale("brupop-controller-deployment", 2).await?;
        s.apply_policy("fresh", "{}").await?;
        s.until("the new policy is halted too", |view| view.policy_status("fresh")["reason"] == "Halted").await?;
        assert_eq!(s.reboots().iter().sum::<usize>(), 1);

        s.publish(NEWER)?;
        s.wait_for_all_on(NEWER).await?;
        let ledger = s.view().ledger();
        let canaries = &ledger["releases"][NEWER]["rollouts"]["fresh"]["canaries"];
        assert_eq!(canaries.as_object().context("the rollout has no canaries")?.len(), 1);
        Ok(())
    })
}

#[test]
fn a_retry_lifts_the_halt() -> Result<()> {
    scenario(2).set("controller.retryBackoff", "100ms").run(async |s| {
        s.observer().second_reboot_expected = true;
        s.publish_bad(NEW, Defect::FallsBack)?;
        halted(s, "fell back").await?;
        s.edit_release(NEW, |release| release.defect = None)?;
        s.kubectl(&format!("annotate configmap brupop-ledger brupop.bottlerocket.aws/retry=v{NEW}")).await?;
        s.wait_for_all_on(NEW).await?;
        assert!(s.view().config_maps["brupop-ledger"]["metadata"]["annotations"].is_null());
        Ok(())
    })
}

#[test]
fn contained_a_node_that_never_returns_is_the_only_one_and_its_late_return_lifts_the_halt() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        break_the_canary(s, Defect::NoKubelet, "not back within").await?;
        s.apply_policy("all", "{}").await?;
        s.edit_release(NEW, |release| release.defect = None)?;
        s.until("node-1 is back in service", |view| !view.is_cordoned("node-1")).await?;
        let has_slot = s.view().ledger()["slots"]["node-1"].is_object();
        assert!(has_slot, "the node keeps its slot until its recovery has lasted");
        s.skip_recovery(NEW).await?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.view().status("node-1")["crash_count"], 0);
        Ok(())
    })
}

#[test]
fn contained_broken_daemons_reach_one_node_which_is_rolled_back() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        break_the_canary(s, Defect::DaemonsCrash, "DaemonSet pod default/logs-").await?;
        s.apply_policy("all", "{failure: {action: Rollback}}").await?;
        s.wait_for_all_on(OLD).await?;
        s.wait_for_reason("node-1", "Halted", NEW).await?;
        assert_eq!(s.reboots(), [2, 0, 0]);
        assert_eq!(s.view().ready_pods("logs"), 3);
        Ok(())
    })
}

/// Whether a short health timeout could catch nothing that is healthy. No node is on its way to or from its reboot,
/// and every pod of `web` that is not Ready is on an updated node.
fn stands_still(view: &View) -> bool {
    let is_idle_or_blocked = |node: &String| {
        let is_out = view.is_cordoned(node) || view.shadow(node)["spec"]["state"] == "RebootedIntoUpdate";
        !is_out || view.status(node)["step"] == "Blocked"
    };
    let is_ready_or_on_new_version = |pod: &Value| {
        let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
        pod["status"]["containerStatuses"][0]["ready"] == true || view.status(node)["current_version"] == NEW
    };
    view.nodes.keys().all(is_idle_or_blocked) && view.pods_of("web").all(is_ready_or_on_new_version)
}

/// Publishes a release that breaks the pods of `web`, and waits until the release is halted for that.
async fn break_the_apps(s: &Sandbox, defect: Defect, web: Workload) -> Result<()> {
    s.apply_policy("all", "{rollout: {maxUnavailable: 2}}").await?;
    s.deploy(web).await?;
    s.publish_bad(NEW, defect)?;
    let reports_unhealthy_pod = |view: &View, node: &str| {
        // A pod that hangs looks like one that is still starting.
        let message = &view.status(node)["message"];
        string_contains(message, "was healthy before") || string_contains(message, "waiting for pod default/web")
    };
    s.until("an inconclusive analysis stops the rollout", |view| {
        view.nodes.keys().any(|node| reports_unhealthy_pod(view, node)) && stands_still(view)
    })
    .await?;
    s.apply_policy("all", "{rollout: {maxUnavailable: 2}, failure: {healthTimeout: 5s}}").await?;
    halted(s, "was healthy before 1.21.0").await
}

#[test]
fn contained_crashing_applications_reach_the_canary_and_one_batch_which_are_rolled_back() -> Result<()> {
    scenario(6).limit(2).run(async |s| {
        break_the_apps(s, Defect::AppsCrash, Workload::deployment("web", 18)).await?;
        s.apply_policy("all", "{rollout: {maxUnavailable: 2}, failure: {action: Rollback}}").await?;
        let ledger = s.view().ledger();
        let failures = ledger["releases"][NEW]["failures"].as_object().context("the release has no failures")?;
        let failed_nodes: Vec<&str> = failures.keys().map(String::as_str).collect();
        s.wait_for_version(&failed_nodes, OLD).await?;
        assert!(s.view().is_halted(NEW));
        s.apply_policy("all", "{paused: true, rollout: {maxUnavailable: 2}}").await?;
        Ok(())
    })
}

#[test]
fn contained_hanging_applications_under_a_pdb_reach_one_batch_and_recovery_lifts_the_halt() -> Result<()> {
    scenario(6).limit(2).run(async |s| {
        break_the_apps(s, Defect::AppsHang, Workload::deployment("web", 18).pdb(6)).await?;
        assert!(s.view().ready_pods("web") >= 12, "{:?}", s.reboots());
        assert!(s.reboots().iter().sum::<usize>() <= 3, "{:?}", s.reboots());
        s.apply_policy("all", "{rollout: {maxUnavailable: 2}}").await?;
        s.edit_release(NEW, |release| release.defect = None)?;
        s.until("every pod is Ready", |view| view.ready_pods("web") == 18).await?;
        s.skip_recovery(NEW).await?;
        s.wait_for_all_on(NEW).await
    })
}
