//! The agent copes with whatever state it finds its host in: staged images, a busy API, a reboot that stalls.

use crate::prelude::*;
use Command::{Activate, Prepare, Refresh};

/// A policy that skips [`NEWER`], so that an image of that version on a host is never the operator's.
const SKIP_NEWER: &str = "{version: {skip: [1.22.0]}}";

/// How many attempts the history of a node's shadow records.
fn attempts(s: &Sandbox, node: &str) -> usize {
    items(&s.view().status(node)["history"]).len()
}

#[test]
fn an_image_that_somebody_staged_or_activated_is_used_or_replaced() -> Result<()> {
    scenario(4).set("defaultPolicy.enabled", false).run(async |s| {
        // Before any policy exists, somebody leaves each host with a different image staged or activated.
        s.publish(NEW)?;
        s.run_on_host("node-1", &[Refresh, Prepare])?;
        s.run_on_host("node-2", &[Refresh, Prepare, Activate])?;
        s.run_on_host("node-3", &[Refresh])?;
        s.publish(NEWER)?;
        s.run_on_host("node-3", &[Prepare])?;
        s.run_on_host("node-4", &[Refresh, Prepare, Activate])?;
        s.until("every node is offered the newer version", |view| {
            view.nodes.keys().all(|node| view.status(node)["target_version"] == NEWER)
        })
        .await?;

        s.apply_policy("all", "{}").await?;
        s.wait_for_all_on(NEWER).await?;
        assert_eq!(s.reboots(), [1, 1, 1, 1]);
        let downloads = s.host("node-4", |host| host.downloads())?;
        assert_eq!(downloads, 2, "an image that somebody else activated is not trusted");
        Ok(())
    })
}

#[test]
fn a_lost_answer_to_the_reboot_is_no_failure() -> Result<()> {
    scenario(2).run(async |s| {
        s.change_host("node-1", |host| host.faults.loses_reboot_reply = true)?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(attempts(s, "node-1"), 1);
        Ok(())
    })
}

#[test]
fn a_slow_shutdown_brings_no_progress_no_failure_and_no_second_reboot() -> Result<()> {
    scenario(1).run(async |s| {
        s.change_host("node-1", |host| host.faults.shutdown_stalls = true)?;
        s.publish(NEW)?;
        s.until("node-1 is asked to reboot", |_| s.reboots() == [1]).await?;

        // A new agent knows only what the shadow says.
        s.agent("node-1")?.kill();
        let has_restarted = |pod: &Value| {
            let container = &pod["status"]["containerStatuses"][0];
            container["restartCount"] == 1 && container["ready"] == true
        };
        s.until("the agent is back", |view| view.pods.values().any(has_restarted)).await?;
        s.wait_for_reason("node-1", "Updating", "rebooting").await?;
        assert!(s.view().is_cordoned("node-1"));

        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.reboots(), [1]);
        Ok(())
    })
}

#[test]
fn a_host_that_is_busy_is_waited_for_quietly() -> Result<()> {
    scenario(1).run(async |s| {
        s.change_host("node-1", |host| host.faults.locked = true)?;
        s.publish(NEW)?;
        let before = s.host_requests("node-1")?;
        s.poll("the host has refused many requests", async || Ok(s.host_requests("node-1")? > before + 120)).await?;

        s.change_host("node-1", |host| host.faults.locked = false)?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(attempts(s, "node-1"), 1);
        let logs = s.logs("brupop-agent")?;
        assert!(!logs.lines().any(|line| line.contains("WARN") && line.contains("host")));
        Ok(())
    })
}

#[test]
fn an_agent_checks_at_start_and_watches_only_its_own_node_and_shadow() -> Result<()> {
    scenario(2).set("agent.updateCheckInterval", "1h").run(async |s| {
        s.publish(NEW)?;
        s.agent("node-1")?.kill();
        s.wait_for_version(&["node-1"], NEW).await?;
        assert_eq!(s.host("node-2", |host| host.commands.clone())?, [Refresh]);

        for event in s.audit()? {
            let user = &event["user"];
            if !string_contains(&user["username"], "agent") {
                continue;
            }
            let node = user["extra"]["authentication.kubernetes.io/node-name"][0].as_str().context("no node")?;
            let shadow = format!("brs-{node}");
            let allowed_names = [node, shadow.as_str(), "brupop-trust", "brupop-apiserver"];
            let name = event["objectRef"]["name"].as_str().unwrap_or_default();
            assert!(allowed_names.contains(&name), "{}", event["requestURI"]);
        }
        Ok(())
    })
}

#[test]
fn an_image_that_was_activated_by_hand_under_another_label_is_not_booted() -> Result<()> {
    scenario(1).set("agent.updateCheckInterval", "1h").run(async |s| {
        s.apply_policy("all", SKIP_NEWER).await?;
        s.publish(NEW)?;
        s.run_on_host("node-1", &[Refresh])?;
        s.publish(NEWER)?;
        // The host labels the image with the choice of its last refresh, and downloads the newest.
        s.run_on_host("node-1", &[Prepare, Activate])?;
        s.agent("node-1")?.kill();
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.host("node-1", |host| host.reboots.clone())?, [NEW.parse()?]);
        Ok(())
    })
}

#[test]
fn an_image_that_is_activated_by_hand_during_the_drain_is_not_booted() -> Result<()> {
    scenario(1).set("controller.retryBackoff", "100ms").run(async |s| {
        s.apply_policy("all", SKIP_NEWER).await?;
        s.deploy(anchor("node-1")).await?;
        s.publish(NEW)?;
        wait_until_anchor_is_evicted(s).await?;

        s.publish(NEWER)?;
        s.run_on_host("node-1", &[Prepare, Activate])?;
        release_anchor(s).await?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.host("node-1", |host| host.reboots.clone())?, [NEW.parse()?]);
        Ok(())
    })
}

#[test]
fn a_boot_into_a_third_version_is_not_blamed_on_the_release() -> Result<()> {
    scenario(2).run(async |s| {
        s.change_host("node-1", |host| host.faults.shutdown_stalls = true)?;
        s.apply_policy("all", SKIP_NEWER).await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.until("node-1 is asked to reboot", |_| s.reboots() == [1, 0]).await?;

        // Somebody activates another image while the host shuts down.
        s.publish(NEWER)?;
        s.run_on_host("node-1", &[Prepare, Activate])?;
        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        unhold(s).await?;
        s.wait_for_version(&["node-2"], NEW).await?;
        assert_contains(&s.view().status("node-1")["history"][0]["failure"]["message"], NEWER);
        assert!(!s.view().is_halted(NEW));
        Ok(())
    })
}

#[test]
fn a_release_that_is_recalled_during_the_drain_is_not_booted() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(anchor("node-1")).await?;
        s.publish(NEW)?;
        wait_until_anchor_is_evicted(s).await?;

        s.edit_release(NEW, |release| release.recalled = true)?;
        release_anchor(s).await?;
        s.wait_for_reason("node-1", "UpToDate", "").await?;
        assert_eq!(s.view().status("node-1")["history"][0]["failure"]["cause"], "Superseded");
        assert_eq!(s.reboots(), [0]);
        Ok(())
    })
}

#[test]
fn a_repository_that_is_down_for_a_moment_does_not_waste_the_drain() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(anchor("node-1")).await?;
        s.publish(NEW)?;
        wait_until_anchor_is_evicted(s).await?;

        s.edit_repository(|repository| repository.error = Some("Failed to fetch".into()));
        let before = s.host("node-1", |host| host.commands.len())?;
        release_anchor(s).await?;
        s.poll("the host has failed five times", async || {
            Ok(s.host("node-1", |host| host.commands.len())? >= before + 5)
        })
        .await?;

        s.edit_repository(|repository| repository.error = None);
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.observer().cordons, ["node-1"]);
        Ok(())
    })
}

#[test]
fn an_image_that_cannot_be_deactivated_keeps_its_node_cordoned_and_is_named() -> Result<()> {
    scenario(1).set("agent.rebootRetryInterval", "3s").run(async |s| {
        s.change_host("node-1", |host| host.faults.shutdown_stalls = true)?;
        s.publish(NEW)?;
        s.until("node-1 is asked to reboot", |_| s.reboots() == [1]).await?;

        // The host refuses another reboot, and needs the repository to deactivate the image.
        s.edit_repository(|repository| repository.error = Some("Failed to fetch".into()));
        s.change_host("node-1", |host| host.faults.refuses_reboot = true)?;
        s.until("node-1 says why", |view| {
            string_contains(&view.status("node-1")["message"], "the image of 1.21.0 is still activated")
        })
        .await?;
        assert_contains(&s.view().status("node-1")["message"], "Failed to fetch");
        assert_contains(s.brs("why node-1").await?, "Do not reboot the node");
        assert!(s.view().is_cordoned("node-1"));

        // The shutdown has been called off.
        s.change_host("node-1", |host| host.rebooting = false)?;
        s.edit_repository(|repository| repository.error = None);
        s.wait_for_reason("node-1", "BackingOff", "operation inhibited").await
    })
}
