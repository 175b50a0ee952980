//! Scenarios in which the operator lacks a permission or a fact: a policy is deleted, a gate answers in part, or the
//! management cluster hangs. No update may start that nobody has allowed, and nothing unknown may be taken for done.

use std::{cell::Cell, rc::Rc};

use tokio::net::TcpListener;

use crate::{
    containment::halted,
    gates::{gate, serve},
    neighbours::{add_machine, manage_from_elsewhere, skip_remediation_annotation},
    prelude::*,
    telemetry::{notify_at, receiver},
    webhook::webhook_is_in_force,
};

#[test]
fn nodes_that_lose_a_frozen_policy_wait_for_the_default_one_and_everybody_is_told() -> Result<()> {
    scenario(2).uninstalled().run(async |s| {
        let (url, bodies) = receiver(s).await?;
        notify_at(s, &url).await?;
        webhook_is_in_force(s).await?;
        let frozen = "{schedule: {freezes: [{from: '2020-01-01', until: '2099-01-01', reason: audit}]}}";
        s.apply_policy("frozen", frozen).await?;
        s.publish(NEW)?;
        s.until("both are frozen", |view| view.nodes.keys().all(|node| view.has_reason(node, "Frozen", "audit")))
            .await?;

        assert_contains(s.kubectl("delete updatepolicy frozen").await?, "defaultPolicy.adoptAfter");
        s.wait_for_reason("node-1", "NoPolicy", "defaultPolicy.adoptAfter").await?;
        s.wait_for_reason("node-2", "NoPolicy", "defaultPolicy.adoptAfter").await?;
        s.poll("there is an Event", async || {
            let path = "/api/v1/namespaces/default/events?fieldSelector=reason%3DPolicyLost";
            let events = s.request("GET", path, None).await?;
            Ok(events["items"][0]["type"] == "Warning")
        })
        .await?;
        let is_policy_lost =
            |body: &[u8]| serde_json::from_slice::<Value>(body).is_ok_and(|body| body["event"] == "PolicyLost");
        s.poll("a notification has arrived", async || {
            Ok(bodies.borrow().iter().any(|body| is_policy_lost(body.as_slice())))
        })
        .await?;
        assert!(s.observer().cordons.is_empty());

        s.upgrade("defaultPolicy", json!({"adoptAfter": "0s"})).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_gate_is_closed_while_its_empty_answer_comes_with_warnings() -> Result<()> {
    const PARTIAL: &str =
        r#"{"status": "success", "data": {"resultType": "vector", "result": []}, "warnings": ["a store is down"]}"#;
    const COMPLETE: &str = r#"{"status": "success", "data": {"resultType": "vector", "result": []}}"#;
    scenario(1).run(async |s| {
        let listener = TcpListener::bind((s.address(2), 9090)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let answer = Rc::new(Cell::new(PARTIAL));
        tokio::task::spawn_local(serve(listener, "application/json", answer.clone()));
        s.apply_policy("all", &gate(&url, "ALERTS", "")).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "GateClosed", "may be incomplete").await?;
        assert!(s.observer().cordons.is_empty());

        answer.set(COMPLETE);
        s.wait_for_all_on(NEW).await
    })
}

/// Waits until the gauge `brupop_halted` of the new version has this value on the leader.
async fn halted_gauge_reads(s: &Sandbox, value: f64) -> Result<()> {
    let series = format!("brupop_halted{{version=\"{NEW}\"}}");
    s.poll(&format!("{series} reads {value}"), async || {
        let page = s.leader().await?.metrics("/metrics").await?;
        Ok(page.get(&series) == Some(&value))
    })
    .await
}

#[test]
fn a_halt_that_every_node_has_moved_past_stays_but_raises_no_alert() -> Result<()> {
    scenario(1).run(async |s| {
        s.publish_bad(NEW, Defect::FallsBack)?;
        halted(s, "fell back").await?;
        halted_gauge_reads(s, 1.0).await?;
        s.publish(NEWER)?;
        s.wait_for_all_on(NEWER).await?;
        halted_gauge_reads(s, 0.0).await?;
        assert!(s.view().is_halted(NEW));
        Ok(())
    })
}

#[test]
fn no_trace_a_slot_is_kept_while_the_management_cluster_hangs_and_nothing_else_waits() -> Result<()> {
    scenario(2).run(async |s| {
        let has_slot = |view: &View| view.ledger()["slots"]["node-1"].is_object();
        let management = manage_from_elsewhere(s).await?;
        add_machine(s, &management, "v1beta2", 1, json!({})).await?;
        s.apply_policy("all", "{}").await?;
        s.deploy(anchor("node-1")).await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        wait_until_anchor_is_evicted(s).await?;
        assert_eq!(skip_remediation_annotation(&management, "v1beta2", 1).await?, "brupop");

        management.stop_kube_apiserver().await?;
        // This listener takes connections in place of the API server, and never answers.
        let silent_listener = TcpListener::bind((management.address(1), 6443)).await?;
        restart_controllers(s).await?;
        release_anchor(s).await?;
        s.until("the update is over", |view| {
            let has_ended = view.shadow("node-1")["spec"]["admission"]["ended"] == true || !has_slot(view);
            has_ended && view.status("node-1")["history"][0]["to"] == NEW
        })
        .await?;
        // A slot's release takes two passes: one for the Node's marks, and one for the ledger.
        next_pass(s).await?;
        next_pass(s).await?;
        assert!(has_slot(&s.view()), "the slot is gone, and the Machine still has its mark");
        assert!(!s.view().is_cordoned("node-1"));

        drop(silent_listener);
        management.start_kube_apiserver().await?;
        s.until("the slot is released", |view| !has_slot(view)).await?;
        assert_eq!(skip_remediation_annotation(&management, "v1beta2", 1).await?, Value::Null);
        Ok(())
    })
}
