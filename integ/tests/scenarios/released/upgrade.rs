//! A cluster goes from the last release's programs to this tree's and back, and loses no state, metric or output.

use std::collections::BTreeSet;

use brupop_integ::RELEASED_IMAGE;

use super::baseline::{assert_kept, released_chart};
use crate::{
    operations::{wait_for_phase, wait_for_request_reason},
    prelude::*,
};

/// A release that is halted before the upgrade, and must stay so.
const HALTED: &str = "1.20.1";

#[derive(Clone, Copy, PartialEq)]
enum Programs {
    Released,
    Current,
}

impl Programs {
    /// The command that runs the kubectl plugin of these programs.
    fn plugin(self, s: &Sandbox) -> Result<tokio::process::Command> {
        match self {
            Self::Released => s.released_plugin(),
            Self::Current => s.plugin(),
        }
    }

    /// The programs that a pod of the operator runs.
    fn of_pod(pod: &Value) -> Self {
        if pod["spec"]["containers"][0]["image"] == RELEASED_IMAGE { Self::Released } else { Self::Current }
    }
}

/// Upgrades or downgrades both charts, and waits until no pod of the other programs is left.
async fn change_to(s: &Sandbox, programs: Programs) -> Result<()> {
    if programs == Programs::Released {
        s.helm("upgrade --install", &released_chart(CRD_CHART)?).await?;
        s.helm(&format!("upgrade --install --set=image={RELEASED_IMAGE}"), &released_chart(OPERATOR_CHART)?).await?;
    } else {
        s.helm("upgrade --install", CRD_CHART).await?;
        s.helm("upgrade --install", OPERATOR_CHART).await?;
    }
    wait_for_programs(s, programs).await
}

async fn wait_for_programs(s: &Sandbox, programs: Programs) -> Result<()> {
    s.until("every pod is replaced", |view| {
        let mut operator_pods = view.pods.values().filter(|pod| pod["metadata"]["namespace"] == NAMESPACE);
        operator_pods.all(|pod| Programs::of_pod(pod) == programs)
    })
    .await?;
    s.wait_for_operator().await?;
    retry_until_ok(s, "a new controller leads", async || s.leader().await).await
}

/// Has [`HALTED`] fail on node-1 and be halted, and then updates node-1 to [`NEW`]. The other nodes must be held.
async fn halt_one_release_and_update_node_1(s: &Sandbox) -> Result<()> {
    s.publish_bad(HALTED, Defect::FallsBack)?;
    s.until("the release is halted", |view| view.is_halted(HALTED) && !view.is_cordoned("node-1")).await?;
    s.publish(NEW)?;
    s.wait_for_version(&["node-1"], NEW).await
}

/// Changes the programs while one node drains and another reboots, and sees both finish the attempts that they began.
async fn change_mid_update(s: &Sandbox, programs: Programs, draining: &str, rebooting: &str) -> Result<()> {
    s.deploy(anchor(draining).with_pod_spec("nodeSelector", json!({"kubernetes.io/hostname": draining}))).await?;
    s.change_host(rebooting, |host| host.faults.shutdown_stalls = true)?;
    s.kubectl(&format!("annotate node {draining} {rebooting} brupop.bottlerocket.aws/hold-")).await?;
    wait_until_anchor_is_evicted(s).await?;
    s.until("the other node is going down", |_| s.host(rebooting, |host| host.rebooting).unwrap_or(false)).await?;
    let ledger_before = s.view().ledger();

    change_to(s, programs).await?;
    assert_eq!(s.view().ledger()["slots"], ledger_before["slots"]);
    release_anchor(s).await?;
    s.change_host(rebooting, |host| host.faults.shutdown_stalls = false)?;
    s.wait_for_version(&[draining, rebooting], NEW).await?;
    for node in [draining, rebooting] {
        let history = s.view().status(node)["history"].clone();
        assert_eq!(history[0]["attempt"], ledger_before["slots"][node]["id"], "{history}");
        assert_eq!(history[1], Value::Null, "{history}");
    }
    assert_eq!(s.view().ledger()["releases"][HALTED], ledger_before["releases"][HALTED]);
    Ok(())
}

#[test]
fn an_upgrade_and_a_downgrade_in_a_drain_and_a_reboot_lose_nothing_and_reboot_no_node_twice() -> Result<()> {
    let setup = scenario(5).limit(2).set("controller.retryBackoff", "100ms").set("controller.leaseDuration", "5s");
    setup.uninstalled().run(async |s| {
        change_to(s, Programs::Released).await?;
        hold(s, "node-2 node-3 node-4 node-5").await?;
        halt_one_release_and_update_node_1(s).await?;
        let history = s.view().status("node-1")["history"].clone();

        change_mid_update(s, Programs::Current, "node-2", "node-3").await?;
        change_mid_update(s, Programs::Released, "node-4", "node-5").await?;
        assert!(s.view().is_halted(HALTED));
        assert_eq!(s.view().status("node-1")["history"], history);
        assert_eq!(s.reboots(), [2, 1, 1, 1, 1]);

        // The released controller knows neither medik8s' label nor the maintenance conditions. It takes off every other mark
        // of the two updates that it has finished, and the next upgrade takes off those.
        let is_unknown_to_release =
            |mark: &str| ["remediation", "Maintenance", "Drain"].iter().any(|word| mark.contains(word));
        let is_expected = |violation: &String| {
            let is_of_downgrade =
                violation.starts_with("no trace: node-4") || violation.starts_with("no trace: node-5");
            is_of_downgrade && violation.split('"').skip(1).step_by(2).all(is_unknown_to_release)
        };
        s.until("only those marks are left", |_| s.idle_violations().iter().all(is_expected)).await?;
        change_to(s, Programs::Current).await
    })
}

#[test]
fn the_released_controller_leaves_a_node_in_maintenance_alone() -> Result<()> {
    scenario(3).limit(2).set("controller.leaseDuration", "5s").uninstalled().run(async |s| {
        change_to(s, Programs::Current).await?;
        s.brs("maintenance start node-1 --wait").await?;
        let slot = s.view().ledger()["slots"]["node-1"].clone();

        // The chart of the CRDs stays, as it does in a rollback of the operator's release.
        s.helm(&format!("upgrade --set=image={RELEASED_IMAGE}"), &released_chart(OPERATOR_CHART)?).await?;
        wait_for_programs(s, Programs::Released).await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-2", "node-3"], NEW).await?;
        assert!(s.view().is_cordoned("node-1"));
        assert_eq!(s.view().ledger()["slots"]["node-1"], slot);
        assert_eq!(s.reboots(), [0, 1, 1]);
        assert_eq!(s.observer().max_out_of_service, 2);

        change_to(s, Programs::Current).await?;
        wait_for_phase(s, "node-1", "InMaintenance", "").await?;
        s.brs("maintenance end node-1 --wait").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_request_that_a_released_agent_cannot_answer_says_so_and_costs_no_slot() -> Result<()> {
    scenario(2).run(async |s| {
        s.kubectl(&format!("set image daemonset/brupop-agent *={RELEASED_IMAGE}")).await?;
        s.kubectl("rollout status daemonset/brupop-agent --timeout=2m").await?;
        s.wait_for_operator().await?;
        s.brs("maintenance start node-1").await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-2"], NEW).await?;
        wait_for_request_reason(s, "node-1", "NoAgent").await?;
        assert_eq!(s.view().operation("node-1")["status"]["attempts"], Value::Null);
        s.brs("maintenance end node-1 --wait").await?;
        s.wait_for_all_on(NEW).await
    })
}

/// The name of each series of the operator, with each of its labels.
async fn metrics(s: &Sandbox) -> Result<BTreeSet<String>> {
    let controller_metrics = s.leader().await?.metrics("/metrics").await?;
    let (http, url) = s.apiserver().await?;
    let apiserver_page = http.get(format!("{url}/metrics")).send().await?.text().await?;
    let controller_series = controller_metrics.keys().map(String::as_str);
    let apiserver_series = apiserver_page.lines().filter(|line| !line.starts_with('#'));

    let mut found = BTreeSet::new();
    for series in controller_series.chain(apiserver_series) {
        let (name, labels) = series.split_once(['{', ' ']).unwrap_or((series, ""));
        found.insert(name.to_owned());
        for label in labels.split(',') {
            if let Some((key, _)) = label.split_once('=') {
                found.insert(format!("{name} by {key}"));
            }
        }
    }
    Ok(found)
}

/// The exit code of each of the plugin's commands, and the path and type of each value in its JSON.
async fn plugin_answers(s: &Sandbox, programs: Programs) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for command in [
        "status",
        "why node-1",
        "why node-2",
        "why nobody",
        "plan",
        "history",
        "doctor",
        "wait --version 1.21.0 --timeout 0s",
        "wait --version 1.20.1 --timeout 0s",
        "hold node-3 --reason=backup",
        "retry 9.9.9",
    ] {
        let output = programs.plugin(s)?.args(command.split(' ')).arg("-ojson").output().await?;
        found.insert(format!("{command}: {}", output.status));
        let printed: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        for (path, value) in ::models::stored::paths(&printed) {
            if !value.is_null() {
                let json_type = std::mem::discriminant(value);
                found.insert(format!("{command}: {path} is {json_type:?}"));
            }
        }
    }
    Ok(found)
}

/// Waits until node-2 waits for its window, node-3 is held, and the doctor of `programs` finds nothing.
async fn wait_until_idle(s: &Sandbox, programs: Programs) -> Result<()> {
    s.wait_for_reason("node-2", "OutsideWindow", "2099").await?;
    s.wait_for_reason("node-3", "Held", "backup").await?;
    s.poll("doctor finds nothing", async || {
        let output = programs.plugin(s)?.arg("doctor").output().await?;
        Ok(output.status.success())
    })
    .await
}

#[test]
fn the_metrics_and_the_plugins_json_and_exit_codes_are_kept() -> Result<()> {
    scenario(3).set("controller.retryBackoff", "100ms").uninstalled().run(async |s| {
        change_to(s, Programs::Released).await?;
        hold(s, "node-2 node-3").await?;
        halt_one_release_and_update_node_1(s).await?;
        s.apply_policy("default", "{schedule: {windows: [{cron: '0 0 0 1 1 * 2099', duration: 1d}]}}").await?;
        s.kubectl("annotate node node-2 brupop.bottlerocket.aws/hold-").await?;
        s.brs("hold node-3 --reason=backup").await?;
        wait_until_idle(s, Programs::Released).await?;
        let released_answers = plugin_answers(s, Programs::Released).await?;
        let released_metrics = metrics(s).await?;

        change_to(s, Programs::Current).await?;
        wait_until_idle(s, Programs::Current).await?;
        let current_answers = plugin_answers(s, Programs::Current).await?;
        assert_kept("answers of the plugin", &released_answers, &current_answers);
        let old_plugins_answers = plugin_answers(s, Programs::Released).await?;
        assert_kept("answers of the released plugin", &released_answers, &old_plugins_answers);

        // A histogram has no series until it has a value, so the new programs must update a node too.
        let mut current_metrics = metrics(s).await?;
        s.apply_policy("default", "{}").await?;
        s.wait_for_version(&["node-2"], NEW).await?;
        s.wait_for_reason("node-2", "UpToDate", "").await?;
        current_metrics.extend(metrics(s).await?);
        assert_kept("metrics", &released_metrics, &current_metrics);
        Ok(())
    })
}
