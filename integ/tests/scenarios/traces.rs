//! What the operator puts on a node it takes off again, and nothing else. The observer looks for what is left.

use crate::prelude::*;

const SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

async fn unlabel(s: &Sandbox) -> Result<()> {
    s.kubectl(&format!("label node node-1 {LABEL}-")).await.map(drop)
}

async fn is_let_go(s: &Sandbox) -> Result<()> {
    s.until("its shadow and agent are gone", |view| view.shadow("node-1").is_null() && s.agent("node-1").is_err()).await
}

/// Holds node-1 in the middle of its drain, and the others back.
async fn draining(s: &Sandbox) -> Result<()> {
    s.deploy(anchor("node-1")).await?;
    hold(s, "node-2").await?;
    s.publish(NEW)?;
    drain_is_held(s).await
}

/// Holds node-1 between its reboot request and its shutdown.
async fn going_down(s: &Sandbox) -> Result<()> {
    s.change_host("node-1", |host| host.faults.shutdown_stalls = true)?;
    hold(s, "node-2").await?;
    s.publish(NEW)?;
    s.until("it is asked to reboot", |_| s.reboots() == [1, 0]).await
}

#[test]
fn no_trace_marks_that_were_there_before_stay() -> Result<()> {
    scenario(1).set("exclude_from_lb_wait_time_in_sec", 1).run(async |s| {
        s.observer().marked_by_others.insert("node-1".into());
        s.kubectl(&format!("label node node-1 {LOAD_BALANCER_LABEL}=True")).await?;
        s.kubectl(&format!("annotate node node-1 {SCALE_DOWN}=true")).await?;
        let before = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        s.publish(NEW)?;
        s.all_run(NEW).await?;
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
        draining(s).await?;
        s.kubectl(&format!("label --overwrite node node-1 {LOAD_BALANCER_LABEL}=karpenter")).await?;
        let wish = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}, "spec": {"unschedulable": true}});
        std::fs::write(s.path("wish.json"), wish.to_string())?;
        s.kubectl(&format!("apply --server-side --field-manager=repairs -f {}", s.path("wish.json").display())).await?;
        let_go(s).await?;
        s.run(&["node-1"], NEW).await?;

        let node = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        assert_eq!((&node["spec"]["unschedulable"], &node["metadata"]["labels"][LOAD_BALANCER_LABEL]), (&json!(true), &json!("karpenter")));
        assert!(node["metadata"]["annotations"].is_null(), "{}", node["metadata"]["annotations"]);
        Ok(())
    })
}

#[test]
fn no_trace_the_label_comes_off_during_a_pinned_download() -> Result<()> {
    scenario(2).run(async |s| {
        s.change_host("node-1", |host| host.faults.download_stalls = true)?;
        hold(s, "node-2").await?;
        s.policy("all", &format!("{{version: {{allow: '{NEW}'}}}}")).await?;
        s.publish(NEW).and(s.publish(NEWER))?;
        s.until("it downloads under a pin", |_| {
            s.host("node-1", |host| host.running() == Some(Command::Prepare)).unwrap_or(false)
        })
        .await?;
        assert_eq!(s.host("node-1", |host| host.settings.version_lock.clone())?, "v1.21.0");

        unlabel(s).await?;
        s.until("the order is withdrawn", |view| view.shadow("node-1")["spec"] == json!({"state": "Idle"})).await?;
        s.agent("node-1")?.kill();
        s.change_host("node-1", |host| host.faults.download_stalls = false)?;
        is_let_go(s).await
    })
}

#[test]
fn no_trace_the_label_comes_off_during_the_wait_for_load_balancers() -> Result<()> {
    scenario(2).set("exclude_from_lb_wait_time_in_sec", 600).run(async |s| {
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.says("node-1", "Updating", "leaving load balancers").await?;
        s.until("it is labelled", |view| view.node("node-1")["metadata"]["labels"][LOAD_BALANCER_LABEL] == "True")
            .await?;
        assert!(!s.view().is_cordoned("node-1"));
        unlabel(s).await?;
        is_let_go(s).await
    })
}

#[test]
fn no_trace_the_label_comes_off_during_the_drain() -> Result<()> {
    scenario(2).run(async |s| {
        draining(s).await?;
        unlabel(s).await?;
        is_let_go(s).await?;
        assert_eq!(s.reboots(), [0, 0]);
        Ok(())
    })
}

#[test]
fn no_trace_the_label_comes_off_during_the_reboot_which_keeps_its_agent_and_its_cordon() -> Result<()> {
    scenario(2).run(async |s| {
        going_down(s).await?;
        unlabel(s).await?;
        s.until("the controller has seen it", |view| view.status("node-1")["policy"].is_null()).await?;
        assert!(s.view().is_cordoned("node-1") && s.agent("node-1").is_ok());
        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        is_let_go(s).await
    })
}

#[test]
fn no_trace_the_label_comes_off_during_the_soak() -> Result<()> {
    scenario(2).run(async |s| {
        hold(s, "node-2").await?;
        s.policy("all", "{rollout: {soak: 1h}}").await?;
        s.publish(NEW)?;
        s.says("node-1", "Updating", "watched until").await?;
        unlabel(s).await?;
        is_let_go(s).await
    })
}

#[test]
fn a_pause_hands_back_a_node_that_has_not_committed() -> Result<()> {
    scenario(2).run(async |s| {
        draining(s).await?;
        s.kubectl("annotate updatepolicy default brupop.bottlerocket.aws/paused=incident").await?;
        s.until("it is handed back", |view| view.says("node-1", "Paused", "incident") && !view.is_cordoned("node-1"))
            .await?;
        assert_eq!(s.view().status("node-1")["crash_count"], 0);
        let_go(s).await?;
        s.kubectl("annotate updatepolicy default brupop.bottlerocket.aws/paused-").await?;
        s.run(&["node-1"], NEW).await
    })
}

#[test]
fn an_uncordon_during_the_drain_is_not_fought() -> Result<()> {
    scenario(2).run(async |s| {
        draining(s).await?;
        s.kubectl("uncordon node-1").await?;
        let_go(s).await?;
        s.says("node-1", "BackingOff", "somebody uncordoned the node").await?;
        assert_eq!(s.reboots(), [0, 0]);
        Ok(())
    })
}

#[test]
fn limit_a_rebooting_node_keeps_its_slot_though_its_shadow_and_the_ledger_are_deleted() -> Result<()> {
    scenario(2).run(async |s| {
        going_down(s).await?;
        s.kubectl("delete configmap brupop-ledger").await?;
        s.until("it is adopted", |view| view.ledger()["slots"]["node-1"].is_object()).await?;
        s.kubectl("delete brs brs-node-1 --wait=false").await?;
        unhold(s).await?;
        s.says("node-1", "Updating", "the agent has not confirmed").await?;
        s.says("node-2", "Queued", "waiting for").await?;
        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        s.all_run(NEW).await
    })
}

#[test]
fn a_host_that_crashes_during_its_drain_boots_the_old_version_and_is_updated_all_the_same() -> Result<()> {
    scenario(2).run(async |s| {
        draining(s).await?;
        s.crash_host("node-1")?;
        s.until("it is back", |_| s.host("node-1", |host| host.boots == 1).unwrap_or(false)).await?;
        assert_eq!(s.host("node-1", |host| host.version.to_string())?, OLD);
        let_go(s).await?;
        s.run(&["node-1"], NEW).await
    })
}
