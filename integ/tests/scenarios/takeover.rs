//! Taking over from Brupop 1.4 with `helm upgrade`, in the middle of its rollout.

use brupop_integ::{Scenario, checkout_root};

use crate::{
    caller::{Caller, brupop_1_4_status},
    prelude::*,
};

const STAGED: &str = "StagedAndPerformedUpdate";
const REBOOTED: &str = "RebootedIntoUpdate";
/// The host commands that download and activate an image.
const ACTIVATE: [Command; 3] = [Command::Refresh, Command::Prepare, Command::Activate];

/// A cluster with no operator yet, whose namespace Helm does not own.
fn cluster_for_takeover(nodes: usize) -> Scenario {
    scenario(nodes).set("createNamespace", false).set("controller.retryBackoff", "100ms").uninstalled()
}

/// Installs a copy of Brupop 1.4's charts, and publishes a release. The scenario acts in place of its programs.
async fn install_brupop_1_4(s: &Sandbox) -> Result<()> {
    s.kubectl(&format!("create namespace {NAMESPACE}")).await?;
    for chart in [CRD_CHART, OPERATOR_CHART] {
        let chart = checkout_root().join("integ/tests/brupop-1.4").join(chart);
        // Helm 3 installed Brupop 1.4 with client-side apply.
        s.helm("install --server-side=false", &chart.to_string_lossy()).await?;
    }
    s.kubectl("wait crd --all --for=condition=Established --timeout=2m").await?;
    s.publish(NEW)
}

/// Writes a node's shadow as Brupop 1.4 does: `desired` is the state in its spec, and `current` that in its status.
async fn write_shadow(s: &Sandbox, node: &str, desired: &str, current: &str, running_version: &str) -> Result<()> {
    let node_uid = s.view().node(node)["metadata"]["uid"].clone();
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid});
    let spec = if desired == "Idle" {
        json!({"state": desired, "version": null, "state_transition_timestamp": null})
    } else {
        json!({"state": desired, "version": NEW, "state_transition_timestamp": chrono::Utc::now().to_rfc3339()})
    };
    let shadow = json!({
        "apiVersion": "brupop.bottlerocket.aws/v2",
        "kind": "BottlerocketShadow",
        "metadata": {"name": format!("brs-{node}"), "ownerReferences": [owner], "labels": {"team": "platform"}},
        "spec": spec,
    });
    s.apply(&shadow.to_string()).await?;

    let status_path = format!("{}/status", shadow_path("v2", node));
    let status = json!({"status": brupop_1_4_status(current, running_version)});
    s.request("PATCH", &status_path, Some(status)).await?;
    Ok(())
}

/// Leaves six nodes in every state that Brupop 1.4 stores, four of them in the middle of an update.
async fn stop_halfway(s: &Sandbox) -> Result<()> {
    s.deploy(Workload::deployment("web", 6).pdb(2)).await?;
    s.run_on_host("node-2", &[Command::Refresh, Command::Prepare])?;
    for node in ["node-3", "node-4", "node-5"] {
        s.run_on_host(node, &ACTIVATE)?;
    }
    s.kubectl("cordon node-4 node-5").await?;
    s.crash_host("node-5")?;
    s.until("node-5 is back", |view| string_contains(&view.node("node-5")["status"]["nodeInfo"]["osImage"], NEW))
        .await?;

    write_shadow(s, "node-1", "Idle", "Idle", OLD).await?;
    write_shadow(s, "node-2", STAGED, "Idle", OLD).await?;
    write_shadow(s, "node-3", STAGED, STAGED, OLD).await?;
    write_shadow(s, "node-4", REBOOTED, STAGED, OLD).await?;
    write_shadow(s, "node-5", "MonitoringUpdate", REBOOTED, NEW).await?;
    write_shadow(s, "node-6", "ErrorReset", "ErrorReset", OLD).await
}

/// Waits for the rollout, and checks that each host booted once and that the shadows kept their `uids` and labels.
async fn finishes_with_nothing_lost(s: &Sandbox, uids: &str) -> Result<()> {
    s.wait_for_all_on(NEW).await?;
    for node in s.view().nodes.keys() {
        assert_eq!(s.host(node, |host| host.boots)?, 1, "{node}");
    }
    assert_eq!(s.kubectl("get brs -l team=platform -o jsonpath={..metadata.uid}").await?, uids);
    s.poll("v1 is served again", async || {
        let shadow = s.request("GET", &shadow_path("v1", "node-4"), None).await?;
        Ok(shadow["status"]["current_version"] == NEW)
    })
    .await
}

#[test]
fn a_rollout_of_brupop_is_finished_if_the_crds_are_upgraded_first() -> Result<()> {
    cluster_for_takeover(6).limit(4).run(async |s| {
        install_brupop_1_4(s).await?;
        write_shadow(s, "node-1", "Idle", "Idle", OLD).await?;
        s.helm("upgrade", CRD_CHART).await?;
        // Brupop 1.4 goes on writing, under the upgraded CRD.
        stop_halfway(s).await?;
        let uids = s.kubectl("get brs -o jsonpath={..metadata.uid}").await?;
        s.helm("upgrade", OPERATOR_CHART).await?;
        finishes_with_nothing_lost(s, &uids).await
    })
}

#[test]
fn a_rollout_of_brupop_waits_and_is_finished_if_the_operator_is_upgraded_first() -> Result<()> {
    cluster_for_takeover(6).limit(4).run(async |s| {
        install_brupop_1_4(s).await?;
        stop_halfway(s).await?;
        let uids = s.kubectl("get brs -o jsonpath={..metadata.uid}").await?;

        // Without the new CRDs, the programs say what they lack and change nothing.
        s.helm("upgrade", OPERATOR_CHART).await?;
        for program in ["brupop-controller", "brupop-agent"] {
            wait_for_log(s, program, "chart bottlerocket-shadow").await?;
        }
        assert_eq!(s.reboots(), [0; 6]);
        assert_eq!(s.view().status("node-6")["crash_count"], 2);

        s.helm("upgrade", CRD_CHART).await?;
        finishes_with_nothing_lost(s, &uids).await
    })
}

#[test]
fn brupops_agent_finishes_its_own_node_and_gets_no_new_one() -> Result<()> {
    cluster_for_takeover(2).run(async |s| {
        install_brupop_1_4(s).await?;
        s.deploy(Workload::deployment("web", 1).prefer_node("node-1")).await?;
        s.kubectl("rollout status daemonset/brupop-agent").await?;

        // The pods of Brupop 1.4's agents outlive the upgrade, and node-1's is about to drain its node.
        let agents = "pods -l brupop.bottlerocket.aws/component=agent";
        s.kubectl(&format!("annotate {agents} sandbox/never-stops=")).await?;
        let on_node_1 = "--field-selector=spec.nodeName=node-1";
        let pod = s.kubectl(&format!("get {agents} {on_node_1} -o jsonpath={{..metadata.name}}")).await?;
        let agent = Caller::pod(s, "node-1", &pod).await?;
        s.run_on_host("node-1", &ACTIVATE)?;
        write_shadow(s, "node-1", REBOOTED, STAGED, OLD).await?;
        write_shadow(s, "node-2", "Idle", "Idle", OLD).await?;

        s.helm("upgrade", CRD_CHART).await?;
        s.helm("upgrade", OPERATOR_CHART).await?;
        s.until("the update is adopted", |view| view.shadow("node-1")["spec"]["admission"]["inherited"] == true)
            .await?;

        // The old agent finishes its update through the new apiserver.
        s.poll("node-1 is drained", async || Ok(agent.post(s, "/cordon-and-drain").await? == 200)).await?;
        assert_eq!(s.evictions()?.iter().filter(|pod| pod.starts_with("web-")).count(), 1);
        s.crash_host("node-1")?;
        s.until("node-1 is back", |view| view.shadow("node-1")["spec"]["state"] == "MonitoringUpdate").await?;
        s.poll("the old agent reports", async || {
            let response = agent.put(s, "", brupop_1_4_status(REBOOTED, NEW)).await?;
            Ok(response.status == 200)
        })
        .await?;
        s.poll("the old agent uncordons", async || Ok(agent.post(s, "/uncordon").await? == 200)).await?;

        // node-2 gets no order until its old agent is replaced.
        s.wait_for_reason("node-2", "NoAgent", "").await?;
        assert_eq!(s.view().shadow("node-2")["spec"]["state"], "Idle");
        s.kubectl(&format!("annotate {agents} sandbox/never-stops-")).await?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.host("node-1", |host| host.boots)?, 1);
        assert_eq!(s.host("node-2", |host| host.boots)?, 1);
        Ok(())
    })
}
