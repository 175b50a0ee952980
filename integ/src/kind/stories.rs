//! The stories of the kind suite. Each takes the running cluster, and fails if the operator misbehaves in it. A story
//! that needs a release publishes its own, so any story can run alone.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use super::{
    cluster::docker,
    linux, operations,
    suite::{Suite, operator_pods},
    surge, uninstall,
};
use crate::{
    OPERATOR_CHART, View,
    host::{Defect, Settings},
    objects,
};

pub(super) struct Story {
    /// The name that selects the story on the command line.
    pub name: &'static str,
    pub run: fn(&Suite) -> LocalBoxFuture<'_, Result<()>>,
}

pub(super) const STORIES: [Story; 9] = [
    Story { name: "certificates", run: |suite| shadows_are_served_through_a_rotation(suite).boxed_local() },
    Story { name: "flood", run: |suite| an_apiserver_outlasts_a_flood_under_half_its_memory(suite).boxed_local() },
    Story { name: "rollout", run: |suite| a_rollout_fails_no_request(suite).boxed_local() },
    Story { name: "surge", run: |suite| surge::a_lone_replica_fails_requests_unless_it_is_surged(suite).boxed_local() },
    Story { name: "operations", run: |suite| operations::a_pool_reboots_and_a_node_is_maintained(suite).boxed_local() },
    Story { name: "bad-release", run: |suite| a_bad_release_is_halted_and_rolled_back(suite).boxed_local() },
    Story { name: "upgrade", run: |suite| a_rollout_outlasts_helm_upgrade(suite).boxed_local() },
    Story { name: "uninstall", run: |suite| uninstall::every_way_to_uninstall_works(suite).boxed_local() },
    // This story comes last, because two workers are no Bottlerocket hosts after it.
    Story { name: "linux", run: |suite| linux::real_hosts_reboot_through_logind(suite).boxed_local() },
];

async fn shadows_are_served_through_a_rotation(suite: &Suite) -> Result<()> {
    let first_authorities = authorities(&suite.view());
    ensure!(!first_authorities.is_empty(), "no authority is published");
    let node = &suite.workers[0];
    loop {
        let has_rotated = authorities(&suite.view()).is_disjoint(&first_authorities);
        for version in ["v2", "v1"] {
            let table = suite.kubectl(&format!("get bottlerocketshadows.{version}.brupop.bottlerocket.aws")).await?;
            let has_crash_count = version == "v2";
            ensure!(table.matches("brs-").count() == 3, "{table}");
            ensure!(table.contains("CRASH COUNT") == has_crash_count, "{table}");
        }
        // kube-apiserver remembers what it has converted, but a write in v1 must go to the webhook and back.
        let now = service::now().timestamp_millis().to_string();
        let label = format!("label --overwrite bottlerocketshadows.v1.brupop.bottlerocket.aws brs-{node} seen={now}");
        suite.kubectl(&label).await?;
        if has_rotated {
            return Ok(());
        }
        suite.until("the label is stored", |view| view.shadow(node)["metadata"]["labels"]["seen"] == *now).await?;
    }
}

/// The certificates in the bundle that agents trust.
fn authorities(view: &View) -> BTreeSet<String> {
    let bundle = view.trust_bundle().unwrap_or_default();
    bundle.split("-----BEGIN").skip(1).map(str::to_owned).collect()
}

async fn an_apiserver_outlasts_a_flood_under_half_its_memory(suite: &Suite) -> Result<()> {
    let memory_limit = "256Mi";
    let values = json!({"resources": {"apiserver": {"resources": {"limits": {"memory": memory_limit}}}}});
    suite.helm("upgrade --wait", OPERATOR_CHART, values).await?;
    suite.until("an apiserver runs under the cap", |view| ready_apiserver(view, memory_limit).is_some()).await?;
    let pod = ready_apiserver(&suite.view(), memory_limit).context("the apiserver has gone")?;
    let address = pod["status"]["podIP"].as_str().context("the apiserver has no address")?;

    suite.run_pod("flood", &suite.control_plane, "flood", &format!("{address}:8443")).await?;
    suite.until_logged("flood", "ended").await?;
    let outcome = suite.logs("flood").await?;
    ensure!(outcome.starts_with("ok"), "{outcome}");
    let restarts = suite.kubectl(&format!("get pod {} -o jsonpath={{..restartCount}}", objects::name(&pod))).await?;
    ensure!(restarts == "0", "the apiserver has restarted {restarts} times");
    suite.force_delete_pod("flood").await
}

/// A Ready pod of the operator's apiserver that has this memory limit.
fn ready_apiserver(view: &View, memory_limit: &str) -> Option<Value> {
    let found = operator_pods(view).find(|pod| {
        pod["metadata"]["labels"]["brupop.bottlerocket.aws/component"] == "apiserver"
            && pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == memory_limit
            && objects::is_ready(pod)
    });
    found.cloned()
}

async fn a_rollout_fails_no_request(suite: &Suite) -> Result<()> {
    // Gates and notifications need DNS. The simulator is linked as the operator's programs are, so it can test that.
    suite.run_pod("by-name", &suite.control_plane, "client", "http://web.default.svc/").await?;
    suite.until_logged("by-name", "ok").await?;
    suite.force_delete_pod("by-name").await?;

    let address = suite.kubectl("get service web -n default -o jsonpath={.spec.clusterIP}").await?;
    suite.run_pod("client", &suite.control_plane, "client", &format!("http://{address}/")).await?;
    let uids_before = daemon_set_pod_uids(&suite.view());

    let version = suite.publish(None)?;
    suite.wait_for_all_on(&version).await?;
    ensure!(suite.reboots_into(&version)? == [1, 1, 1], "not one reboot a node");
    ensure!(daemon_set_pod_uids(&suite.view()) == uids_before, "a DaemonSet pod was replaced");
    for worker in &suite.workers {
        let boot_id = docker(&["exec", worker, "cat", "/run/boot-id"]).await?;
        let reported = suite.view().node(worker)["status"]["nodeInfo"]["bootID"].clone();
        ensure!(reported == boot_id.trim(), "{worker} has another boot ID");
    }

    suite.ensure_no_request_failed("client").await?;
    suite.force_delete_pod("client").await
}

fn daemon_set_pod_uids(view: &View) -> BTreeSet<String> {
    view.pods_of("logs").map(|pod| objects::uid(pod).to_owned()).collect()
}

async fn a_bad_release_is_halted_and_rolled_back(suite: &Suite) -> Result<()> {
    let good_version = suite.host(&suite.workers[0])?.version;
    let policy = json!({
        "apiVersion": "brupop.bottlerocket.aws/v1",
        "kind": "UpdatePolicy",
        "metadata": {"name": "all"},
        "spec": {"failure": {"action": "Rollback", "healthTimeout": "60s"}},
    });
    suite.apply(&policy.to_string()).await?;

    let bad_version = suite.publish(Some(Defect::DaemonsCrash))?;
    suite.until("it is halted", |view| view.is_halted(&bad_version.to_string())).await?;
    suite.wait_for_all_on(&good_version).await?;
    suite.until("all is well again", |view| view.ready_pods("logs") == 3 && view.ready_pods("web") == 3).await?;

    let nodes_reached: usize = suite.reboots_into(&bad_version)?.iter().sum();
    ensure!(nodes_reached == 1, "the bad release reached more than one node");
    ensure!(suite.hosts()?.iter().all(|host| host.settings == Settings::default()), "a host is still pinned");
    suite.kubectl("delete updatepolicy all").await?;
    Ok(())
}

async fn a_rollout_outlasts_helm_upgrade(suite: &Suite) -> Result<()> {
    let version = suite.publish(None)?;
    suite.until("a node is cordoned", |view| suite.workers.iter().any(|node| view.is_cordoned(node))).await?;
    let values = json!({"podLabels": {"upgraded": "yes"}, "networkPolicy": {"enabled": true}});
    suite.helm("upgrade", OPERATOR_CHART, values).await?;
    ensure!(suite.reboots_into(&version)?.contains(&0), "the rollout was over before the upgrade");

    suite.wait_for_all_on(&version).await?;
    ensure!(suite.reboots_into(&version)? == [1, 1, 1], "not one reboot a node");
    let all_upgraded = |view: &View| {
        let pods: Vec<&Value> = operator_pods(view).collect();
        pods.len() == 7 && pods.iter().all(|pod| pod["metadata"]["labels"]["upgraded"] == "yes")
    };
    suite.until("every pod is of the new release", all_upgraded).await
}
