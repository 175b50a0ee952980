//! A bad chart value, a dead node or a leftover pod never leaves the cluster without a controller that says why.

use crate::{mid_update::stall_in_shutdown, prelude::*};

#[test]
fn with_a_bad_value_the_controller_finishes_what_is_under_way_starts_nothing_and_says_why() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_shutdown(s).await?;

        // No schema can tell that a freeze ends before it begins.
        s.upgrade("fleet", json!({"freezes": [{"from": "2020-03-09", "until": "2020-03-02"}]})).await?;
        s.kubectl(&format!("rollout status deployment/{CONTROLLER_DEPLOYMENT} --timeout=2m")).await?;
        s.until("the policy says why", |view| view.policy_status("default")["reason"] == "InvalidPolicy").await?;

        // The update that is under way ends, and no other starts.
        unhold(s).await?;
        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        s.wait_for_version(&["node-1"], NEW).await?;
        let message = "no update starts until the chart's values are corrected: FLEET_FREEZES";
        s.wait_for_reason("node-2", "InvalidPolicy", message).await?;
        let findings = s.brs("doctor").await.err().context("doctor found nothing")?;
        assert_contains(findings, "the controller starts no update");
        assert_eq!(s.reboots(), [1, 0]);

        s.upgrade("fleet", json!({})).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn an_upgrade_does_not_wait_for_a_controller_on_a_dead_node() -> Result<()> {
    scenario(2).set("controller.replicas", 1).set("controller.leaseDuration", "2s").run(async |s| {
        let old_leader = s.leader().await?;
        s.change_host(old_leader.node(), |host| host.faults.boot_stalls = true)?;
        s.crash_host(old_leader.node())?;
        // Kubernetes would taint the dead node, but the sandbox does not run the controller that does so.
        s.kubectl(&format!("taint node {} node.kubernetes.io/unreachable:NoSchedule", old_leader.node())).await?;

        s.upgrade("max_concurrent_updates", 2).await?;
        s.poll("a new controller leads", async || Ok(s.leader().await?.pod() != old_leader.pod())).await?;
        assert!(s.view().pods.contains_key(&old_leader.pod()));
        s.change_host(old_leader.node(), |host| host.faults.boot_stalls = false)
    })
}

#[test]
fn nothing_starts_while_a_pod_of_brupops_controller_may_be_running() -> Result<()> {
    scenario(1).run(async |s| {
        let container = json!({"name": "brupop", "image": "simulated"});
        let metadata = json!({"name": "old", "labels": {"brupop.bottlerocket.aws/component": "brupop-controller"}});
        let pod = json!({"metadata": metadata, "spec": {"containers": [container]}});
        s.request("POST", &format!("/api/v1/namespaces/{NAMESPACE}/pods"), Some(pod)).await?;
        s.until("the controller has seen the pod", |view| view.policy_status("default")["reason"] == "Paused").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Paused", "the pod of Brupop's old controller").await?;

        s.kubectl("delete pod old").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn doctor_notes_hooks_that_no_policy_uses_and_finds_a_setting_on_the_wrong_program() -> Result<()> {
    scenario(2).set("hooks.enabled", true).run(async |s| {
        retry_until_ok(s, "doctor finds nothing", async || s.brs("doctor").await).await?;
        let report: Value = serde_json::from_str(&s.brs("doctor -o json").await?)?;
        assert_eq!(report["findings"], json!([]));
        assert_contains(&report["notes"][0], "no policy uses a hook");

        s.apply_policy("all", "{hooks: {beforeDrain: [backup]}}").await?;
        assert!(!s.brs("doctor").await?.contains("no policy uses a hook"));

        s.kubectl("set env daemonset/brupop-agent EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC=30").await?;
        let findings = s.brs("doctor").await.err().context("doctor found nothing")?;
        assert_contains(findings, "is set on the agents, where it has no effect");
        wait_for_log(s, "brupop-agent", "has no effect on the agent").await
    })
}

#[test]
fn with_a_bad_cron_or_an_empty_window_the_controller_runs_and_says_why() -> Result<()> {
    scenario(1).run(async |s| {
        s.upgrade("scheduler_cron_expression", "* * 25 * * * *").await?;
        s.kubectl(&format!("rollout status deployment/{CONTROLLER_DEPLOYMENT} --timeout=2m")).await?;
        s.until("the policy says why", |view| view.policy_status("default")["reason"] == "InvalidPolicy").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "InvalidPolicy", "SCHEDULER_CRON_EXPRESSION").await?;

        let window = "SCHEDULER_CRON_EXPRESSION= UPDATE_WINDOW_START=9:0:0 UPDATE_WINDOW_STOP=9:0:0";
        s.kubectl(&format!("set env deployment/{CONTROLLER_DEPLOYMENT} {window}")).await?;
        s.wait_for_reason("node-1", "InvalidPolicy", "UPDATE_WINDOW_START").await?;
        assert_eq!(s.reboots(), [0]);
        Ok(())
    })
}
