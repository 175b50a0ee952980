//! Pastes the commands that `kubectl brs why` advises into a shell, against a real API server.

use crate::prelude::*;

/// Waits until the node gives this reason, and runs the first command of its advice. Returns what that printed.
async fn follow_advice(s: &Sandbox, reason: &str, text: &str) -> Result<String> {
    s.wait_for_reason("node-1", reason, text).await?;
    let why: Value = serde_json::from_str(&s.brs("why node-1 -o json").await?)?;
    let advice = why["remedy"].as_str().context("there is no advice")?;
    let command = advice.split('`').nth(1).with_context(|| format!("this has no command: {advice}"))?;
    s.shell(command).await
}

#[test]
fn pasting_each_advised_command_gets_a_node_past_everything_that_holds_it_back() -> Result<()> {
    scenario(2).set("fleet.paused", true).set("controller.replicas", 1).run(async |s| {
        s.kubectl("cordon node-2").await?;
        s.deploy(Workload::deployment("db", 1).pdb(0)).await?;
        s.deploy(Workload::deployment("batch", 1).annotated("karpenter.sh/do-not-disrupt", "true")).await?;
        s.deploy(Workload::pod("shell")).await?;
        s.kubectl("uncordon node-2").await?;
        hold(s, "node-2").await?;
        let spec = "{paused: true, version: {after: [staging]}, rollout: {maxUnavailable: 0, minNodeAge: 1d}, \
                    drain: {unmanagedPods: Block}, hooks: {beforeDrain: [missing]}}";
        s.apply_policy("web", spec).await?;
        s.publish(NEW)?;

        follow_advice(s, "AwaitingPolicy", "does not exist").await?;
        follow_advice(s, "Paused", "fleet.paused").await?;
        // The advice goes on to say that the chart needs the same change.
        s.upgrade("fleet", json!({"paused": false})).await?;
        follow_advice(s, "Paused", "spec.paused").await?;
        follow_advice(s, "Paused", "is zero").await?;
        follow_advice(s, "TooNew", "the node is too new").await?;
        // The two protected pods come in no fixed order.
        s.wait_for_reason("node-1", "Blocked", "pod default/").await?;
        let mut protections = ["do-not-disrupt", "has no controller"];
        if s.view().has_reason("node-1", "Blocked", protections[1]) {
            protections.reverse();
        }
        for protection in protections {
            follow_advice(s, "Blocked", protection).await?;
        }
        follow_advice(s, "GateClosed", "hook missing").await?;
        follow_advice(s, "Blocked", "PodDisruptionBudget db").await?;
        s.wait_for_version(&["node-1"], NEW).await
    })
}
