//! Installing something other than the host's own choice. The observer checks that its settings are put back.

use crate::prelude::*;

#[test]
fn a_range_gets_its_newest_and_an_edit_of_the_pin_is_the_only_trigger() -> Result<()> {
    scenario(2).run(async |s| {
        s.policy("all", "{version: {allow: 'v1.20.0'}}").await?;
        ["1.19.0", "1.20.3", NEW].iter().try_for_each(|version| s.publish(version))?;
        s.says("node-1", "UpToDate", "the policy does not allow 1.21.0").await?;
        assert_eq!(s.host("node-1", |host| host.downloads())?, 0);

        s.policy("all", "{version: {allow: 1.20.x}}").await?;
        s.all_run("1.20.3").await?;
        s.policy("all", "{version: {allow: 1.19.0}}").await?;
        s.all_run("1.19.0").await
    })
}

#[test]
fn a_host_that_its_owner_locked_goes_to_that_version_and_says_so() -> Result<()> {
    scenario(2).run(async |s| {
        s.change_host("node-1", |host| host.settings.version_lock = "v1.21.0".into())?;
        s.until("the lock is seen", |view| view.status("node-1")["agent"]["version_lock"] == "v1.21.0").await?;
        s.publish(NEWER).and(s.publish(NEW))?;
        s.run(&["node-1"], NEW).await?;
        s.run(&["node-2"], NEWER).await?;
        s.policy("all", "{version: {allow: 1.22.0}}").await?;
        s.says("node-1", "LockedByHost", "v1.21.0").await
    })
}

#[test]
fn a_download_that_is_withdrawn_or_superseded_before_its_turn_is_not_installed() -> Result<()> {
    // With no further checks, only the one at a node's turn can tell.
    scenario(2).set("agent.updateCheckInterval", "1h").run(async |s| {
        s.deploy(anchor("node-1")).await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.processes("agent").iter().for_each(|agent| agent.kill());
        drain_is_held(s).await?;
        unhold(s).await?;
        s.until("node-2 has it", |view| view.status("node-2")["agent"]["downloaded"] == NEW).await?;
        s.release(NEW, |release| release.recalled = true)?;
        s.publish("1.20.1")?;
        s.kubectl("annotate node node-1 brupop.bottlerocket.aws/hold=").await?;

        s.run(&["node-2"], "1.20.1").await?;
        assert_eq!(s.reboots(), [0, 1]);
        let_go(s).await
    })
}

#[test]
fn hosts_leave_a_release_that_is_recalled() -> Result<()> {
    scenario(1).run(async |s| {
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        s.release(NEW, |release| release.recalled = true)?;
        s.all_run(OLD).await
    })
}

#[test]
fn waves_are_waited_for_unless_the_policy_ignores_them() -> Result<()> {
    scenario(2).run(async |s| {
        s.release(NEW, |release| release.held_from = ["node-2".into()].into())?;
        s.run(&["node-1"], NEW).await?;
        s.says("node-2", "NotOffered", "its release wave has not come").await?;

        // This one has reached no host, so somebody has to look behind the waves for it.
        s.release(NEWER, |release| release.held_from = ["node-1".into(), "node-2".into()].into())?;
        s.policy("all", "{version: {ignoreWaves: true, skip: [1.21.0]}}").await?;
        s.all_run(NEWER).await
    })
}

#[test]
fn an_expedited_fix_skips_waves_age_windows_and_gates_but_not_a_freeze_unless_told_to() -> Result<()> {
    scenario(2).set("fleet.freezes", json!([{"from": "2020-01-01", "until": "2099-01-01", "reason": "year end"}])).run(async |s| {
        s.deploy(Workload::daemon_set("backup")).await?;
        s.release(NEW, |release| release.held_from = ["node-1".into(), "node-2".into()].into())?;
        let strict = "version: {minAge: 7d, after: [nobody]}, schedule: {windows: [{cron: '0 0 0 1 1 * 2099'}]}, gates: {blockingPods: [{}]}";
        s.policy("all", &format!("{{{strict}, expedite: {{version: {NEW}, until: '2098-01-01'}}}}")).await?;
        s.says("node-1", "Frozen", "year end").await?;
        s.policy("all", &format!("{{{strict}, expedite: {{version: {NEW}, until: '2098-01-01', crossFreezes: true}}}}")).await?;
        s.all_run(NEW).await
    })
}

#[test]
fn production_follows_staging_once_the_release_is_old_enough() -> Result<()> {
    scenario(3).limit(2).run(async |s| {
        s.kubectl("label node node-3 pool=staging").await?;
        s.policy("staging", "{nodeSelector: {matchLabels: {pool: staging}}, priority: 1, version: {minAge: 7d}}")
            .await?;
        s.policy("production", "{version: {after: [staging]}}").await?;
        s.publish(NEW)?;
        s.says("node-3", "TooNew", "1.21.0 is too new until").await?;
        s.says("node-1", "AwaitingPolicy", "policy staging has not finished").await?;
        s.policy("staging", "{nodeSelector: {matchLabels: {pool: staging}}, priority: 1, version: {minAge: 3s}}")
            .await?;
        s.all_run(NEW).await?;
        assert_eq!(
            (s.observer().cordons[0].clone(), s.view().policy("default")["nodes"].clone()),
            ("node-3".into(), json!(0))
        );
        Ok(())
    })
}

#[test]
fn ignoring_waves_while_a_release_is_on_offer_updates_every_node_with_few_writes() -> Result<()> {
    scenario(3).run(async |s| {
        s.policy("all", "{paused: true}").await?;
        s.publish(NEW)?;
        s.until("it is on offer", |view| view.nodes.keys().all(|node| view.status(node)["target_version"] == NEW))
            .await?;
        s.policy("all", "{version: {ignoreWaves: true}}").await?;
        s.all_run(NEW).await?;
        let is_node_patch = |event: &&Value| event["verb"] == "patch" && event["objectRef"]["resource"] == "nodes";
        // The agent looks past the waves at every tenth check, which here is every ten seconds, and that takes two.
        let patches = s.audit()?.iter().filter(is_node_patch).count();
        assert!(patches < 3 * 50, "the Nodes were patched {patches} times");
        Ok(())
    })
}

#[test]
fn a_version_as_image_names_spell_it_means_that_version() -> Result<()> {
    scenario(1).run(async |s| {
        s.policy("all", "{version: {skip: [1.21.0-0a1b2c3d]}}").await?;
        s.publish(NEW)?;
        s.says("node-1", "UpToDate", NEW).await?;
        s.policy("all", "{version: {allow: v1.21.0-0a1b2c3d}}").await?;
        s.all_run(NEW).await
    })
}
