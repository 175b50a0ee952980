//! The operator leaves no trace: it removes every mark that it put on a node, and no mark of anybody else.
//!
//! Many of these scenarios need no last assertion, because the observer fails any scenario that leaves a mark behind.

use crate::{
    mid_update::{stall_in_drain, stall_in_shutdown},
    prelude::*,
};

const SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// Removes the label that makes node-1 managed.
async fn unlabel(s: &Sandbox) -> Result<()> {
    s.kubectl(&format!("label node node-1 {MANAGED_LABEL}-")).await?;
    Ok(())
}

/// Waits until node-1 has neither a shadow nor an agent.
async fn wait_until_unmanaged(s: &Sandbox) -> Result<()> {
    s.until("node-1's shadow and agent are gone", |view| view.shadow("node-1").is_null() && s.agent("node-1").is_err())
        .await
}

#[test]
fn no_trace_marks_that_were_there_before_stay() -> Result<()> {
    scenario(1).set("exclude_from_lb_wait_time_in_sec", 1).run(async |s| {
        s.observer().marked_by_others.insert("node-1".into());
        s.kubectl(&format!("label node node-1 {LOAD_BALANCER_LABEL}=True")).await?;
        s.kubectl(&format!("annotate node node-1 {SCALE_DOWN}=true")).await?;
        let before = s.request("GET", "/api/v1/nodes/node-1", None).await?;

        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        let after = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        for part in ["/metadata/labels", "/metadata/annotations", "/spec"] {
            assert_eq!(after.pointer(part), before.pointer(part));
        }
        Ok(())
    })
}

#[test]
fn no_trace_marks_that_others_add_during_the_update_stay() -> Result<()> {
    scenario(2).set("exclude_from_lb_wait_time_in_sec", 1).run(async |s| {
        s.observer().marked_by_others.insert("node-1".into());
        stall_in_drain(s).await?;

        // Others take over the label, and become a second owner of the cordon by a server-side apply.
        s.kubectl(&format!("label --overwrite node node-1 {LOAD_BALANCER_LABEL}=karpenter")).await?;
        let cordon = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": "node-1"},
            "spec": {"unschedulable": true},
        });
        let manifest = s.path("cordon.json");
        std::fs::write(&manifest, cordon.to_string())?;
        s.kubectl(&format!("apply --server-side --field-manager=repairs -f {}", manifest.display())).await?;
        release_anchor(s).await?;
        s.wait_for_version(&["node-1"], NEW).await?;

        let node = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        assert_eq!(node["spec"]["unschedulable"], true);
        assert_eq!(node["metadata"]["labels"][LOAD_BALANCER_LABEL], "karpenter");
        assert!(node["metadata"]["annotations"].is_null(), "{}", node["metadata"]["annotations"]);
        Ok(())
    })
}

#[test]
fn no_trace_the_label_comes_off_during_a_pinned_download() -> Result<()> {
    scenario(2).run(async |s| {
        s.change_host("node-1", |host| host.faults.download_stalls = true)?;
        hold(s, "node-2").await?;
        s.apply_policy("all", &format!("{{version: {{allow: '{NEW}'}}}}")).await?;
        s.publish(NEW)?;
        s.publish(NEWER)?;
        s.until("node-1 downloads under a pin", |_| is_downloading(s, "node-1")).await?;
        assert_eq!(s.host("node-1", |host| host.settings.version_lock.clone())?, "v1.21.0");

        unlabel(s).await?;
        s.until("the order is withdrawn", |view| view.shadow("node-1")["spec"] == json!({"state": "Idle"})).await?;
        s.agent("node-1")?.kill();
        s.change_host("node-1", |host| host.faults.download_stalls = false)?;
        wait_until_unmanaged(s).await
    })
}

#[test]
fn no_trace_the_label_comes_off_during_the_wait_for_load_balancers() -> Result<()> {
    scenario(2).set("exclude_from_lb_wait_time_in_sec", 600).run(async |s| {
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Updating", "leaving load balancers").await?;
        s.until("node-1 is labelled", |view| view.node("node-1")["metadata"]["labels"][LOAD_BALANCER_LABEL] == "True")
            .await?;
        assert!(!s.view().is_cordoned("node-1"));

        unlabel(s).await?;
        wait_until_unmanaged(s).await
    })
}

#[test]
fn no_trace_the_label_comes_off_during_the_drain() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_drain(s).await?;

        unlabel(s).await?;
        wait_until_unmanaged(s).await?;
        assert_eq!(s.reboots(), [0, 0]);
        Ok(())
    })
}

#[test]
fn no_trace_the_label_comes_off_during_the_reboot_which_keeps_its_agent_and_its_cordon() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_shutdown(s).await?;

        unlabel(s).await?;
        s.until("the controller has seen the label go", |view| view.status("node-1")["policy"].is_null()).await?;
        assert!(s.view().is_cordoned("node-1"));
        assert!(s.agent("node-1").is_ok());

        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        wait_until_unmanaged(s).await
    })
}

#[test]
fn an_uncordon_during_the_drain_is_not_fought() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_drain(s).await?;

        s.kubectl("uncordon node-1").await?;
        release_anchor(s).await?;
        s.wait_for_reason("node-1", "BackingOff", "somebody uncordoned the node").await?;
        assert_eq!(s.reboots(), [0, 0]);
        Ok(())
    })
}

#[test]
fn limit_a_rebooting_node_keeps_its_slot_though_its_shadow_and_the_ledger_are_deleted() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_shutdown(s).await?;

        s.kubectl("delete configmap brupop-ledger").await?;
        s.until("the new ledger has adopted node-1", |view| view.ledger()["slots"]["node-1"].is_object()).await?;
        s.kubectl("delete brs brs-node-1 --wait=false").await?;
        unhold(s).await?;
        s.wait_for_reason("node-1", "Updating", "the agent has not confirmed").await?;
        s.wait_for_reason("node-2", "Queued", "waiting for").await?;

        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_host_that_crashes_during_its_drain_boots_the_old_version_and_is_updated_all_the_same() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_drain(s).await?;

        s.crash_host("node-1")?;
        s.until("node-1 is back", |_| s.host("node-1", |host| host.boots == 1).unwrap_or(false)).await?;
        assert_eq!(s.host("node-1", |host| host.version.to_string())?, OLD);

        release_anchor(s).await?;
        s.wait_for_version(&["node-1"], NEW).await
    })
}
