//! Scenarios for requested reboots.

use super::{
    apply_operation, is_excluded_from_remediation, reboot_spec, wait_for_metric, wait_for_phase,
    wait_for_request_reason, wait_until_in_service,
};
use crate::{
    audit_trail::{grant, report},
    gates::hook,
    plugin::{exit_code, json_output},
    prelude::*,
};

async fn wait_until_all_succeed(s: &Sandbox) -> Result<()> {
    let has_succeeded = |view: &View, node: &String| {
        view.has_phase(node, "Succeeded", "") && view.operation(node)["status"]["admission"].is_null()
    };
    s.until("every reboot has succeeded", |view| view.nodes.keys().all(|node| has_succeeded(view, node))).await
}

#[test]
fn limit_a_pool_reboots_one_node_first_and_the_report_says_who_asked() -> Result<()> {
    scenario(4).limit(2).run(async |s| {
        s.deploy(Workload::deployment("web", 4).pdb(2)).await?;
        s.deploy(Workload::daemon_set("logs")).await?;
        grant(s, "dana", "on-call").await?;
        let preview = s.brs("reboot --policy default --dry-run --as=dana").await?;
        assert_contains(preview, "4 nodes");
        assert_eq!(s.kubectl("get nodeoperations -o name").await?, "");

        for node in 1..=4 {
            s.change_host(&format!("node-{node}"), |host| host.faults.shutdown_stalls = true)?;
        }
        s.brs("reboot --policy default --reason=kernel-arguments --as=dana").await?;
        let count =
            |view: &View, phase, text| view.nodes.keys().filter(|node| view.has_phase(node, phase, text)).count();
        s.until("three nodes wait for the first", |view| {
            count(view, "Rebooting", "") == 1 && count(view, "Pending", "the first node") == 3
        })
        .await?;
        assert_contains(s.brs("status").await?, "To be rebooted");
        assert_contains(s.brs("plan").await?, "reboot");
        for node in 1..=4 {
            s.change_host(&format!("node-{node}"), |host| host.faults.shutdown_stalls = false)?;
        }
        s.kubectl("wait nodeoperations --all --for=condition=Ready --timeout=2m").await?;
        wait_until_all_succeed(s).await?;

        assert_eq!(s.reboots(), [1, 1, 1, 1]);
        assert_eq!(s.observer().max_out_of_service, 2);
        let row = json!(["Reboot", OLD, OLD, "Succeeded", "dana", "kernel-arguments"]);
        let rows = report(s, 4, &["work", "from", "to", "outcome", "requestedBy", "reason"]).await?;
        assert_eq!(rows, json!([row, row, row, row]));
        let history = json_output(s, "history node-1").await?;
        assert_contains(history, r#""work":"Reboot""#);
        Ok(())
    })
}

#[test]
fn a_reboot_from_git_waits_for_its_window_happens_once_and_is_replaced_by_the_plugin() -> Result<()> {
    scenario(2).run(async |s| {
        s.observer().second_reboot_expected = true;
        s.apply_policy("all", "{schedule: {windows: [{cron: '0 0 0 1 1 * 2099', duration: 1d}]}}").await?;
        let mut spec = reboot_spec(s, "node-1");
        apply_operation(s, "node-1", spec.clone()).await?;
        wait_for_request_reason(s, "node-1", "OutsideWindow").await?;
        assert_contains(brs_error(s, "reboot node-1 --now").await?, "has asked for the reboot of node-1 already");

        spec["now"] = json!(true);
        apply_operation(s, "node-1", spec.clone()).await?;
        wait_for_phase(s, "node-1", "Succeeded", "").await?;
        wait_until_in_service(s, "node-1").await?;
        wait_for_metric(s, r#"brupop_operation_attempts_total{outcome="Succeeded",type="Reboot"}"#, 1.0).await?;

        s.kubectl("delete nodeoperation node-1").await?;
        apply_operation(s, "node-1", spec).await?;
        wait_for_request_reason(s, "node-1", "OtherBoot").await?;
        assert_eq!(s.reboots(), [1, 0]);

        s.brs("hold node-1").await?;
        s.brs("reboot node-1 --now").await?;
        wait_for_request_reason(s, "node-1", "Held").await?;
        s.brs("unhold node-1").await?;
        wait_for_request_reason(s, "node-1", "Rebooted").await?;
        assert_eq!(s.reboots(), [2, 0]);
        Ok(())
    })
}

#[test]
fn a_node_that_is_due_an_update_too_reboots_once_and_other_tools_are_told() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(anchor("node-1")).await?;
        hold(s, "node-1 node-2").await?;
        s.publish(NEW)?;
        s.until("node-1 is offered the release", |view| view.status("node-1")["agent"]["chosen"] == NEW).await?;
        s.brs("reboot node-1").await?;
        wait_for_request_reason(s, "node-1", "Held").await?;
        s.brs("unhold node-1").await?;

        wait_until_anchor_is_evicted(s).await?;
        s.until("the Node tells of its drain", |view| {
            view.maintenance_conditions("node-1").contains(&"DrainInProgress")
                && is_excluded_from_remediation(view, "node-1")
        })
        .await?;
        release_anchor(s).await?;
        s.wait_for_version(&["node-1"], NEW).await?;
        wait_for_phase(s, "node-1", "Succeeded", "").await?;
        wait_until_in_service(s, "node-1").await?;
        assert_eq!(s.reboots(), [1, 0]);
        Ok(())
    })
}

#[test]
fn contained_a_node_that_does_not_come_back_stops_its_pool_until_a_retry() -> Result<()> {
    scenario(3).limit(2).run(async |s| {
        s.observer().halt_expected = true;
        s.apply_policy("all", "{failure: {healthTimeout: 1s}, rollout: {maxUnavailable: 2}}").await?;
        hold(s, "node-2 node-3").await?;
        s.change_host("node-1", |host| host.faults.boot_stalls = true)?;
        s.brs("reboot --policy all").await?;
        wait_for_phase(s, "node-1", "Unhealthy", "").await?;
        s.apply_policy("all", "{rollout: {maxUnavailable: 2}}").await?;
        unhold(s).await?;

        wait_for_request_reason(s, "node-2", "Halted").await?;
        wait_for_metric(s, r#"brupop_reboots_stopped{policy="all"}"#, 2.0).await?;
        assert_contains(s.brs("why node-2").await?, "kubectl brs retry --policy all");
        assert_eq!(exit_code(s, "doctor").await?, Some(1));
        assert!(!s.view().is_halted(OLD));

        s.change_host("node-1", |host| host.faults.boot_stalls = false)?;
        wait_until_in_service(s, "node-1").await?;
        next_pass(s).await?;
        assert_eq!(s.reboots(), [1, 0, 0]);
        s.brs("retry --policy all").await?;
        wait_until_all_succeed(s).await?;
        assert_eq!(s.reboots(), [1, 1, 1]);
        Ok(())
    })
}

#[test]
fn a_reboot_runs_the_hooks_and_surges_a_lone_replica() -> Result<()> {
    scenario(2).set("surge.enabled", true).run(async |s| {
        s.kubectl("taint node node-2 keep=off:NoSchedule").await?;
        s.deploy(Workload::deployment("web", 1).starts_in(700).pdb(0)).await?;
        s.kubectl("taint node node-2 keep-").await?;
        hook(s, "noout", "lingers").await?;
        hook(s, "smoke", "lingers").await?;
        s.apply_policy("all", "{availability: {surge: {}}, hooks: {beforeDrain: [noout], afterReboot: [smoke]}}")
            .await?;
        s.brs("reboot node-1").await?;

        for (name, phase, reboots) in [("noout", "Preparing", [0, 0]), ("smoke", "Verifying", [1, 0])] {
            s.until("the hook runs", |view| view.ready_pods(name) == 1 && view.has_phase("node-1", phase, name))
                .await?;
            assert_eq!(s.reboots(), reboots);
            s.kubectl(&format!("annotate pods -l app={name} sandbox/lingers-")).await?;
        }
        wait_for_phase(s, "node-1", "Succeeded", "").await?;
        assert_eq!(s.observer().downtimes, ["noout", "smoke"]);
        Ok(())
    })
}

#[test]
fn no_trace_of_a_reboot_that_is_deleted_during_its_drain() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(anchor("node-1")).await?;
        s.brs("reboot node-1").await?;
        wait_until_anchor_is_evicted(s).await?;
        s.kubectl("delete nodeoperation node-1 --timeout=2m").await?;
        wait_until_in_service(s, "node-1").await?;

        // The drain could end now, if it were still going on.
        release_anchor(s).await?;
        s.until("the anchor is gone", |view| !view.pods.contains_key("anchor")).await?;
        s.brs("reboot node-2").await?;
        wait_for_phase(s, "node-2", "Succeeded", "").await?;
        assert_eq!(s.reboots(), [0, 1]);
        Ok(())
    })
}

#[test]
fn crash_only_a_reboot_outlasts_the_loss_of_every_program_during_its_drain() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(anchor("node-1")).await?;
        s.brs("reboot node-1").await?;
        wait_until_anchor_is_evicted(s).await?;
        s.agent("node-1")?.kill();
        for apiserver in s.processes("apiserver") {
            apiserver.kill();
        }
        restart_controllers(s).await?;
        release_anchor(s).await?;

        wait_for_phase(s, "node-1", "Succeeded", "").await?;
        assert_eq!(s.reboots(), [1, 0]);
        assert_eq!(s.observer().cordons, ["node-1"]);
        Ok(())
    })
}
