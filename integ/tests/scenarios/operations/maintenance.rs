//! Scenarios for maintenance.

use super::{is_excluded_from_remediation, wait_for_metric, wait_for_phase, wait_until_in_service};
use crate::{
    audit_trail::{grant, report},
    plugin::exit_code,
    prelude::*,
};

#[test]
fn limit_a_node_keeps_its_slot_through_a_power_off_and_returns_once_it_is_healthy() -> Result<()> {
    scenario(3).run(async |s| {
        s.deploy(Workload::deployment("web", 3).pdb(1)).await?;
        s.deploy(Workload::daemon_set("logs")).await?;
        grant(s, "dana", "on-call").await?;
        assert_contains(s.brs("maintenance start node-1 --reason=disks --wait --as=dana").await?, "node-1 is empty");
        s.kubectl("wait nodeoperation node-1 --for=condition=Ready --timeout=0s").await?;
        let pods = s.kubectl("get pods -n default -l app=web --field-selector=spec.nodeName=node-1 -o name").await?;
        assert_eq!(pods, "");
        s.until("the Node tells other tools", |view| {
            view.maintenance_conditions("node-1").contains(&"Drained") && is_excluded_from_remediation(view, "node-1")
        })
        .await?;
        let status = s.brs("status").await?;
        assert_contains(&status, "node-1 is in maintenance since");
        assert_contains(&status, "for dana: disks");

        s.change_host("node-1", |host| host.faults.boot_stalls = true)?;
        s.crash_host("node-1")?;
        s.until("node-1 is off", |view| !brupop_integ::objects::is_ready(view.node("node-1"))).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-2", "Queued", "node-1 is in maintenance").await?;
        assert_contains(s.brs("why node-2").await?, "kubectl brs maintenance end node-1");
        wait_for_metric(s, r#"brupop_maintenance_held_updates{node="node-1"}"#, 2.0).await?;
        wait_for_metric(s, r#"brupop_operations{phase="InMaintenance",type="Maintenance"}"#, 1.0).await?;

        assert_eq!(exit_code(s, "maintenance end node-1 --wait --timeout=0s --as=dana").await?, Some(3));
        wait_for_phase(s, "node-1", "Verifying", "not Ready").await?;
        assert!(s.view().is_cordoned("node-1"));
        s.change_host("node-1", |host| host.faults.boot_stalls = false)?;
        s.wait_for_all_on(NEW).await?;

        assert!(s.view().operations.is_empty());
        assert_eq!(s.observer().max_out_of_service, 1);
        let rows = report(s, 4, &["node", "work", "outcome", "requestedBy", "reason"]).await?;
        assert!(items(&rows).contains(&json!(["node-1", "Maintenance", "Succeeded", "dana", "disks"])), "{rows}");
        Ok(())
    })
}

#[test]
fn why_points_a_node_that_is_held_and_cordoned_by_hand_to_maintenance_which_keeps_that_cordon() -> Result<()> {
    scenario(2).run(async |s| {
        s.observer().marked_by_others.insert("node-1".into());
        s.brs("hold node-1").await?;
        s.kubectl("cordon node-1").await?;
        assert_contains(s.brs("why node-1").await?, "kubectl brs maintenance start node-1");

        s.brs("maintenance start node-1").await?;
        s.brs("unhold node-1").await?;
        wait_for_phase(s, "node-1", "InMaintenance", "").await?;
        assert_contains(s.brs("maintenance end node-1 --wait").await?, "kubectl uncordon node-1");
        s.until("the slot is free", |view| view.ledger()["slots"]["node-1"].is_null()).await?;
        assert!(s.view().is_cordoned("node-1"));
        Ok(())
    })
}

#[test]
fn a_node_that_somebody_uncordons_is_drained_again_in_the_same_slot() -> Result<()> {
    scenario(2).run(async |s| {
        s.brs("maintenance start node-1 --wait").await?;
        let slot = s.view().ledger()["slots"]["node-1"].clone();
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        s.kubectl("uncordon node-1").await?;
        s.deploy(anchor("node-1").with_pod_spec("nodeSelector", json!({"kubernetes.io/hostname": "node-1"}))).await?;
        s.scale(CONTROLLER_DEPLOYMENT, 2).await?;

        wait_until_anchor_is_evicted(s).await?;
        wait_for_phase(s, "node-1", "Draining", "").await?;
        release_anchor(s).await?;
        wait_for_phase(s, "node-1", "InMaintenance", "").await?;
        assert_eq!(s.view().ledger()["slots"]["node-1"], slot);
        s.brs("maintenance end node-1 --wait").await?;
        wait_until_in_service(s, "node-1").await
    })
}

#[test]
fn cleanup_waits_for_the_end_of_a_maintenance() -> Result<()> {
    scenario(2).run(async |s| {
        s.brs("maintenance start node-1 --wait").await?;
        let output = s.plugin()?.args(["cleanup", "--timeout=2s"]).output().await?;
        assert!(!output.status.success());
        assert_contains(String::from_utf8([output.stdout, output.stderr].concat())?, "kubectl brs maintenance end");
        assert!(s.view().is_cordoned("node-1"));

        s.brs("maintenance end node-1").await?;
        s.brs("cleanup").await?;
        wait_until_in_service(s, "node-1").await?;
        s.until("the request is gone", |view| view.operations.is_empty()).await
    })
}

#[test]
fn with_no_controller_cleanup_returns_a_node_only_after_its_maintenance_has_ended() -> Result<()> {
    scenario(2).run(async |s| {
        s.brs("maintenance start node-1 --wait").await?;
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        let output = s.plugin()?.args(["cleanup"]).output().await?;
        assert_contains(String::from_utf8([output.stdout, output.stderr].concat())?, "it is in maintenance");
        assert_eq!(s.kubectl("get node node-1 -o jsonpath={.spec.unschedulable}").await?, "true");

        s.brs("maintenance end node-1").await?;
        grant(s, "dana", "on-call").await?;
        s.brs("cleanup --as=dana").await?;
        wait_until_in_service(s, "node-1").await?;
        s.until("the request is gone", |view| view.operations.is_empty()).await
    })
}
