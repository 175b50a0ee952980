//! Taking over from Brupop 1.4 with `helm upgrade`, in the middle of its rollout.

use brupop_integ::{Scenario, repository};
use reqwest::Method;

use crate::{
    api::{Caller, old_status},
    prelude::*,
};

const STAGED: &str = "StagedAndPerformedUpdate";
const REBOOTED: &str = "RebootedIntoUpdate";
const ACTIVATE: [Command; 3] = [Command::Refresh, Command::Prepare, Command::Activate];

fn under_brupop(nodes: usize) -> Scenario {
    scenario(nodes).set("createNamespace", false).set("controller.retryBackoff", "100ms").uninstalled()
}

async fn install_brupop(s: &Sandbox) -> Result<()> {
    s.kubectl(&format!("create namespace {NAMESPACE}")).await?;
    for chart in [CRD_CHART, OPERATOR_CHART] {
        let chart = repository().join("integ/tests/brupop-1.4").join(chart);
        // As Helm 3 did.
        s.helm("install --server-side=false", &chart.to_string_lossy()).await?;
    }
    s.kubectl("wait crd --all --for=condition=Established --timeout=2m").await?;
    s.publish(NEW)
}

/// Writes a shadow as Brupop does.
async fn store(s: &Sandbox, node: &str, asked: &str, reached: &str, running: &str) -> Result<()> {
    let owner =
        json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": s.view().node(node)["metadata"]["uid"]});
    let metadata = json!({"name": format!("brs-{node}"), "ownerReferences": [owner], "labels": {"team": "platform"}});
    let (version, since) = (asked != "Idle").then_some((NEW, chrono::Utc::now().to_rfc3339())).unzip();
    let spec = json!({"state": asked, "version": version, "state_transition_timestamp": since});
    let shadow = json!({"apiVersion": "brupop.bottlerocket.aws/v2", "kind": "BottlerocketShadow", "metadata": metadata, "spec": spec});
    s.apply(&shadow.to_string()).await?;
    let status = json!({"status": old_status(reached, running)});
    s.request("PATCH", &format!("{}/status", shadow_path("v2", node)), Some(status)).await.map(drop)
}

/// Leaves six nodes in every state that Brupop stores, four of them in flight.
async fn stop_halfway(s: &Sandbox) -> Result<()> {
    s.deploy(Workload::deployment("web", 6).budget(2)).await?;
    s.run_on_host("node-2", &[Command::Refresh, Command::Prepare])?;
    ["node-3", "node-4", "node-5"].iter().try_for_each(|node| s.run_on_host(node, &ACTIVATE))?;
    s.kubectl("cordon node-4 node-5").await?;
    s.crash_host("node-5")?;
    s.until("node-5 is back", |view| view.node("node-5")["status"]["nodeInfo"]["osImage"].to_string().contains(NEW))
        .await?;
    store(s, "node-1", "Idle", "Idle", OLD).await?;
    store(s, "node-2", STAGED, "Idle", OLD).await?;
    store(s, "node-3", STAGED, STAGED, OLD).await?;
    store(s, "node-4", REBOOTED, STAGED, OLD).await?;
    store(s, "node-5", "MonitoringUpdate", REBOOTED, NEW).await?;
    store(s, "node-6", "ErrorReset", "ErrorReset", OLD).await
}

async fn finishes_with_nothing_lost(s: &Sandbox, uids: &str) -> Result<()> {
    s.all_run(NEW).await?;
    for node in s.view().nodes.keys() {
        assert_eq!(s.host(node, |host| host.boots)?, 1, "{node}");
    }
    assert_eq!(s.kubectl("get brs -l team=platform -o jsonpath={..metadata.uid}").await?, uids);
    s.poll("v1 is served again", async || {
        Ok(s.request("GET", &shadow_path("v1", "node-4"), None).await?["status"]["current_version"] == NEW)
    })
    .await
}

#[test]
fn a_rollout_of_brupop_is_finished_if_the_crds_are_upgraded_first() -> Result<()> {
    under_brupop(6).limit(4).run(async |s| {
        install_brupop(s).await?;
        store(s, "node-1", "Idle", "Idle", OLD).await?;
        s.helm("upgrade", CRD_CHART).await?;
        // Brupop goes on writing, under our CRD.
        stop_halfway(s).await?;
        let uids = s.kubectl("get brs -o jsonpath={..metadata.uid}").await?;
        s.helm("upgrade", OPERATOR_CHART).await?;
        finishes_with_nothing_lost(s, &uids).await
    })
}

#[test]
fn a_rollout_of_brupop_waits_and_is_finished_if_the_operator_is_upgraded_first() -> Result<()> {
    under_brupop(6).limit(4).run(async |s| {
        install_brupop(s).await?;
        stop_halfway(s).await?;
        let uids = s.kubectl("get brs -o jsonpath={..metadata.uid}").await?;
        s.helm("upgrade", OPERATOR_CHART).await?;
        for program in ["brupop-controller", "brupop-agent"] {
            s.poll("it says what it lacks", async || Ok(s.logs(program)?.contains("chart bottlerocket-shadow")))
                .await?;
        }
        assert_eq!((s.reboots(), s.view().status("node-6")["crash_count"].clone()), (vec![0; 6], json!(2)));
        s.helm("upgrade", CRD_CHART).await?;
        finishes_with_nothing_lost(s, &uids).await
    })
}

#[test]
fn brupops_agent_finishes_its_own_node_and_gets_no_new_one() -> Result<()> {
    under_brupop(2).run(async |s| {
        install_brupop(s).await?;
        s.deploy(Workload::deployment("web", 1).on("node-1")).await?;
        s.kubectl("rollout status daemonset/brupop-agent").await?;
        let agents = "pods -l brupop.bottlerocket.aws/component=agent";
        s.kubectl(&format!("annotate {agents} sandbox/never-stops=")).await?;
        let pod = s
            .kubectl(&format!("get {agents} --field-selector=spec.nodeName=node-1 -o jsonpath={{..metadata.name}}"))
            .await?;
        let agent = Caller::pod(s, "node-1", &pod).await?;
        s.run_on_host("node-1", &ACTIVATE)?;
        store(s, "node-1", REBOOTED, STAGED, OLD).await?;
        store(s, "node-2", "Idle", "Idle", OLD).await?;

        s.helm("upgrade", CRD_CHART).await?;
        s.helm("upgrade", OPERATOR_CHART).await?;
        s.until("it is adopted", |view| view.shadow("node-1")["spec"]["admission"]["inherited"] == true).await?;
        s.poll("it is drained", async || Ok(agent.post(s, "/cordon-and-drain").await? == 200)).await?;
        assert_eq!(s.evictions()?.iter().filter(|pod| pod.starts_with("web-")).count(), 1);
        s.crash_host("node-1")?;
        s.until("it is back", |view| view.shadow("node-1")["spec"]["state"] == "MonitoringUpdate").await?;
        s.poll("it reports", async || Ok(agent.call(s, Method::PUT, "", old_status(REBOOTED, NEW)).await?.0 == 200))
            .await?;
        s.poll("it uncordons", async || Ok(agent.post(s, "/uncordon").await? == 200)).await?;

        s.says("node-2", "NoAgent", "").await?;
        assert_eq!(s.view().shadow("node-2")["spec"]["state"], "Idle");
        s.kubectl(&format!("annotate {agents} sandbox/never-stops-")).await?;
        s.all_run(NEW).await?;
        assert_eq!([s.host("node-1", |host| host.boots)?, s.host("node-2", |host| host.boots)?], [1, 1]);
        Ok(())
    })
}
