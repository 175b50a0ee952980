//! The story of Linux nodes, in which nothing of the host is simulated. The agent reads dpkg's lock and the sentinel, and has
//! logind reboot the node's container. The story fails if a host reboots too soon, too often or not at all.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    linux_host::LinuxHost,
    suite::{Suite, retry_until_ok},
};
use crate::{CRD_CHART, MANAGED_LABEL, NAMESPACE, OPERATOR_CHART, View, objects};

const DRIVER_LABEL: &str = "brupop.bottlerocket.aws/driver";
const MOST_AGENT_MIB: f64 = 8.0;

pub(super) async fn real_hosts_reboot_through_logind(suite: &Suite) -> Result<()> {
    let [bottlerocket, first, second] = &suite.workers;
    let [first, second] = [first, second].map(|name| LinuxHost { name });
    set_up(suite, [first, second]).await?;

    a_mixed_cluster_shares_one_limit(suite, bottlerocket, [first, second]).await?;
    a_lock_and_an_inhibitor_hold_a_reboot_back(suite, first).await?;
    an_inhibitor_that_comes_during_the_drain_holds_the_commit_back(suite, first).await?;
    a_sentinel_that_comes_back_gets_no_second_reboot(suite, second).await?;
    kureds_window_is_kept_unless_somebody_wants_the_reboot_now(suite, first).await?;
    doctor_finds_kured(suite, first).await?;
    a_command_can_take_the_sentinels_place(suite, first).await
}

async fn set_up(suite: &Suite, hosts: [LinuxHost<'_>; 2]) -> Result<()> {
    let names = hosts.map(|host| host.name).join(" ");
    suite.kubectl(&format!("label node {names} {MANAGED_LABEL}-")).await?;
    suite.kubectl("annotate nodes --all brupop.bottlerocket.aws/hold-").await?;
    for host in hosts {
        host.set_up().await?;
    }
    suite.helm("upgrade --install", CRD_CHART, json!({})).await?;
    install(suite, json!({})).await?;
    suite.until("the old shadows are gone", |view| hosts.iter().all(|host| view.shadow(host.name).is_null())).await?;

    suite.kubectl(&format!("label node {names} {DRIVER_LABEL}=linux")).await?;
    let is_served = |view: &View, host: &LinuxHost| view.has_reason(host.name, "UpToDate", "runs Debian GNU/Linux");
    suite.until("the Linux nodes are up to date", |view| hosts.iter().all(|host| is_served(view, host))).await?;
    suite.until("the workloads are Ready", |view| view.ready_pods("web") == 3 && view.ready_pods("logs") == 3).await?;

    let table = suite.kubectl("get brs").await?;
    let system = format!(", kernel {}", hosts[0].run("uname -r").await?.trim());
    ensure!(table.matches(&system).count() == 2 && !table.contains("0.0.0"), "{table}");
    ensure!(table.contains(&suite.host(&suite.workers[0])?.version.to_string()), "{table}");
    Ok(())
}

async fn install(suite: &Suite, mut linux: Value) -> Result<()> {
    linux["enabled"] = json!(true);
    linux["checkInterval"] = json!("1s");
    suite.helm("upgrade --install --wait", OPERATOR_CHART, json!({"linux": linux})).await.map(drop)
}

/// The suite's monitor fails the story if two nodes are out at once.
async fn a_mixed_cluster_shares_one_limit(suite: &Suite, bottlerocket: &str, hosts: [LinuxHost<'_>; 2]) -> Result<()> {
    let address = suite.kubectl("get service web -n default -o jsonpath={.spec.clusterIP}").await?;
    suite.run_pod("client", &suite.control_plane, "client", &format!("http://{address}/")).await?;
    let version = suite.publish(None)?;
    for host in hosts {
        host.install("new-libc").await?;
    }
    for host in hosts {
        until_rebooted(suite, host, 1, "UpToDate").await?;
    }
    let waited = suite.brs(&format!("wait --version {version}")).await?;
    ensure!(waited.contains("1 of 1 nodes"), "{waited}");
    suite.until("the update has ended", |view| view.has_reason(bottlerocket, "UpToDate", "")).await?;
    suite.ensure_no_request_failed("client").await?;
    suite.force_delete_pod("client").await?;

    let kernel = hosts[0].run("uname -r").await?.trim().to_owned();
    until_why_says(suite, hosts[0], &format!("Last reboot: from kernel {kernel} to {kernel}, for new-libc")).await?;
    let fields = [&format!(",{kernel},{kernel},"), ",Succeeded,", "(operator),needed by new-libc"];
    let has_both = async || {
        let report = suite.brs("report -o csv").await?;
        let rows = report.lines().filter(|row| fields.iter().all(|field| row.contains(field)));
        ensure!(rows.count() == 2, "{report}");
        Ok(())
    };
    // The audit trail is written up to five seconds after the status.
    retry_until_ok("the report has both reboots", has_both).await
}

async fn a_lock_and_an_inhibitor_hold_a_reboot_back(suite: &Suite, host: LinuxHost<'_>) -> Result<()> {
    let reboots = host.reboots().await?;
    host.run("touch /run/keep-installing").await?;
    host.install("new-libc").await?;
    until_held_back(suite, host, "apt or dpkg holds /var/lib/dpkg/lock-frontend").await?;
    until_why_says(suite, host, "Needs a reboot for: new-libc").await?;
    until_gauge_reads(suite, host, Some(1)).await?;

    host.inhibit().await?;
    host.run("rm /run/keep-installing").await?;
    until_held_back(suite, host, "backup inhibits the host's shutdown: copying").await?;
    ensure!(host.reboots().await? == reboots, "{} has rebooted under a lock", host.name);

    host.stop_inhibiting().await?;
    until_rebooted(suite, host, reboots + 1, "UpToDate").await?;
    until_gauge_reads(suite, host, Some(0)).await
}

async fn an_inhibitor_that_comes_during_the_drain_holds_the_commit_back(
    suite: &Suite,
    host: LinuxHost<'_>,
) -> Result<()> {
    let (name, reboots) = (host.name, host.reboots().await?);
    // This pod takes an hour to stop, so the drain lasts until it is deleted by force.
    suite.run_pod("slow", name, "web", "3600").await?;
    host.install("new-libc").await?;
    let is_evicted = |view: &View| view.pods_of("slow").all(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
    suite.until("the drain has begun", |view| view.is_cordoned(name) && is_evicted(view)).await?;

    host.inhibit().await?;
    suite.force_delete_pod("slow").await?;
    suite.until("the drain waits", |view| view.has_phase(name, "Draining", "backup inhibits")).await?;
    ensure!(suite.view().operation(name)["status"]["commit"].is_null(), "{name} has committed under an inhibitor");

    // By now the agent has done all that it ever does in one boot, apart from the reboot.
    let mib = host.agent_peak_mib().await?;
    println!("kind: the Linux agent's peak is {mib:.1} MiB");
    ensure!(mib < MOST_AGENT_MIB, "the Linux agent has used {mib:.1} MiB");

    host.stop_inhibiting().await?;
    until_rebooted(suite, host, reboots + 1, "UpToDate").await
}

async fn a_sentinel_that_comes_back_gets_no_second_reboot(suite: &Suite, host: LinuxHost<'_>) -> Result<()> {
    let (name, reboots) = (host.name, host.reboots().await?);
    host.install("nagging").await?;
    until_rebooted(suite, host, reboots + 1, "Halted").await?;
    ensure!(suite.view().has_reason(name, "Halted", "a reboot is still due"), "{name} does not say why it is halted");

    suite.brs(&format!("retry --node {name}")).await?;
    until_rebooted(suite, host, reboots + 2, "Halted").await?;
    host.run("rm /run/reboot-required").await?;
    until_rebooted(suite, host, reboots + 2, "UpToDate").await
}

async fn kureds_window_is_kept_unless_somebody_wants_the_reboot_now(suite: &Suite, host: LinuxHost<'_>) -> Result<()> {
    let (name, reboots) = (host.name, host.reboots().await?);
    let in_three_days = (service::now() + chrono::TimeDelta::days(3)).format("%a");
    let values = format!("configuration: {{rebootDays: [{in_three_days}], startTime: 10pm, endTime: 4am}}");
    suite.shell(&format!("echo '{values}' | kubectl brs import kured -f - --only policy | kubectl apply -f -")).await?;
    suite.until("the policy governs the node", |view| view.status(name)["policy"] == "linux").await?;
    host.install("new-libc").await?;
    suite.until("the reboot waits", |view| view.has_reason(name, "OutsideWindow", "a reboot is due")).await?;

    // Maintenance takes the place of the automatic request, which is made again afterwards.
    // The controller renews that request when dpkg ends, and the plugin may then ask to be run again.
    while let Err(error) = suite.brs(&format!("maintenance start {name} --wait")).await {
        ensure!(error.to_string().contains("has just changed; run this again"), error);
    }
    suite.brs(&format!("maintenance end {name} --wait")).await?;
    suite.until("the reboot waits again", |view| view.has_phase(name, "Pending", "outside the window")).await?;
    ensure!(host.reboots().await? == reboots, "{name} has rebooted outside its window");

    suite.brs(&format!("reboot {name} --now")).await?;
    until_rebooted(suite, host, reboots + 1, "UpToDate").await
}

async fn doctor_finds_kured(suite: &Suite, host: LinuxHost<'_>) -> Result<()> {
    // The image is never pulled. A pod that is still to start counts too.
    let container = json!({"name": "main", "image": "kured:1.23.0", "imagePullPolicy": "Never"});
    let pod = json!({"metadata": {"name": "kured"}, "spec": {"nodeName": host.name, "containers": [container]}});
    suite.request("POST", "/api/v1/namespaces/default/pods", Some(pod)).await?;
    let findings = suite.shell("kubectl brs doctor || true").await?;
    ensure!(findings.contains("problem: Linux nodes: kured (default/kured) can reboot"), "{findings}");
    suite.force_delete_pod("kured").await?;
    let findings = suite.shell("kubectl brs doctor || true").await?;
    ensure!(findings.contains("ok: Linux nodes"), "{findings}");
    Ok(())
}

async fn a_command_can_take_the_sentinels_place(suite: &Suite, host: LinuxHost<'_>) -> Result<()> {
    let (name, reboots) = (host.name, host.reboots().await?);
    suite.kubectl("patch updatepolicy linux --type merge -p {\"spec\":{\"schedule\":null}}").await?;
    install(suite, json!({"checkCommand": ["sh", "-c", "! needs-restarting -r"], "allowRootOnHost": true})).await?;
    suite.until("the check fails", |view| view.has_reason(name, "CheckFailed", "needs-restarting: not found")).await?;
    until_gauge_reads(suite, host, None).await?;

    // Like the real program, this one lists the packages and exits with 1 until the next boot. The host's packages must
    // have changed since its last reboot, as they do with a new kernel.
    host.run(
        "dpkg --install /opt/packages/new-libc.deb
         touch /run/new-kernel
         printf '#!/bin/sh\\n[ ! -e /run/new-kernel ] || { echo \"  * kernel\"; exit 1; }\\n' >/usr/bin/check
         chmod +x /usr/bin/check
         mv /usr/bin/check /usr/bin/needs-restarting",
    )
    .await?;
    until_rebooted(suite, host, reboots + 1, "UpToDate").await?;
    until_why_says(suite, host, ", for kernel").await
}

/// The agent may have checked before a package had added its name to the list, so the first answer may lack it.
async fn until_why_says(suite: &Suite, host: LinuxHost<'_>, text: &str) -> Result<()> {
    let says_so = async || {
        let why = suite.brs(&format!("why {}", host.name)).await?;
        ensure!(why.contains(text), "{why}");
        Ok(())
    };
    retry_until_ok(&format!("`why` says: {text}"), says_so).await
}

/// Waits until the node is due a reboot, and holds no slot because of this obstacle.
async fn until_held_back(suite: &Suite, host: LinuxHost<'_>, obstacle: &str) -> Result<()> {
    let is_held_back =
        |view: &View| view.has_reason(host.name, "Unavailable", obstacle) && is_in_service(view, host.name);
    suite.until(&format!("{} says: {obstacle}", host.name), is_held_back).await
}

/// Waits until the host has had so many reboots, is back in service and gives `reason`. Fails if it has had more.
async fn until_rebooted(suite: &Suite, host: LinuxHost<'_>, reboots: usize, reason: &str) -> Result<()> {
    let name = host.name;
    loop {
        let boot_id = suite.view().node(name)["status"]["nodeInfo"]["bootID"].clone();
        // The command fails while the container restarts.
        if host.reboots().await.is_ok_and(|count| count >= reboots) {
            break;
        }
        suite
            .until(&format!("{name} reboots"), |view| view.node(name)["status"]["nodeInfo"]["bootID"] != boot_id)
            .await?;
    }
    let boot_id = host.run("cat /run/boot-id").await?;
    let has_settled = |view: &View| {
        let is_current = view.node(name)["status"]["nodeInfo"]["bootID"] == boot_id.trim();
        is_current
            && is_in_service(view, name)
            && view.has_phase(name, "Succeeded", "")
            && view.has_reason(name, reason, "")
    };
    suite.until(&format!("{name} is back, and says {reason}"), has_settled).await?;
    ensure!(host.reboots().await? == reboots, "{name} has rebooted too often");
    Ok(())
}

fn is_in_service(view: &View, node: &str) -> bool {
    objects::is_ready(view.node(node)) && !view.is_cordoned(node) && view.ledger()["slots"][node].is_null()
}

async fn until_gauge_reads(suite: &Suite, host: LinuxHost<'_>, value: Option<u8>) -> Result<()> {
    let has_value = async || {
        let read = reboot_required(suite, host).await?;
        ensure!(read == value, "it is {read:?}");
        Ok(())
    };
    retry_until_ok(&format!("kured_reboot_required is {value:?} for {}", host.name), has_value).await
}

/// The node's value of `kured_reboot_required`, at the leading controller.
async fn reboot_required(suite: &Suite, host: LinuxHost<'_>) -> Result<Option<u8>> {
    let leader = suite.kubectl("get lease brupop-controller -o jsonpath={.spec.holderIdentity}").await?;
    let page =
        suite.kubectl(&format!("get --raw /api/v1/namespaces/{NAMESPACE}/pods/{leader}:8080/proxy/metrics")).await?;
    let series = format!("kured_reboot_required{{node=\"{}\"}} ", host.name);
    Ok(page.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()))
}
