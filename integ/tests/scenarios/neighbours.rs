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

        let is_protected = |view: &View| {
            let keys = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
            keys.iter().all(|key| view.node("node-1")["metadata"]["annotations"][key] == "true")
        };
        drain_is_held(s).await?;
        s.until("it is protected", is_protected).await?;
        let_go(s).await?;
        let released =
            |view: &View| view.node("node-1")["metadata"]["labels"]["brupop.bottlerocket.aws/keep-agent"].is_null();
        s.until("its update is over", released).await?;
        assert!(is_protected(&s.view()));
        assert_eq!(s.reboots(), [1, 0, 0]);
        Ok(())
    })
}

/// Gives node-1 a plain Machine, node-2 one that is being deleted, and node-3 one that its owner has marked.
async fn roll_out_with_machines(s: &Sandbox, management: &ControlPlane, version: &str) -> Result<()> {
    let machines = format!("/apis/cluster.x-k8s.io/{version}/namespaces/default/machines");
    for (n, annotations) in [(1, json!({})), (2, json!({})), (3, json!({SKIP: "theirs"}))] {
        s.kubectl(&format!(
            "annotate node node-{n} cluster.x-k8s.io/machine=m-{n} cluster.x-k8s.io/cluster-namespace=default"
        ))
        .await?;
        let metadata =
            json!({"name": format!("m-{n}"), "annotations": annotations, "finalizers": ["cluster.x-k8s.io/machine"]});
        let machine =
            json!({"apiVersion": format!("cluster.x-k8s.io/{version}"), "kind": "Machine", "metadata": metadata});
        management.request("POST", &machines, Some(machine)).await?;
    }
    management.request("DELETE", &format!("{machines}/m-2"), None).await?;
    let mark = async |name| {
        Ok::<_, anyhow::Error>(
            management.request("GET", &format!("{machines}/{name}"), None).await?["metadata"]["annotations"][SKIP]
                .take(),
        )
    };

    s.deploy(anchor("node-1")).await?;
    s.publish(NEW)?;
    drain_is_held(s).await?;
    assert_eq!(mark("m-1").await?, "brupop");
    let_go(s).await?;
    s.run(&["node-1", "node-3"], NEW).await?;
    s.says("node-2", "Unavailable", "its Machine is being deleted").await?;
    assert_eq!((mark("m-1").await?, mark("m-3").await?), (Value::Null, json!("theirs")));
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
        let management = ControlPlane::start().await?;
        management.define("cluster.x-k8s.io", "v1beta2", "Machine").await?;
        s.kubectl(&format!(
            "create secret generic management --from-file=value={}",
            management.path("kubeconfig").display()
        ))
        .await?;
        let old = s.leader().await?.pod();
        s.upgrade("clusterApi", json!({"enabled": true, "kubeconfigSecret": "management"})).await?;
        s.poll("a new controller leads", async || Ok(s.leader().await?.pod() != old)).await?;
        roll_out_with_machines(s, &management, "v1beta2").await
    })
}
