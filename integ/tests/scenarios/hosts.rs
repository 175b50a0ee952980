//! The agent copes with whatever state it finds its host in.

use crate::prelude::*;
use Command::{Activate, Prepare, Refresh};

#[test]
fn an_image_that_somebody_staged_or_activated_is_used_or_replaced() -> Result<()> {
    scenario(4).set("defaultPolicy.enabled", false).run(async |s| {
        s.publish(NEW)?;
        s.run_on_host("node-1", &[Refresh, Prepare])?;
        s.run_on_host("node-2", &[Refresh, Prepare, Activate])?;
        s.run_on_host("node-3", &[Refresh])?;
        s.publish(NEWER)?;
        s.run_on_host("node-3", &[Prepare])?;
        s.run_on_host("node-4", &[Refresh, Prepare, Activate])?;
        s.until("all have seen it", |view| view.nodes.keys().all(|node| view.status(node)["target_version"] == NEWER))
            .await?;

        s.policy("all", "{}").await?;
        s.all_run(NEWER).await?;
        assert_eq!(s.reboots(), [1, 1, 1, 1]);
        assert_eq!(s.host("node-4", |host| host.downloads())?, 1, "the right image was activated already");
        Ok(())
    })
}

#[test]
fn a_lost_answer_to_the_reboot_is_no_failure() -> Result<()> {
    scenario(2).run(async |s| {
        s.change_host("node-1", |host| host.faults.loses_reboot_reply = true)?;
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        assert_eq!(s.view().status("node-1")["history"].as_array().map(Vec::len), Some(1));
        Ok(())
    })
}

#[test]
fn a_slow_shutdown_brings_no_progress_no_failure_and_no_second_reboot() -> Result<()> {
    scenario(1).run(async |s| {
        s.change_host("node-1", |host| host.faults.shutdown_stalls = true)?;
        s.publish(NEW)?;
        s.until("it is asked to reboot", |_| s.reboots() == [1]).await?;
        // A new agent knows only what the shadow says.
        s.agent("node-1")?.kill();
        let restarted = |status: &Value| status["restartCount"] == 1 && status["ready"] == true;
        s.until("it is back", |view| view.pods.values().any(|pod| restarted(&pod["status"]["containerStatuses"][0])))
            .await?;
        s.says("node-1", "Updating", "rebooting").await?;
        assert!(s.view().is_cordoned("node-1"));

        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        s.all_run(NEW).await?;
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
        s.poll("it has been refused many times", async || Ok(s.host_requests("node-1")? > before + 120)).await?;
        s.change_host("node-1", |host| host.faults.locked = false)?;
        s.all_run(NEW).await?;
        assert_eq!(s.view().status("node-1")["history"].as_array().map(Vec::len), Some(1));
        assert!(!s.logs("brupop-agent")?.lines().any(|line| line.contains("WARN") && line.contains("host")));
        Ok(())
    })
}

#[test]
fn an_agent_checks_at_start_and_watches_only_its_own_node_and_shadow() -> Result<()> {
    scenario(2).set("agent.updateCheckInterval", "1h").run(async |s| {
        s.publish(NEW)?;
        s.agent("node-1")?.kill();
        s.run(&["node-1"], NEW).await?;
        assert_eq!(s.host("node-2", |host| host.commands.clone())?, [Refresh]);

        let audit = s.audit()?;
        let by_agents =
            audit.iter().filter(|event| event["user"]["username"].as_str().is_some_and(|user| user.contains("agent")));
        for event in by_agents {
            let node =
                event["user"]["extra"]["authentication.kubernetes.io/node-name"][0].as_str().context("no node")?;
            let name = &event["objectRef"]["name"];
            assert!(
                *name == node || *name == format!("brs-{node}") || name == "brupop-trust" || name == "brupop-apiserver",
                "{}",
                event["requestURI"]
            );
        }
        Ok(())
    })
}
