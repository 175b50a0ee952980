//! Scenarios in which a policy wants another version than the host would choose, so that the agent must change the
//! host's settings. The observer checks that the settings are put back.

use crate::prelude::*;

#[test]
fn a_range_gets_its_newest_and_nothing_starts_until_the_pin_is_edited() -> Result<()> {
    scenario(2).run(async |s| {
        s.apply_policy("all", "{version: {allow: 'v1.20.0'}}").await?;
        for version in ["1.19.0", "1.20.3", NEW] {
            s.publish(version)?;
        }
        s.wait_for_reason("node-1", "UpToDate", "the policy does not allow 1.21.0").await?;
        assert_eq!(s.host("node-1", |host| host.downloads())?, 0);

        s.apply_policy("all", "{version: {allow: 1.20.x}}").await?;
        s.wait_for_all_on("1.20.3").await?;
        s.apply_policy("all", "{version: {allow: 1.19.0}}").await?;
        s.wait_for_all_on("1.19.0").await
    })
}

#[test]
fn a_host_that_its_owner_locked_goes_to_that_version_and_says_so() -> Result<()> {
    scenario(2).run(async |s| {
        s.change_host("node-1", |host| host.settings.version_lock = "v1.21.0".into())?;
        s.until("the lock is seen", |view| view.status("node-1")["agent"]["version_lock"] == "v1.21.0").await?;
        s.publish(NEWER)?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-1"], NEW).await?;
        s.wait_for_version(&["node-2"], NEWER).await?;
        s.apply_policy("all", "{version: {allow: 1.22.0}}").await?;
        s.wait_for_reason("node-1", "LockedByHost", "v1.21.0").await
    })
}

#[test]
fn a_download_that_is_withdrawn_or_superseded_before_its_turn_is_not_installed() -> Result<()> {
    // Hosts make no periodic check here, so only the check at a node's admission can find that the release is gone.
    scenario(2).set("agent.updateCheckInterval", "1h").run(async |s| {
        s.deploy(anchor("node-1")).await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        // An agent checks for updates when it starts.
        for agent in s.processes("agent") {
            agent.kill();
        }
        wait_until_anchor_is_evicted(s).await?;
        unhold(s).await?;
        s.until("node-2 has downloaded the release", |view| view.status("node-2")["agent"]["downloaded"] == NEW)
            .await?;

        s.edit_release(NEW, |release| release.recalled = true)?;
        s.publish("1.20.1")?;
        hold(s, "node-1").await?;

        s.wait_for_version(&["node-2"], "1.20.1").await?;
        assert_eq!(s.reboots(), [0, 1]);
        release_anchor(s).await
    })
}

#[test]
fn hosts_leave_a_release_that_is_recalled() -> Result<()> {
    scenario(1).run(async |s| {
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        s.edit_release(NEW, |release| release.recalled = true)?;
        s.wait_for_all_on(OLD).await
    })
}

#[test]
fn waves_are_waited_for_unless_the_policy_ignores_them() -> Result<()> {
    scenario(2).run(async |s| {
        s.edit_release(NEW, |release| release.held_from = ["node-2".into()].into())?;
        s.wait_for_version(&["node-1"], NEW).await?;
        s.wait_for_reason("node-2", "NotOffered", "its release wave has not come").await?;

        // The next release has reached no host, so an agent has to look past the waves to find it.
        s.edit_release(NEWER, |release| release.held_from = ["node-1".into(), "node-2".into()].into())?;
        s.apply_policy("all", "{version: {ignoreWaves: true, skip: [1.21.0]}}").await?;
        s.wait_for_all_on(NEWER).await
    })
}

#[test]
fn an_expedited_fix_skips_waves_age_windows_and_gates_but_not_a_freeze_unless_told_to() -> Result<()> {
    let freezes = json!([{"from": "2020-01-01", "until": "2099-01-01", "reason": "year end"}]);
    // Each of these sections alone would keep every node from an ordinary update.
    let version = "version: {minAge: 7d, after: [nobody]}";
    let schedule = "schedule: {windows: [{cron: '0 0 0 1 1 * 2099'}]}";
    let gates = "gates: {blockingPods: [{}]}";
    let policy_with = |expedite: &str| format!("{{{version}, {schedule}, {gates}, expedite: {{{expedite}}}}}");

    scenario(2).set("fleet.freezes", freezes).run(async |s| {
        s.deploy(Workload::daemon_set("backup")).await?;
        s.edit_release(NEW, |release| release.held_from = ["node-1".into(), "node-2".into()].into())?;
        let expedite = format!("version: {NEW}, until: '2098-01-01'");
        s.apply_policy("all", &policy_with(&expedite)).await?;
        s.wait_for_reason("node-1", "Frozen", "year end").await?;

        s.apply_policy("all", &policy_with(&format!("{expedite}, crossFreezes: true"))).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn ignoring_waves_while_a_release_is_on_offer_updates_every_node_with_few_writes() -> Result<()> {
    scenario(3).run(async |s| {
        s.apply_policy("all", "{paused: true}").await?;
        s.publish(NEW)?;
        s.until("every host is offered the release", |view| {
            view.nodes.keys().all(|node| view.status(node)["target_version"] == NEW)
        })
        .await?;
        s.apply_policy("all", "{version: {ignoreWaves: true}}").await?;
        s.wait_for_all_on(NEW).await?;

        let is_node_patch = |event: &&Value| event["verb"] == "patch" && event["objectRef"]["resource"] == "nodes";
        // The agent looks past the waves at every tenth check, which here is every ten seconds. Each look takes two
        // patches of the Node.
        let patches = s.audit()?.iter().filter(is_node_patch).count();
        assert!(patches < 3 * 50, "the Nodes were patched {patches} times");
        Ok(())
    })
}
