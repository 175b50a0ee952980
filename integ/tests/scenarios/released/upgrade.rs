//! The released programs and ours, on one cluster.

use brupop_integ::RELEASED_IMAGE;
use tokio::process::Command as Plugin;

use super::*;

/// A release that is halted before the upgrade, and must stay so.
const HALTED: &str = "1.20.1";

#[derive(Clone, Copy, PartialEq)]
enum Programs {
    Released,
    Current,
}

/// Upgrades or downgrades both charts, and waits until no pod of the other programs is left.
async fn change_to(s: &Sandbox, programs: Programs) -> Result<()> {
    if programs == Programs::Released {
        s.helm("upgrade --install", &released_chart(CRD_CHART)?).await?;
        s.helm(&format!("upgrade --install --set=image={RELEASED_IMAGE}"), &released_chart(OPERATOR_CHART)?).await?;
    } else {
        s.helm("upgrade", CRD_CHART).await?;
        s.helm("upgrade", OPERATOR_CHART).await?;
    }
    s.until("every pod is replaced", |view| {
        let mut ours = view.pods.values().filter(|pod| pod["metadata"]["namespace"] == NAMESPACE);
        ours.all(|pod| (pod["spec"]["containers"][0]["image"] == RELEASED_IMAGE) == (programs == Programs::Released))
    })
    .await?;
    s.operator_is_up().await?;
    s.poll("a new controller leads", async || s.leader().await.map(|_| true)).await
}

/// Changes the programs while one node drains and another reboots, and sees both finish the attempts that they began.
async fn change_in_flight(s: &Sandbox, programs: Programs, draining: &str, rebooting: &str) -> Result<()> {
    s.deploy(anchor(draining).with("nodeSelector", json!({"kubernetes.io/hostname": draining}))).await?;
    s.change_host(rebooting, |host| host.faults.shutdown_stalls = true)?;
    s.kubectl(&format!("annotate node {draining} {rebooting} brupop.bottlerocket.aws/hold-")).await?;
    drain_is_held(s).await?;
    s.until("the other node is going down", |_| s.host(rebooting, |host| host.rebooting).unwrap_or(false)).await?;
    let before = s.view().ledger();

    change_to(s, programs).await?;
    assert_eq!(s.view().ledger()["slots"], before["slots"]);
    let_go(s).await?;
    s.change_host(rebooting, |host| host.faults.shutdown_stalls = false)?;
    s.run(&[draining, rebooting], NEW).await?;
    for node in [draining, rebooting] {
        let history = s.view().status(node)["history"].clone();
        assert_eq!((&history[0]["attempt"], &history[1]), (&before["slots"][node]["id"], &Value::Null), "{history}");
    }
    assert_eq!(s.view().ledger()["releases"][HALTED], before["releases"][HALTED]);
    Ok(())
}

#[test]
fn an_upgrade_and_a_downgrade_in_a_drain_and_a_reboot_lose_nothing_and_reboot_no_node_twice() -> Result<()> {
    let setup = scenario(5).limit(2).set("controller.retryBackoff", "100ms").set("controller.leaseDuration", "5s");
    setup.uninstalled().run(async |s| {
        change_to(s, Programs::Released).await?;
        hold(s, "node-2 node-3 node-4 node-5").await?;
        s.publish_bad(HALTED, Defect::FallsBack)?;
        s.until("it is halted", |view| view.is_halted(HALTED) && !view.is_cordoned("node-1")).await?;
        s.publish(NEW)?;
        s.run(&["node-1"], NEW).await?;
        let history = s.view().status("node-1")["history"].clone();

        change_in_flight(s, Programs::Current, "node-2", "node-3").await?;
        change_in_flight(s, Programs::Released, "node-4", "node-5").await?;
        assert!(s.view().is_halted(HALTED));
        assert_eq!(s.view().status("node-1")["history"], history);
        assert_eq!(s.reboots(), [2, 1, 1, 1, 1]);
        Ok(())
    })
}

/// The name of each series of the operator, with each of its labels.
async fn metrics(s: &Sandbox) -> Result<BTreeSet<String>> {
    let mut series = Vec::from_iter(s.leader().await?.metrics("/metrics").await?.into_keys());
    let (http, url) = s.apiserver().await?;
    let page = http.get(format!("{url}/metrics")).send().await?.text().await?;
    series.extend(page.lines().filter(|line| !line.starts_with('#')).map(str::to_owned));
    let mut found = BTreeSet::new();
    for series in series {
        let (name, labels) = series.split_once(['{', ' ']).unwrap_or((&series, ""));
        found.insert(name.to_owned());
        let keys = labels.split(',').filter_map(|label| Some(label.split_once('=')?.0));
        found.extend(keys.map(|key| format!("{name} by {key}")));
    }
    Ok(found)
}

/// The exit code of each of the plugin's commands, and the path and type of each value in its JSON.
async fn answers(plugin: impl Fn() -> Result<Plugin>) -> Result<BTreeSet<String>> {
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
        let output = plugin()?.args(command.split(' ')).arg("-ojson").output().await?;
        found.insert(format!("{command}: {}", output.status));
        let facts: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        for (path, value) in ::models::stored::paths(&facts).into_iter().filter(|(_, value)| !value.is_null()) {
            found.insert(format!("{command}: {path} is {:?}", std::mem::discriminant(value)));
        }
    }
    Ok(found)
}

#[test]
fn the_metrics_and_the_plugins_json_and_exit_codes_are_kept() -> Result<()> {
    scenario(3).set("controller.retryBackoff", "100ms").uninstalled().run(async |s| {
        change_to(s, Programs::Released).await?;
        hold(s, "node-2 node-3").await?;
        s.publish_bad(HALTED, Defect::FallsBack)?;
        s.until("it is halted", |view| view.is_halted(HALTED) && !view.is_cordoned("node-1")).await?;
        s.publish(NEW)?;
        s.run(&["node-1"], NEW).await?;
        s.policy("default", "{schedule: {windows: [{cron: '0 0 0 1 1 * 2099', duration: 1d}]}}").await?;
        s.kubectl("annotate node node-2 brupop.bottlerocket.aws/hold-").await?;
        s.brs("hold node-3 --reason=backup").await?;
        let is_at_rest = async |plugin: &dyn Fn() -> Result<Plugin>| {
            s.says("node-2", "OutsideWindow", "2099").await?;
            s.says("node-3", "Held", "backup").await?;
            s.poll("doctor finds nothing", async || Ok(plugin()?.arg("doctor").output().await?.status.success())).await
        };
        is_at_rest(&|| s.released_plugin()).await?;
        let released_answers = answers(|| s.released_plugin()).await?;
        let released_metrics = metrics(s).await?;

        change_to(s, Programs::Current).await?;
        is_at_rest(&|| s.plugin()).await?;
        assert_kept("answers of the plugin", &released_answers, &answers(|| s.plugin()).await?);
        assert_kept("answers of the released plugin", &released_answers, &answers(|| s.released_plugin()).await?);
        assert_kept("metrics", &released_metrics, &metrics(s).await?);
        Ok(())
    })
}
