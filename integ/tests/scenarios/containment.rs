//! A bad release stops spreading. The observer counts the nodes that each one reaches.
//!
//! Each scenario runs with the defaults until the rollout stands still. Then the health timeout is cut short, which
//! saves ten minutes without ever putting a healthy node under a tight deadline.

use crate::prelude::*;

/// Waits until the release is halted, and checks that the halt's message holds `text`.
pub async fn halted(s: &Sandbox, text: &str) -> Result<()> {
    s.until("the release is halted", |view| {
        view.is_halted(NEW) && view.policies.keys().any(|p| view.policy(p)["reason"] == "Halted")
    })
    .await?;
    has(&s.view().ledger()["releases"][NEW]["halt"]["message"], text);
    Ok(())
}

/// Publishes a release that leaves node-1 unhealthy, and waits until it is halted for that.
pub async fn break_the_canary(s: &Sandbox, defect: Defect, trouble: &str) -> Result<()> {
    s.policy("all", "{rollout: {maxUnavailable: 3}}").await?;
    s.deploy(Workload::daemon_set("logs")).await?;
    hold(s, "node-2 node-3").await?;
    s.publish_bad(NEW, defect)?;
    s.until("the canary boots", |_| s.host("node-1", |host| host.boots == 1).unwrap_or(false)).await?;
    unhold(s).await?;
    s.says("node-3", "Queued", "canary").await?;
    s.until("the trouble shows", |view| match defect {
        Defect::NoKubelet => view.node("node-1")["status"]["conditions"][0]["status"] == "Unknown",
        _ => view.says("node-1", "Updating", trouble),
    })
    .await?;
    s.policy("all", IMPATIENT).await?;
    halted(s, trouble).await?;
    s.says("node-1", "Unhealthy", "stays cordoned").await?;
    s.says("node-2", "Halted", "node-1").await?;
    assert!(s.view().is_cordoned("node-1") && s.view().ledger()["slots"]["node-1"].is_object());
    assert_eq!(s.reboots(), [1, 0, 0]);
    Ok(())
}

#[test]
fn contained_an_image_that_falls_back_costs_one_reboot_and_the_node_is_handed_back() -> Result<()> {
    scenario(3).limit(3).set("controller.retryBackoff", "100ms").run(async |s| {
        s.publish_bad(NEW, Defect::FallsBack)?;
        halted(s, "fell back to 1.20.0").await?;
        s.until("all wait", |view| {
            view.nodes.keys().all(|node| view.says(node, "Halted", NEW) && !view.is_cordoned(node))
        })
        .await?;

        // The halt is in the ledger, and outlives controllers and policies.
        s.scale("brupop-controller-deployment", 0).await?;
        s.kubectl("delete updatepolicy default").await?;
        s.scale("brupop-controller-deployment", 2).await?;
        s.policy("fresh", "{}").await?;
        s.until("the new policy is halted too", |view| view.policy("fresh")["reason"] == "Halted").await?;
        assert_eq!(s.reboots().iter().sum::<usize>(), 1);

        s.publish(NEWER)?;
        s.all_run(NEWER).await?;
        assert_eq!(
            s.view().ledger()["releases"][NEWER]["rollouts"]["fresh"]["canaries"].as_object().map(|c| c.len()),
            Some(1)
        );
        Ok(())
    })
}

#[test]
fn a_retry_lifts_the_halt() -> Result<()> {
    scenario(2).set("controller.retryBackoff", "100ms").run(async |s| {
        s.observer().second_reboot_expected = true;
        s.publish_bad(NEW, Defect::FallsBack)?;
        halted(s, "fell back").await?;
        s.release(NEW, |release| release.defect = None)?;
        s.kubectl(&format!("annotate configmap brupop-ledger brupop.bottlerocket.aws/retry=v{NEW}")).await?;
        s.all_run(NEW).await?;
        assert!(s.view().config_maps["brupop-ledger"]["metadata"]["annotations"].is_null());
        Ok(())
    })
}

#[test]
fn contained_a_node_that_never_returns_is_the_only_one_and_its_late_return_lifts_the_halt() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        break_the_canary(s, Defect::NoKubelet, "not back within").await?;
        s.policy("all", "{}").await?;
        s.release(NEW, |release| release.defect = None)?;
        s.until("it is back in service", |view| !view.is_cordoned("node-1")).await?;
        assert!(s.view().ledger()["slots"]["node-1"].is_object(), "it keeps its slot until its recovery has lasted");
        s.skip_recovery(NEW).await?;
        s.all_run(NEW).await?;
        assert_eq!(s.view().status("node-1")["crash_count"], 0);
        Ok(())
    })
}

#[test]
fn contained_a_node_that_is_not_ready_is_the_only_one_and_a_newer_release_repairs_it_first() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        break_the_canary(s, Defect::NodeNotReady, "the Node is not Ready").await?;
        s.policy("all", "{}").await?;
        s.publish(NEWER)?;
        s.run(&["node-1"], NEWER).await?;
        s.all_run(NEWER).await?;
        assert_eq!(
            s.observer().cordons.iter().filter(|node| *node == "node-1").count(),
            1,
            "it was never uncordoned while unwell"
        );
        Ok(())
    })
}

#[test]
fn contained_broken_daemons_reach_one_node_which_is_rolled_back() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        break_the_canary(s, Defect::DaemonsCrash, "DaemonSet pod default/logs-").await?;
        s.policy("all", "{failure: {action: Rollback}}").await?;
        s.all_run(OLD).await?;
        s.says("node-1", "Halted", NEW).await?;
        assert_eq!((s.reboots(), s.view().ready("logs")), (vec![2, 0, 0], 3));
        Ok(())
    })
}

#[test]
fn taking_the_label_off_frees_an_unhealthy_node() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        break_the_canary(s, Defect::DaemonsCrash, "DaemonSet pod").await?;
        s.kubectl(&format!("label node node-1 {LABEL}-")).await?;
        s.until("it is let go", |view| !view.is_cordoned("node-1") && view.shadow("node-1").is_null()).await
    })
}

/// Whether nothing is on its way that a short health timeout could catch: no node to or from its reboot, and no pod
/// but on an updated node.
fn stands_still(view: &View) -> bool {
    let rests = |node: &String| {
        let is_out = view.is_cordoned(node) || view.shadow(node)["spec"]["state"] == "RebootedIntoUpdate";
        !is_out || view.status(node)["step"] == "Blocked"
    };
    let has_arrived = |pod: &Value| {
        let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
        pod["status"]["containerStatuses"][0]["ready"] == true || view.status(node)["current_version"] == NEW
    };
    view.nodes.keys().all(rests) && view.pods_of("web").all(has_arrived)
}

async fn break_the_apps(s: &Sandbox, defect: Defect, web: Workload) -> Result<()> {
    s.policy("all", "{rollout: {maxUnavailable: 2}}").await?;
    s.deploy(web).await?;
    s.publish_bad(NEW, defect)?;
    let doubts = |view: &View, node: &String| {
        view.status(node)["message"].as_str().is_some_and(|m| m.contains("was well before"))
    };
    s.until("a doubt stops the rollout", |view| view.nodes.keys().any(|node| doubts(view, node)) && stands_still(view))
        .await?;
    s.policy("all", "{rollout: {maxUnavailable: 2}, failure: {healthTimeout: 5s}}").await?;
    halted(s, "was well before 1.21.0").await
}

#[test]
fn contained_crashing_applications_reach_the_canary_and_one_wave_which_are_rolled_back() -> Result<()> {
    scenario(6).limit(2).run(async |s| {
        break_the_apps(s, Defect::AppsCrash, Workload::deployment("web", 18)).await?;
        s.policy("all", "{rollout: {maxUnavailable: 2}, failure: {action: Rollback}}").await?;
        let failed: Vec<_> =
            s.view().ledger()["releases"][NEW]["failures"].as_object().context("none")?.keys().cloned().collect();
        s.run(&Vec::from_iter(failed.iter().map(String::as_str)), OLD).await?;
        assert!(s.view().is_halted(NEW));
        s.policy("all", "{paused: true, rollout: {maxUnavailable: 2}}").await.map(drop)
    })
}

#[test]
fn contained_hanging_applications_under_a_budget_do_too_and_recovery_lifts_the_halt() -> Result<()> {
    scenario(6).limit(2).run(async |s| {
        break_the_apps(s, Defect::AppsHang, Workload::deployment("web", 18).budget(6)).await?;
        assert!(s.view().ready("web") >= 12 && s.reboots().iter().sum::<usize>() <= 3, "{:?}", s.reboots());
        s.policy("all", "{rollout: {maxUnavailable: 2}}").await?;
        s.release(NEW, |release| release.defect = None)?;
        s.until("every pod is Ready", |view| view.ready("web") == 18).await?;
        s.skip_recovery(NEW).await?;
        s.all_run(NEW).await
    })
}

/// Whether the ledger says that a node has gone down for its reboot. Only then does its deletion count.
fn is_known_to_be_down(s: &Sandbox, node: &str) -> bool {
    let ledger = s.view().ledger();
    let slot = ledger["slots"][node]["id"].as_str().unwrap_or_default();
    s.ledger_extensions()["slots"][slot]["down"] == true
}

#[test]
fn three_nodes_that_vanish_in_a_row_halt_the_release() -> Result<()> {
    scenario(4).set("controller.leaseDuration", "2s").run(async |s| {
        s.observer().halt_expected = true;
        (1..=4).try_for_each(|n| s.change_host(&format!("node-{n}"), |host| host.faults.boot_stalls = true))?;
        s.publish(NEW)?;
        for _ in 0..3 {
            assert!(!s.view().is_halted(NEW));
            let down = |view: &View| view.nodes.keys().find(|node| is_known_to_be_down(s, node)).cloned();
            s.until("one goes down", |view| down(view).is_some()).await?;
            let node = down(&s.view()).context("none")?;
            s.remove_node(&node).await?;
            s.until("its Node is gone", |view| view.node(&node).is_null()).await?;
        }
        halted(s, "3 nodes in a row").await
    })
}
