//! Removing the operator, with `helm uninstall`, the chart value `decommission` or `kubectl brs cleanup`.
//!
//! "The hook" here is the chart's pre-delete hook: the Job `brupop-cleanup`.

use crate::{
    mid_update::{stall_in_drain, stall_in_shutdown},
    prelude::*,
};

/// Installs both charts as Helm releases, and waits for the operator.
async fn helm_install(s: &Sandbox) -> Result<()> {
    s.helm("upgrade --install", CRD_CHART).await?;
    s.helm("install", OPERATOR_CHART).await?;
    s.wait_for_operator().await
}

/// Waits until no pod of the operator runs.
async fn operator_is_gone(s: &Sandbox) -> Result<()> {
    let is_running = |pod: &Value| pod["metadata"]["namespace"] == NAMESPACE && pod["status"]["phase"] == "Running";
    s.until("the operator's pods are gone", |view| !view.pods.values().any(is_running)).await
}

/// The condition `Decommissioned` of the policy `default`, or null if it has none.
fn decommissioned_condition(view: &View) -> &Value {
    let conditions = items(&view.policy_status("default")["conditions"]);
    conditions.iter().find(|condition| condition["type"] == "Decommissioned").unwrap_or(&Value::Null)
}

#[test]
fn helm_uninstall_lets_a_rebooting_node_finish_and_a_new_install_starts_afresh() -> Result<()> {
    let setup = scenario(2).set("controller.autoscalerGrace", "1h").set("defaultPolicy.adoptAfter", "0s");
    setup.uninstalled().run(async |s| {
        helm_install(s).await?;
        s.apply_policy("all", "{rollout: {soak: 1h}}").await?;
        stall_in_shutdown(s).await?;
        unhold(s).await?;

        // The hook waits for node-1, and Helm leaves the apiserver in place meanwhile.
        let finish_reboot = async {
            wait_for_log(s, "brupop-cleanup", "node-1: rebooting into").await?;
            assert_contains(s.kubectl("get deployment brupop-apiserver").await?, "brupop-apiserver");
            s.change_host("node-1", |host| host.faults.shutdown_stalls = false)
        };
        tokio::try_join!(s.uninstall(""), finish_reboot)?;
        operator_is_gone(s).await?;
        assert_eq!(s.idle_violations(), Vec::<String>::new());
        assert_eq!(s.reboots(), [1, 0]);
        assert_eq!(s.view().status("node-1")["history"][0]["to"], NEW);
        assert_eq!(s.view().shadows.len(), 2);
        assert!(s.view().policies.contains_key("all"));

        s.kubectl("delete updatepolicy all").await?;
        helm_install(s).await?;
        s.wait_for_all_on(NEW).await?;
        s.brs("cleanup").await?;
        Ok(())
    })
}

#[test]
fn without_the_hook_an_uninstall_touches_nothing_and_a_new_install_carries_on() -> Result<()> {
    scenario(2).set("cleanupOnUninstall", "false").uninstalled().run(async |s| {
        helm_install(s).await?;
        stall_in_drain(s).await?;
        unhold(s).await?;

        let admission_id = s.view().shadow("node-1")["spec"]["admission"]["id"].clone();
        s.uninstall("").await?;
        operator_is_gone(s).await?;
        assert!(s.view().is_cordoned("node-1"));
        assert_eq!(s.view().ledger()["slots"]["node-1"]["id"], admission_id);

        release_anchor(s).await?;
        helm_install(s).await?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.view().status("node-1")["history"][0]["attempt"], admission_id);
        assert_eq!(s.observer().cordons, ["node-1", "node-2"]);
        Ok(())
    })
}

#[test]
fn the_hook_does_nothing_when_it_is_applied_from_helm_template() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_drain(s).await?;
        unhold(s).await?;

        let manifest_with_hook = s.helm("template", OPERATOR_CHART).await?;
        s.apply(&manifest_with_hook).await?;
        s.kubectl("wait jobs --all --for=condition=Complete --timeout=2m").await?;
        assert_contains(s.logs("brupop-cleanup")?, "Helm did not create this Job");

        release_anchor(s).await?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.observer().cordons, ["node-1", "node-2"]);
        Ok(())
    })
}

#[test]
fn the_value_decommission_waits_for_a_pinned_host_and_reports_when_it_is_done() -> Result<()> {
    scenario(2).run(async |s| {
        // node-1 stalls in its drain, and node-2 in a download for which its host is pinned to the version.
        s.apply_policy("default", &format!("{{version: {{allow: '{NEW}'}}}}")).await?;
        s.deploy(anchor("node-1")).await?;
        s.change_host("node-2", |host| host.faults.download_stalls = true)?;
        s.publish(NEWER)?;
        s.wait_for_reason("node-2", "NotOffered", NEW).await?;
        s.publish(NEW)?;
        wait_until_anchor_is_evicted(s).await?;
        s.until("node-2 downloads", |_| is_downloading(s, "node-2")).await?;

        s.upgrade("decommission", "true").await?;
        let only_the_pin = "waiting for node-2: its agent has yet to put the host's settings back";
        s.until("only the pin is left", |view| decommissioned_condition(view)["message"] == only_the_pin).await?;
        assert_eq!(decommissioned_condition(&s.view())["status"], "False");
        assert!(!s.view().is_cordoned("node-1"));

        s.change_host("node-2", |host| host.faults.download_stalls = false)?;
        s.kubectl("wait updatepolicies --all --for=condition=Decommissioned --timeout=2m").await?;
        s.wait_for_reason("node-1", "Paused", "decommissioned").await?;
        assert_eq!(s.idle_violations(), Vec::<String>::new());
        assert_eq!(s.reboots(), [0, 0]);
        Ok(())
    })
}

#[test]
fn cleanup_lets_even_an_unhealthy_node_go_and_resume_ends_it() -> Result<()> {
    scenario(2).run(async |s| {
        s.apply_policy("default", "{}").await?;
        s.deploy(Workload::daemon_set("logs")).await?;
        hold(s, "node-2").await?;
        s.publish_bad(NEW, Defect::DaemonsCrash)?;
        s.wait_for_reason("node-1", "Updating", "DaemonSet pod default/logs-").await?;
        s.apply_policy("default", SHORT_HEALTH_TIMEOUT).await?;
        s.wait_for_reason("node-1", "Unhealthy", "stays cordoned").await?;

        assert_contains(s.brs("cleanup").await?, "Nothing of the operator is left");
        s.until("node-1 is uncordoned, and the release is still halted", |view| {
            !view.is_cordoned("node-1") && view.is_halted(NEW)
        })
        .await?;
        assert_contains(s.brs("status").await?, "The operator is decommissioned");

        s.brs("resume --all").await?;
        s.until("the condition is gone", |view| decommissioned_condition(view).is_null()).await
    })
}

#[test]
fn cleanup_with_no_operator_takes_off_our_marks_and_no_others() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_drain(s).await?;
        unhold(s).await?;

        s.observer().marked_by_others.insert("node-2".into());
        s.kubectl("cordon node-2").await?;
        s.kubectl("delete deployments,daemonsets --all").await?;
        operator_is_gone(s).await?;

        let cleanup = s.plugin()?.args(["cleanup", "-o", "json"]).output().await?;
        assert!(cleanup.status.success(), "{cleanup:?}");
        assert_contains(String::from_utf8(cleanup.stderr)?, "Its cordon is lifted, once no reboot is pending: node-1.");
        let report: Value = serde_json::from_slice(&cleanup.stdout)?;
        assert_eq!(report["result"], "Done");
        s.until("nothing is left", |_| s.idle_violations().is_empty()).await?;
        assert!(s.view().is_cordoned("node-2"));

        release_anchor(s).await?;
        s.kubectl("uncordon node-2").await?;
        s.install(OPERATOR_CHART).await?;
        s.wait_for_reason("node-1", "Paused", "decommissioned").await?;
        s.brs("resume --all").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn cleanup_with_no_operator_leaves_a_node_that_may_yet_reboot() -> Result<()> {
    scenario(2).run(async |s| {
        stall_in_shutdown(s).await?;
        unhold(s).await?;

        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        let scaled_down = "--for=jsonpath={.status.observedGeneration}=2";
        s.kubectl(&format!("wait deployment/{CONTROLLER_DEPLOYMENT} {scaled_down} --timeout=2m")).await?;
        s.poll("the cleanup is refused", async || {
            let result = s.brs("cleanup --timeout 1s").await;
            Ok(result.is_err_and(|error| error.to_string().contains("node-1: its host may be about to reboot")))
        })
        .await?;
        assert!(s.view().is_cordoned("node-1"));

        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        s.until("node-1 is back", |view| view.status("node-1")["current_version"] == NEW).await?;
        retry_until_ok(s, "the cleanup succeeds", async || s.brs("cleanup").await).await
    })
}

#[test]
fn cleanup_releases_a_lost_node_only_by_force_and_only_in_the_operators_namespace() -> Result<()> {
    scenario(2).run(async |s| {
        s.change_host("node-1", |host| host.faults.boot_stalls = true)?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.until("node-1 is down", |view| view.is_down("node-1")).await?;

        let wrong_namespace = brs_error(s, "cleanup --force -n default").await?;
        assert_contains(wrong_namespace, &format!("the operator is in the namespace {NAMESPACE}"));

        // The controller may have been on node-1, so wait until one is Ready.
        let ready = "deployment/brupop-controller-deployment --for=jsonpath={.status.readyReplicas}";
        s.kubectl(&format!("wait {ready} --timeout=2m")).await?;
        assert_contains(brs_error(s, "cleanup --timeout 1s").await?, "exit status: 3");
        assert!(s.view().is_cordoned("node-1"));

        s.observer().marked_by_others.insert("node-1".into());
        assert_contains(brs_error(s, "cleanup --force").await?, "node-1: its host may be about to reboot");
        assert_contains(s.brs("cleanup --timeout 2m").await?, "Nothing of the operator is left");
        s.until("node-1 is uncordoned", |view| !view.is_cordoned("node-1")).await?;
        s.change_host("node-1", |host| host.faults.boot_stalls = false)
    })
}

#[test]
fn with_no_controller_an_uninstall_fails_at_once_and_names_the_way_out() -> Result<()> {
    scenario(2).uninstalled().run(async |s| {
        helm_install(s).await?;
        stall_in_drain(s).await?;
        unhold(s).await?;

        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        let error = s.uninstall("--timeout=10m").await.err().context("the operator was uninstalled")?;
        assert_contains(error, "Failed");
        assert_contains(s.logs("brupop-cleanup")?, "run `kubectl brs cleanup`, and then `helm uninstall --no-hooks`");

        retry_until_ok(s, "the cleanup succeeds", async || s.brs("cleanup").await).await?;
        s.uninstall("--no-hooks").await?;
        release_anchor(s).await?;
        operator_is_gone(s).await
    })
}

#[test]
fn an_uninstall_that_times_out_is_finished_as_the_docs_say() -> Result<()> {
    scenario(2).uninstalled().run(async |s| {
        helm_install(s).await?;
        stall_in_shutdown(s).await?;
        s.uninstall("--timeout=5s").await.err().context("the operator was uninstalled")?;

        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        retry_until_ok(s, "the cleanup succeeds", async || s.brs("cleanup").await).await?;
        s.uninstall("--no-hooks").await?;
        operator_is_gone(s).await?;
        assert_eq!(s.idle_violations(), Vec::<String>::new());
        Ok(())
    })
}
