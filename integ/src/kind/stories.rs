//! What the kind suite shows. Each story publishes a release of its own, so any of them runs alone.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use super::{cluster::docker, suite::Suite};
use crate::{NAMESPACE, OPERATOR_CHART, View, host::Defect, observer, view::is_ready};

type Story = (&'static str, fn(&Suite) -> LocalBoxFuture<'_, Result<()>>);

pub(super) const STORIES: [Story; 6] = [
    ("certificates", |s| shadows_are_served_through_a_rotation(s).boxed_local()),
    ("flood", |s| an_apiserver_outlasts_a_flood_under_half_its_memory(s).boxed_local()),
    ("rollout", |s| a_rollout_fails_no_request(s).boxed_local()),
    ("bad-release", |s| a_bad_release_is_halted_and_rolled_back(s).boxed_local()),
    ("upgrade", |s| a_rollout_outlasts_helm_upgrade(s).boxed_local()),
    ("uninstall", |s| every_way_of_leaving_does_as_it_says(s).boxed_local()),
];

async fn a_rollout_fails_no_request(s: &Suite) -> Result<()> {
    // The operator's programs are linked as this one is, and gates and notifications go by name.
    s.run_pod("by-name", &s.control_plane, ["client", "http://web.default.svc/"]).await?;
    s.until_logged("by-name", "ok").await?;
    s.kill_pod("by-name").await?;

    let address = s.kubectl("get service web -n default -o jsonpath={.spec.clusterIP}").await?;
    s.run_pod("client", &s.control_plane, ["client", &format!("http://{address}/")]).await?;
    let daemons = |view: &View| BTreeSet::from_iter(view.pods_of("logs").map(|pod| pod["metadata"]["uid"].to_string()));
    let daemons_before = daemons(&s.view());

    let version = s.publish(None)?;
    s.all_run(&version).await?;
    ensure!(s.reboots_into(&version)? == [1, 1, 1], "not one reboot a node");
    ensure!(daemons(&s.view()) == daemons_before, "a DaemonSet pod was replaced");
    for worker in &s.workers {
        let given = docker(&["exec", worker, "cat", "/run/boot-id"]).await?;
        ensure!(s.view().node(worker)["status"]["nodeInfo"]["bootID"] == given.trim(), "{worker} has another boot ID");
    }

    let answers = s.kubectl("logs -n default client").await?;
    let (good, failed): (Vec<_>, Vec<_>) = answers.lines().partition(|line| *line == "ok");
    ensure!(
        failed.is_empty() && good.len() > 100,
        "{} requests were answered, and these failed: {failed:#?}",
        good.len()
    );
    println!("kind: {} requests, none failed", good.len());
    s.kill_pod("client").await
}

async fn shadows_are_served_through_a_rotation(s: &Suite) -> Result<()> {
    let authorities = || {
        let bundle = s.view().config_maps.get("brupop-trust").map(|trust| trust["data"]["ca.crt"].clone());
        let certificates = bundle.as_ref().and_then(Value::as_str).unwrap_or_default().split("-----BEGIN").skip(1);
        BTreeSet::from_iter(certificates.map(str::to_owned))
    };
    let first = authorities();
    ensure!(!first.is_empty(), "no authority is published");
    loop {
        let rotated = authorities().is_disjoint(&first);
        for (version, has_crash_count) in [("v2", true), ("v1", false)] {
            let table = s.kubectl(&format!("get bottlerocketshadows.{version}.brupop.bottlerocket.aws")).await?;
            ensure!(table.matches("brs-").count() == 3 && table.contains("CRASH COUNT") == has_crash_count, "{table}");
        }
        // The API server remembers what it has converted. A write in v1 must go to the webhook, and back.
        let (shadow, now) = (&s.workers[0], service::now().timestamp_millis().to_string());
        s.kubectl(&format!("label --overwrite bottlerocketshadows.v1.brupop.bottlerocket.aws brs-{shadow} seen={now}"))
            .await?;
        if rotated {
            return Ok(());
        }
        s.until("the label is stored", |view| view.shadow(shadow)["metadata"]["labels"]["seen"] == *now).await?;
    }
}

async fn an_apiserver_outlasts_a_flood_under_half_its_memory(s: &Suite) -> Result<()> {
    let values = json!({"resources": {"apiserver": {"resources": {"limits": {"memory": "256Mi"}}}}});
    s.helm("upgrade --wait", OPERATOR_CHART, values).await?;
    let capped = |view: &View| {
        let is_capped = |pod: &&Value| pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "256Mi";
        let is_apiserver = |pod: &&Value| pod["metadata"]["labels"]["brupop.bottlerocket.aws/component"] == "apiserver";
        operator_pods(view).filter(is_apiserver).filter(is_capped).find(|pod| is_ready(pod)).cloned()
    };
    s.until("an apiserver runs under the cap", |view| capped(view).is_some()).await?;
    let pod = capped(&s.view()).context("the apiserver has gone")?;
    let address = pod["status"]["podIP"].as_str().context("the apiserver has no address")?;

    s.run_pod("flood", &s.control_plane, ["flood", &format!("{address}:8443")]).await?;
    s.until_logged("flood", "ended").await?;
    let outcome = s.kubectl("logs -n default flood").await?;
    ensure!(outcome.starts_with("ok"), "{outcome}");
    let restarts = s.kubectl(&format!("get pod {} -o jsonpath={{..restartCount}}", observer::name(&pod))).await?;
    ensure!(restarts == "0", "the apiserver has restarted {restarts} times");
    s.kill_pod("flood").await
}

async fn a_bad_release_is_halted_and_rolled_back(s: &Suite) -> Result<()> {
    let good = s.hosts()?.remove(0).version;
    let spec = json!({"failure": {"action": "Rollback", "healthTimeout": "60s"}});
    let policy = json!({"apiVersion": "brupop.bottlerocket.aws/v1", "kind": "UpdatePolicy", "metadata": {"name": "all"}, "spec": spec});
    s.apply(&policy.to_string()).await?;
    let bad = s.publish(Some(Defect::DaemonsCrash))?;
    s.until("it is halted", |view| view.is_halted(&bad.to_string())).await?;
    s.all_run(&good).await?;
    s.until("all is well again", |view| view.ready("logs") == 3 && view.ready("web") == 3).await?;
    ensure!(s.reboots_into(&bad)?.iter().sum::<usize>() == 1, "the bad release reached more than one node");
    ensure!(s.hosts()?.iter().all(|host| host.settings == Default::default()), "a host is still pinned");
    s.kubectl("delete updatepolicy all").await.map(drop)
}

async fn a_rollout_outlasts_helm_upgrade(s: &Suite) -> Result<()> {
    let version = s.publish(None)?;
    s.until("a node is cordoned", |view| s.workers.iter().any(|node| view.is_cordoned(node))).await?;
    let values = json!({"podLabels": {"upgraded": "yes"}, "networkPolicy": {"enabled": true}});
    s.helm("upgrade", OPERATOR_CHART, values).await?;
    ensure!(s.reboots_into(&version)?.contains(&0), "the rollout was over before the upgrade");
    s.all_run(&version).await?;
    ensure!(s.reboots_into(&version)? == [1, 1, 1], "not one reboot a node");
    s.until("every pod is of the new release", |view| {
        operator_pods(view).map(|pod| &pod["metadata"]["labels"]["upgraded"]).eq([&json!("yes"); 7])
    })
    .await
}

async fn every_way_of_leaving_does_as_it_says(s: &Suite) -> Result<()> {
    let [node, others @ ..] = &s.workers;
    let install = async |values| s.helm("upgrade --install", OPERATOR_CHART, values).await;
    let is_gone = async || s.until("the operator is gone", |view| operator_pods(view).count() == 0).await;
    let is_draining = async || {
        s.until("the drain is held", |view| view.is_cordoned(node) && view.status(node)["step"] == "Draining").await
    };
    let slot = || s.view().ledger()["slots"][node]["id"].clone();

    // This pod takes an hour to stop, and holds every drain of its node until then.
    s.run_pod("anchor", node, ["web", "3600"]).await?;
    s.kubectl(&format!("annotate node {} brupop.bottlerocket.aws/hold=", others.join(" "))).await?;
    let version = s.publish(None)?;
    is_draining().await?;
    let admission = slot();

    let rendered = s.helm("template --show-only=templates/cleanup-job.yaml", OPERATOR_CHART, json!({})).await?;
    s.apply(&rendered).await?;
    s.kubectl("wait jobs --all --for=condition=Complete --timeout=2m").await?;
    s.kubectl("delete jobs --all").await?;
    is_draining().await?;
    ensure!(slot() == admission, "the hook had an effect when it was applied from `helm template`");

    install(json!({"cleanupOnUninstall": false})).await?;
    s.uninstall("").await?;
    is_gone().await?;
    ensure!(s.view().is_cordoned(node) && slot() == admission, "cleanupOnUninstall: false touched the node");
    s.helm("install --wait", OPERATOR_CHART, json!({})).await?;
    is_draining().await?;
    ensure!(slot() == admission, "the new install did not carry on");

    s.uninstall("").await?;
    s.has_no_trace().await.context("after `helm uninstall` in a drain")?;
    is_gone().await?;
    ensure!(s.view().shadows.len() == 3 && s.view().policies.len() == 1, "a shadow or a policy was deleted");

    install(json!({})).await?;
    is_draining().await?;
    install(json!({"decommission": true})).await?;
    s.kubectl("wait updatepolicies --all --for=condition=Decommissioned --timeout=5m").await?;
    s.has_no_trace().await.context("after `decommission: true`")?;

    install(json!({})).await?;
    is_draining().await?;
    s.uninstall("--no-hooks").await?;
    is_gone().await?;
    s.brs("cleanup").await?;
    s.has_no_trace().await.context("after `kubectl brs cleanup`")?;

    s.kill_pod("anchor").await?;
    s.shutdown_stalls.set(true);
    install(json!({})).await?;
    s.until("it is going down", |_| s.reboots_into(&version).is_ok_and(|reboots| reboots[0] == 1)).await?;
    let reboot = async {
        s.until("the hook waits for it", |view| view.ledger()["leftovers"]["nodes"] == 1).await?;
        s.shutdown_stalls.set(false);
        Ok(())
    };
    tokio::try_join!(s.uninstall(""), reboot)?;
    s.has_no_trace().await.context("after `helm uninstall` in a reboot")?;
    ensure!(s.view().status(node)["current_version"] == version.to_string(), "the node did not finish");
    ensure!(s.reboots_into(&version)? == [1, 0, 0], "not one reboot of one node");
    Ok(())
}

fn operator_pods(view: &View) -> impl Iterator<Item = &Value> {
    view.pods.values().filter(|pod| pod["metadata"]["namespace"] == NAMESPACE && pod["status"]["phase"] != "Succeeded")
}
