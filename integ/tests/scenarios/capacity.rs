//! Scenarios for `availability.capacity` and `loadBalancerRejoin`, with the real scheduler and Job controller.

use brupop_integ::objects;

use crate::prelude::*;

fn placeholders(view: &View) -> Vec<&Value> {
    let is_placeholder = |pod: &&Value| pod["metadata"]["labels"]["brupop.bottlerocket.aws/component"] == "placeholder";
    view.pods.values().filter(is_placeholder).collect()
}

fn is_unschedulable(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|condition| condition["reason"] == "Unschedulable")
}

/// Each of two nodes gets a pod that fits on no other.
async fn fill(s: &Sandbox) -> Result<()> {
    s.deploy(Workload::deployment("db", 2).requests_cpu("3")).await
}

#[test]
fn a_full_cluster_is_noted_by_default_and_waited_for_when_room_is_required() -> Result<()> {
    scenario(2).run(async |s| {
        fill(s).await?;
        s.apply_policy("all", "{paused: true}").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Paused", "").await?;
        s.wait_for_reason("node-2", "Paused", "").await?;
        let plan = s.brs("plan --ignore-pause").await?;
        let doctor = s.brs("doctor").await?;
        assert_contains(&plan, "These pods fit on no other node");
        assert_contains(&doctor, "note: these pods fit on no other node");
        for pod in s.view().pods_of("db") {
            assert_contains(&plan, objects::name(pod));
            assert_contains(&doctor, objects::name(pod));
        }

        s.apply_policy("all", "{availability: {capacity: Require, loadBalancerRejoin: 3s}}").await?;
        s.wait_for_reason("node-1", "Blocked", "1 pod, 3 CPU, fits nowhere else: default/db-").await?;
        assert_contains(s.brs("why node-1").await?, "Add a node that those pods may run on");
        assert_eq!(s.observer().cordons.len(), 0);

        s.add_node("node-3").await?;
        s.until("a node rejoins", |view| view.nodes.keys().any(|node| view.has_reason(node, "Updating", "rejoining")))
            .await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn placeholders_make_an_autoscaler_add_a_node_before_any_pod_is_evicted() -> Result<()> {
    scenario(2).run(async |s| {
        fill(s).await?;
        hold(s, "node-2").await?;
        s.apply_policy("all", "{availability: {capacity: Provision}}").await?;
        let pods_before: Vec<Value> = s.view().pods_of("db").cloned().collect();
        s.publish(NEW)?;

        // This stands in for an autoscaler, which acts on an unschedulable pod of priority -10 or more.
        s.until("a placeholder is unschedulable", |view| placeholders(view).into_iter().any(is_unschedulable)).await?;
        s.wait_for_reason("node-1", "Updating", "waiting for room: 0 of 1 placeholder pods have a node").await?;
        assert_eq!(placeholders(&s.view())[0]["spec"]["priority"], -10);
        assert_eq!(s.view().pods_of("db").cloned().collect::<Vec<_>>(), pods_before);
        s.change_host("node-1", |host| host.faults.boot_stalls = true)?;
        s.add_node("node-3").await?;
        hold(s, "node-3").await?;

        // The evicted pod takes the placeholder's room while its own node is away, and no second placeholder follows.
        let has_moved =
            |view: &View| view.pods_of("db").any(|pod| pod["spec"]["nodeName"] == "node-3" && objects::is_ready(pod));
        s.until("the pod is Ready on the new node", has_moved).await?;
        let created = s
            .audit()?
            .into_iter()
            .filter(|event| event["verb"] == "create" && event["objectRef"]["resource"] == "jobs");
        assert_eq!(created.filter(|event| event["responseStatus"]["code"] == 201).count(), 1);
        assert!(!placeholders(&s.view()).into_iter().any(is_unschedulable));
        s.change_host("node-1", |host| host.faults.boot_stalls = false)?;
        s.wait_for_version(&["node-1"], NEW).await
    })
}

#[test]
fn placeholders_go_at_the_timeout_and_expire_without_a_controller() -> Result<()> {
    scenario(2).run(async |s| {
        fill(s).await?;
        hold(s, "node-2").await?;
        s.apply_policy("all", "{availability: {capacity: Provision, timeout: 2s}}").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Blocked", "no autoscaler made room within 2s").await?;
        s.until("all is put back", |view| placeholders(view).is_empty() && !view.is_cordoned("node-1")).await?;

        let drain = "{timeout: 1s, blockedTimeout: 0s, volumeDetachTimeout: 0s}";
        s.apply_policy("all", &format!("{{availability: {{capacity: Provision, timeout: 12s}}, drain: {drain}}}"))
            .await?;
        s.brs("retry --node node-1").await?;
        s.until("there is a placeholder", |view| !placeholders(view).is_empty()).await?;
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        s.until("it has expired", |view| placeholders(view).is_empty()).await?;

        assert_contains(s.brs("cleanup").await?, "Nothing of the operator is left");
        assert_eq!(s.kubectl("get jobs -o name").await?, "");
        Ok(())
    })
}
