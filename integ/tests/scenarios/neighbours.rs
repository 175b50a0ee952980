//! The operator beside other controllers that remove nodes: cluster-autoscaler, Karpenter and Cluster API.

use brupop_integ::ControlPlane;

use crate::prelude::*;

const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";

/// Whether a Node has the annotations that keep both autoscalers from removing it.
fn is_protected(node: &Value) -> bool {
    let keys = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
    keys.iter().all(|key| node["metadata"]["annotations"][key] == "true")
}

/// Whether a Node has lost the label that it has for the length of its update.
fn is_released(node: &Value) -> bool {
    node["metadata"]["labels"]["brupop.bottlerocket.aws/keep-agent"].is_null()
}

#[test]
fn nodes_that_are_being_removed_are_passed_over_and_the_others_are_protected_for_a_while() -> Result<()> {
    scenario(3).set("controller.autoscalerGrace", "5s").run(async |s| {
        s.deploy(anchor("node-1")).await?;
        s.kubectl("taint node node-2 ToBeDeletedByClusterAutoscaler=1:NoSchedule").await?;
        s.kubectl("taint node node-3 karpenter.sh/disrupted:NoSchedule").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-2", "Unavailable", "cluster-autoscaler is removing it").await?;
        s.wait_for_reason("node-3", "Unavailable", "Karpenter is removing it").await?;

        wait_until_anchor_is_evicted(s).await?;
        s.until("node-1 is protected", |view| is_protected(view.node("node-1"))).await?;

        // The protection outlasts the update, by the autoscaler grace period.
        let node_states = s.record_states("v1", "Node", "node-1").await?;
        release_anchor(s).await?;
        let first_released_state = || node_states.borrow().iter().find(|node| is_released(node)).cloned();
        s.until("the update of node-1 is over", |_| first_released_state().is_some()).await?;
        assert!(first_released_state().is_some_and(|node| is_protected(&node)));
        assert_eq!(s.reboots(), [1, 0, 0]);
        Ok(())
    })
}

/// The API path of the Machines, in one version of Cluster API.
fn machines_path(version: &str) -> String {
    format!("/apis/cluster.x-k8s.io/{version}/namespaces/default/machines")
}

/// Creates the Machine `m-NUMBER` in the management cluster, and links `node-NUMBER` to it.
pub async fn add_machine(
    s: &Sandbox,
    management: &ControlPlane,
    version: &str,
    number: u8,
    annotations: Value,
) -> Result<()> {
    let name = format!("m-{number}");
    let link = format!("cluster.x-k8s.io/machine={name} cluster.x-k8s.io/cluster-namespace=default");
    s.kubectl(&format!("annotate node node-{number} {link}")).await?;
    let machine = json!({
        "apiVersion": format!("cluster.x-k8s.io/{version}"),
        "kind": "Machine",
        "metadata": {"name": name, "annotations": annotations, "finalizers": ["cluster.x-k8s.io/machine"]},
    });
    management.request("POST", &machines_path(version), Some(machine)).await?;
    Ok(())
}

/// The value of the annotation that keeps remediation off the Machine `m-NUMBER`, or null if it has none.
pub async fn skip_remediation_annotation(management: &ControlPlane, version: &str, number: u8) -> Result<Value> {
    let machine = management.request("GET", &format!("{}/m-{number}", machines_path(version)), None).await?;
    Ok(machine["metadata"]["annotations"][SKIP_REMEDIATION].clone())
}

/// Starts a management cluster that serves Machines as `v1beta2`, and has the controller use it.
pub async fn manage_from_elsewhere(s: &Sandbox) -> Result<ControlPlane> {
    let management = ControlPlane::start().await?;
    management.create_crd("cluster.x-k8s.io", "v1beta2", "Machine").await?;
    let kubeconfig = management.path("kubeconfig");
    s.kubectl(&format!("create secret generic management --from-file=value={}", kubeconfig.display())).await?;

    let old_pods: Vec<String> = s.processes("controller").iter().map(|process| process.pod()).collect();
    s.upgrade("clusterApi", json!({"enabled": true, "kubeconfigSecret": "management"})).await?;
    s.poll("a new controller leads", async || {
        let leader = s.leader().await?;
        Ok(!old_pods.contains(&leader.pod()))
    })
    .await?;
    Ok(management)
}

/// Runs a rollout in which node-1 has a plain Machine, node-2 one that is being deleted, and node-3 one on which its
/// owner has turned remediation off. The operator must take back only the annotation that it set.
async fn roll_out_with_machines(s: &Sandbox, management: &ControlPlane, version: &str) -> Result<()> {
    add_machine(s, management, version, 1, json!({})).await?;
    add_machine(s, management, version, 2, json!({})).await?;
    add_machine(s, management, version, 3, json!({SKIP_REMEDIATION: "theirs"})).await?;
    management.request("DELETE", &format!("{}/m-2", machines_path(version)), None).await?;

    s.deploy(anchor("node-1")).await?;
    s.publish(NEW)?;
    wait_until_anchor_is_evicted(s).await?;
    assert_eq!(skip_remediation_annotation(management, version, 1).await?, "brupop");

    release_anchor(s).await?;
    s.wait_for_version(&["node-1", "node-3"], NEW).await?;
    s.wait_for_reason("node-2", "Unavailable", "its Machine is being deleted").await?;
    assert_eq!(skip_remediation_annotation(management, version, 1).await?, Value::Null);
    assert_eq!(skip_remediation_annotation(management, version, 3).await?, "theirs");
    Ok(())
}

#[test]
fn machines_in_the_same_cluster_are_spared_remediation_during_the_update() -> Result<()> {
    scenario(3).set("clusterApi.enabled", true).run(async |s| {
        s.create_crd("cluster.x-k8s.io", "v1beta1", "Machine").await?;
        roll_out_with_machines(s, s, "v1beta1").await
    })
}

#[test]
fn machines_in_a_management_cluster_are_spared_remediation_during_the_update() -> Result<()> {
    scenario(3).run(async |s| {
        let management = manage_from_elsewhere(s).await?;
        roll_out_with_machines(s, &management, "v1beta2").await
    })
}
