//! Autoscalers and Cluster API.

use brupop_integ::ControlPlane;

use crate::prelude::*;

const SKIP: &str = "cluster.x-k8s.io/skip-remediation";

#[test]
fn nodes_that_are_being_removed_are_passed_over_and_the_others_are_protected_for_a_while() -> Result<()> {
    scenario(3).set("controller.autoscalerGrace", "5s").run(async |s| {
        s.deploy(anchor("node-1")).await?;
        s.kubectl("taint node node-2 ToBeDeletedByClusterAutoscaler=1:NoSchedule").await?;
        s.kubectl("taint node node-3 karpenter.sh/disrupted:NoSchedule").await?;
        s.publish(NEW)?;
        s.says("node-2", "Unavailable", "cluster-autoscaler is removing it").await?;
        s.says("node-3", "Unavailable", "Karpenter is removing it").await?;

        let is_protected = |node: &Value| {
            let keys = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
            keys.iter().all(|key| node["metadata"]["annotations"][key] == "true")
        };
        drain_is_held(s).await?;
        s.until("it is protected", |view| is_protected(view.node("node-1"))).await?;
        let states = s.record("v1", "Node", "node-1").await?;
        let_go(s).await?;
        let is_released = |node: &&Value| node["metadata"]["labels"]["brupop.bottlerocket.aws/keep-agent"].is_null();
        let released = || states.borrow().iter().find(is_released).cloned();
        s.until("its update is over", |_| released().is_some()).await?;
        assert!(released().is_some_and(|node| is_protected(&node)));
        assert_eq!(s.reboots(), [1, 0, 0]);
        Ok(())
    })
}

fn machines(version: &str) -> String {
    format!("/apis/cluster.x-k8s.io/{version}/namespaces/default/machines")
}

/// Gives `node-N` the Machine `m-N`.
pub async fn add_machine(
    s: &Sandbox,
    management: &ControlPlane,
    version: &str,
    n: u8,
    annotations: Value,
) -> Result<()> {
    s.kubectl(&format!(
        "annotate node node-{n} cluster.x-k8s.io/machine=m-{n} cluster.x-k8s.io/cluster-namespace=default"
    ))
    .await?;
    let metadata =
        json!({"name": format!("m-{n}"), "annotations": annotations, "finalizers": ["cluster.x-k8s.io/machine"]});
    let machine = json!({"apiVersion": format!("cluster.x-k8s.io/{version}"), "kind": "Machine", "metadata": metadata});
    management.request("POST", &machines(version), Some(machine)).await.map(drop)
}

/// The annotation that keeps remediation off the Machine `m-N`.
pub async fn remediation_mark(management: &ControlPlane, version: &str, n: u8) -> Result<Value> {
    let machine = management.request("GET", &format!("{}/m-{n}", machines(version)), None).await?;
    Ok(machine["metadata"]["annotations"][SKIP].clone())
}

/// Starts a management cluster that serves Machines as `v1beta2`, and has the controller use it.
pub async fn manage_from_elsewhere(s: &Sandbox) -> Result<ControlPlane> {
    let management = ControlPlane::start().await?;
    management.define("cluster.x-k8s.io", "v1beta2", "Machine").await?;
    let kubeconfig = management.path("kubeconfig");
    s.kubectl(&format!("create secret generic management --from-file=value={}", kubeconfig.display())).await?;
    let old: Vec<String> = s.processes("controller").iter().map(|process| process.pod()).collect();
    s.upgrade("clusterApi", json!({"enabled": true, "kubeconfigSecret": "management"})).await?;
    s.poll("a new controller leads", async || {
        let leader = s.leader().await?;
        Ok(!old.contains(&leader.pod()))
    })
    .await?;
    Ok(management)
}

/// Gives node-1 a plain Machine, node-2 one that is being deleted, and node-3 one that its owner has marked.
async fn roll_out_with_machines(s: &Sandbox, management: &ControlPlane, version: &str) -> Result<()> {
    for (n, annotations) in [(1, json!({})), (2, json!({})), (3, json!({SKIP: "theirs"}))] {
        add_machine(s, management, version, n, annotations).await?;
    }
    management.request("DELETE", &format!("{}/m-2", machines(version)), None).await?;
    let mark = |n: u8| remediation_mark(management, version, n);

    s.deploy(anchor("node-1")).await?;
    s.publish(NEW)?;
    drain_is_held(s).await?;
    assert_eq!(mark(1).await?, "brupop");
    let_go(s).await?;
    s.run(&["node-1", "node-3"], NEW).await?;
    s.says("node-2", "Unavailable", "its Machine is being deleted").await?;
    assert_eq!((mark(1).await?, mark(3).await?), (Value::Null, json!("theirs")));
    Ok(())
}

#[test]
fn machines_in_the_same_cluster_are_spared_remediation_during_the_update() -> Result<()> {
    scenario(3).set("clusterApi.enabled", true).run(async |s| {
        s.define("cluster.x-k8s.io", "v1beta1", "Machine").await?;
        roll_out_with_machines(s, s, "v1beta1").await
    })
}

#[test]
fn so_are_machines_in_a_management_cluster() -> Result<()> {
    scenario(3).run(async |s| {
        let management = manage_from_elsewhere(s).await?;
        roll_out_with_machines(s, &management, "v1beta2").await
    })
}
