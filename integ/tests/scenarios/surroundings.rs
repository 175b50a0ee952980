//! A broken dependency of the operator costs one clear message and few requests, and the other nodes carry on.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Config};
use tokio::net::TcpListener;

use crate::prelude::*;

/// How many warnings that contain `text` the pods whose names begin with `pod_prefix` have logged.
fn warnings(s: &Sandbox, pod_prefix: &str, text: &str) -> Result<usize> {
    let logs = s.logs(pod_prefix)?;
    Ok(logs.lines().filter(|line| line.contains("WARN") && line.contains(text)).count())
}

/// Waits until [`warnings`] finds at least one.
async fn wait_for_warning(s: &Sandbox, pod_prefix: &str, text: &str) -> Result<()> {
    let what = format!("{pod_prefix} warns {text:?}");
    s.poll(&what, async || Ok(warnings(s, pod_prefix, text)? > 0)).await
}

/// The times at which the API server received the agents' requests for shadows.
fn requests_for_shadows(s: &Sandbox) -> Result<Vec<DateTime<Utc>>> {
    let mut times = Vec::new();
    for event in s.audit()? {
        let by_agent = string_contains(&event["user"]["username"], "agent");
        if by_agent && event["objectRef"]["resource"] == "bottlerocketshadows" {
            let received = event["requestReceivedTimestamp"].as_str().context("no time")?;
            times.push(received.parse::<DateTime<Utc>>()?);
        }
    }
    Ok(times)
}

#[test]
fn a_missing_crd_costs_one_message_and_ever_fewer_requests() -> Result<()> {
    scenario(1).uninstalled().run(async |s| {
        s.install(OPERATOR_CHART).await?;
        s.poll("the agent has tried eight times", async || Ok(requests_for_shadows(s)?.len() >= 8)).await?;
        let tries = requests_for_shadows(s)?;
        assert!((tries[7] - tries[0]).num_seconds() >= 5, "{tries:?}");
        let warning = "its CRD is missing (ours come with the chart bottlerocket-shadow)";
        assert_eq!(warnings(s, "brupop-agent", warning)?, 1);
        assert_eq!(s.logs("brupop-agent")?.lines().count(), 1);
        let controller_logs = s.logs("brupop-controller")?;
        // Each of the two controllers starts, and warns once of each of three kinds. One of them leads.
        assert!(controller_logs.lines().count() <= 2 * (1 + 3) + 1, "{controller_logs}");

        s.install(CRD_CHART).await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn an_outage_of_the_api_server_is_logged_once_and_outlived() -> Result<()> {
    scenario(2).run(async |s| {
        let agent_pod = s.agent("node-1")?.pod();
        let warning = "cannot watch this agent's Node";
        s.stop_kube_apiserver().await?;
        s.publish(NEW)?;
        wait_for_warning(s, &agent_pod, warning).await?;

        s.start_kube_apiserver().await?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(warnings(s, &agent_pod, warning)?, 1);
        let agent_logs = s.logs(&agent_pod)?;
        assert!(agent_logs.lines().count() < 20, "{agent_logs}");
        Ok(())
    })
}

#[test]
fn an_outage_of_our_apiserver_is_logged_once_and_outlived() -> Result<()> {
    scenario(1).run(async |s| {
        s.scale("brupop-apiserver", 0).await?;
        s.publish(NEW)?;
        wait_for_warning(s, "brupop-agent", "cannot reach the apiserver").await?;

        s.scale("brupop-apiserver", 2).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_dead_socket_junk_and_an_unreachable_repository_are_told_in_the_status() -> Result<()> {
    scenario(3).run(async |s| {
        s.change_host("node-1", |host| host.faults.socket_dead = true)?;
        s.change_host("node-2", |host| host.faults.junk = true)?;
        s.wait_for_reason("node-1", "CheckFailed", "cannot connect to the host's socket").await?;
        s.wait_for_reason("node-2", "CheckFailed", "with something unreadable").await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-3"], NEW).await?;
        assert!(warnings(s, "brupop-agent", "cannot use the host's API")? <= 2);

        s.edit_repository(|repository| repository.error = Some("Failed to fetch timestamp.json: dns error".into()));
        s.wait_for_reason("node-3", "CheckFailed", "timestamp.json: dns error").await?;

        s.edit_repository(|repository| repository.error = None);
        for node in ["node-1", "node-2"] {
            s.change_host(node, |host| host.faults = Default::default())?;
        }
        s.wait_for_all_on(NEW).await
    })
}

/// Merges `status` into the status of a node's shadow.
async fn patch_status(s: &Sandbox, node: &str, status: Value) -> Result<()> {
    let path = format!("{}/status", shadow_path("v2", node));
    s.request("PATCH", &path, Some(json!({"status": status}))).await?;
    Ok(())
}

#[test]
fn shadows_with_no_status_a_bad_timestamp_or_a_huge_version_are_mended() -> Result<()> {
    scenario(4).run(async |s| {
        const HUGE: &str = "99999999999999999999999.0.0";
        patch_status(s, "node-1", Value::Null).await?;
        let bad_status = json!({"current_version": HUGE, "state_transition_failure_timestamp": "soon"});
        patch_status(s, "node-2", bad_status).await?;
        let bad_spec =
            json!({"state": "StagedAndPerformedUpdate", "version": HUGE, "state_transition_timestamp": "\u{0}é"});
        s.request("PATCH", &shadow_path("v2", "node-3"), Some(json!({"spec": bad_spec}))).await?;
        patch_status(s, "node-4", json!({"due": {"version": HUGE, "since": "2026-01-01T00:00:00Z"}})).await?;

        s.publish(NEW)?;
        s.wait_for_version(&["node-1", "node-2", "node-3"], NEW).await?;

        // node-4's shadow cannot be read at all, so its node waits until somebody deletes the shadow.
        let leader = s.leader().await?.pod();
        assert_eq!(warnings(s, &leader, "the shadow brs-node-4 cannot be read")?, 1);
        s.kubectl("delete brs brs-node-4 --wait=false").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_ledger_that_cannot_be_read_stops_everything_and_is_not_overwritten() -> Result<()> {
    scenario(1).run(async |s| {
        let path = ledger_path();
        s.request("PATCH", &path, Some(json!({"data": {"ledger.json": "{\"format\": 99}"}}))).await?;
        s.publish(NEW)?;
        s.poll("the controller says so", async || {
            Ok(warnings(s, "brupop-controller", "the ledger has format 99")? == 1)
        })
        .await?;
        assert_eq!(s.view().ledger()["format"], 99);
        assert_eq!(s.reboots(), [0]);

        s.request("DELETE", &path, None).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[tokio::test]
async fn a_watch_lists_again_if_its_list_gets_no_answer() -> Result<()> {
    service::crypto();
    let silent_server = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", silent_server.local_addr()?);
    let client = service::client::with_config(Config::new(url.parse()?))?;
    let events = service::watch(Api::<Node>::all(client), Default::default(), "nodes");
    tokio::spawn(events.for_each(async |_| {}));

    let _held_open = silent_server.accept().await?;
    let second_connection = tokio::time::timeout(Duration::from_secs(120), silent_server.accept()).await;
    assert!(second_connection.is_ok(), "the watch still waits for its first list");
    Ok(())
}
