//! The kind story `uninstall`. It takes the running cluster, removes the operator in each documented way while a node
//! is being updated, and fails unless each way leaves the node as the documentation says.

use anyhow::{Context, Result, ensure};
use semver::Version;
use serde_json::{Value, json};

use super::suite::{Suite, operator_pods};
use crate::{OPERATOR_CHART, View};

/// Each step starts from the state that the one before it leaves.
pub(super) async fn every_way_to_uninstall_works(suite: &Suite) -> Result<()> {
    let [node, other_nodes @ ..] = &suite.workers;

    // This pod takes an hour to stop, and blocks every drain of its node until then.
    suite.run_pod("anchor", node, "web", "3600").await?;
    suite.kubectl(&format!("annotate node {} brupop.bottlerocket.aws/hold=", other_nodes.join(" "))).await?;
    let version = suite.publish(None)?;
    until_draining(suite, node).await?;
    let slot = slot_id(suite, node);

    the_hook_does_nothing_when_applied_from_a_template(suite, node, &slot).await?;
    a_reinstall_resumes_after_an_uninstall_without_cleanup(suite, node, &slot).await?;
    an_uninstall_during_a_drain_leaves_no_trace(suite).await?;
    decommissioning_leaves_no_trace(suite, node).await?;
    the_plugin_cleans_up_after_an_uninstall_without_hooks(suite, node).await?;

    suite.force_delete_pod("anchor").await?;
    an_uninstall_during_a_reboot_waits_for_the_node(suite, node, &version).await
}

async fn the_hook_does_nothing_when_applied_from_a_template(suite: &Suite, node: &str, slot: &Value) -> Result<()> {
    let job = suite.helm("template --show-only=templates/cleanup-job.yaml", OPERATOR_CHART, json!({})).await?;
    suite.apply(&job).await?;
    suite.kubectl("wait jobs --all --for=condition=Complete --timeout=2m").await?;
    suite.kubectl("delete jobs --all").await?;
    until_draining(suite, node).await?;
    ensure!(slot_id(suite, node) == *slot, "the hook had an effect when it was applied from `helm template`");
    Ok(())
}

async fn a_reinstall_resumes_after_an_uninstall_without_cleanup(suite: &Suite, node: &str, slot: &Value) -> Result<()> {
    install(suite, json!({"cleanupOnUninstall": false})).await?;
    suite.uninstall("").await?;
    until_operator_is_gone(suite).await?;
    let is_untouched = suite.view().is_cordoned(node) && slot_id(suite, node) == *slot;
    ensure!(is_untouched, "cleanupOnUninstall: false touched the node");

    suite.helm("install --wait", OPERATOR_CHART, json!({})).await?;
    until_draining(suite, node).await?;
    ensure!(slot_id(suite, node) == *slot, "the new install did not carry on");
    Ok(())
}

async fn an_uninstall_during_a_drain_leaves_no_trace(suite: &Suite) -> Result<()> {
    suite.uninstall("").await?;
    suite.ensure_no_leftovers().await.context("after `helm uninstall` in a drain")?;
    until_operator_is_gone(suite).await?;
    let view = suite.view();
    ensure!(view.shadows.len() == 3 && view.policies.len() == 1, "a shadow or a policy was deleted");
    Ok(())
}

async fn decommissioning_leaves_no_trace(suite: &Suite, node: &str) -> Result<()> {
    install(suite, json!({})).await?;
    until_draining(suite, node).await?;
    install(suite, json!({"decommission": true})).await?;
    suite.kubectl("wait updatepolicies --all --for=condition=Decommissioned --timeout=5m").await?;
    suite.ensure_no_leftovers().await.context("after `decommission: true`")
}

async fn the_plugin_cleans_up_after_an_uninstall_without_hooks(suite: &Suite, node: &str) -> Result<()> {
    install(suite, json!({})).await?;
    until_draining(suite, node).await?;
    suite.uninstall("--no-hooks").await?;
    until_operator_is_gone(suite).await?;
    suite.brs("cleanup").await?;
    suite.ensure_no_leftovers().await.context("after `kubectl brs cleanup`")
}

async fn an_uninstall_during_a_reboot_waits_for_the_node(suite: &Suite, node: &str, version: &Version) -> Result<()> {
    suite.shutdown_stalls.set(true);
    install(suite, json!({})).await?;
    suite.until("it is going down", |_| suite.reboots_into(version).is_ok_and(|reboots| reboots[0] == 1)).await?;

    let allow_reboot = async {
        suite.until("the hook waits for it", |view| view.ledger()["leftovers"]["nodes"] == 1).await?;
        suite.shutdown_stalls.set(false);
        Ok(())
    };
    tokio::try_join!(suite.uninstall(""), allow_reboot)?;

    suite.ensure_no_leftovers().await.context("after `helm uninstall` in a reboot")?;
    ensure!(suite.view().status(node)["current_version"] == version.to_string(), "the node did not finish");
    ensure!(suite.reboots_into(version)? == [1, 0, 0], "not one reboot of one node");
    Ok(())
}

async fn install(suite: &Suite, values: Value) -> Result<()> {
    suite.helm("upgrade --install", OPERATOR_CHART, values).await?;
    Ok(())
}

async fn until_draining(suite: &Suite, node: &str) -> Result<()> {
    let is_draining = |view: &View| view.is_cordoned(node) && view.status(node)["step"] == "Draining";
    suite.until("the drain is held", is_draining).await
}

async fn until_operator_is_gone(suite: &Suite) -> Result<()> {
    suite.until("the operator is gone", |view| operator_pods(view).count() == 0).await
}

fn slot_id(suite: &Suite, node: &str) -> Value {
    suite.view().ledger()["slots"][node]["id"].clone()
}
