//! Ordinary waits are worded as such, and not as faults.

use models::{
    shadow::{Cause, Reason, Step},
    version,
};
use serde_json::json;

use crate::fixture::{Cluster, PodState, after_the_canary};

#[test]
fn a_drain_that_waits_for_a_replacement_is_not_blocked() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("pg2", "a", PodState::Ready);
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.pdb("shop", "pg", json!({"matchLabels": {"app": "pg"}}), 0);
    let progress = cluster.report("a").progress.as_mut().unwrap();
    progress.step = Step::Blocked;
    progress.detail = Some("PodDisruptionBudget pg allows no eviction of pod shop/pg2".into());
    cluster.assert_reason("a", Reason::Blocked, "allows no eviction");

    cluster.pod("pg1", "b", PodState::Starting);
    cluster.assert_reason("a", Reason::Updating, "draining: waiting for shop/pg1 to be Ready (PodDisruptionBudget pg)");
    assert_eq!(cluster.policy_status("all").reason, Some(Reason::Updating));
}

#[test]
fn a_pod_that_is_starting_on_an_updated_node_is_waited_for() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "c", PodState::Ready));
    cluster.pod("web2", "b", PodState::Starting);
    cluster.reboot("b");
    assert_eq!(cluster.status("b").message.as_deref(), Some("waiting for pod shop/web2 to start"));
}

#[test]
fn the_back_off_from_a_mistyped_version_does_not_delay_the_right_one() {
    let expedite = |version: &str| json!({"expedite": {"version": version, "until": "2026-06-02"}});
    let mut cluster = Cluster::new(1, expedite("1.12.1"));
    cluster.run_until_stable();
    cluster.report_failure("a", Cause::DownloadFailed, "no such version");
    cluster.assert_reason("a", Reason::BackingOff, "no such version");

    cluster.policy("all", expedite("1.21.0"));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.report_failure("a", Cause::DownloadFailed, "the repository is down");
    cluster.assert_reason("a", Reason::BackingOff, "next try at Mon 1 Jun 12:02 UTC");
}

#[test]
fn a_labelled_node_with_another_os_is_named_and_has_no_version() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.shadow("a").status = None;
    cluster.assert_reason("a", Reason::NoAgent, "does not seem to run Bottlerocket");
    assert!(cluster.policy_status("all").versions.is_empty());
}

#[test]
fn a_node_whose_agent_has_never_reported_says_so_and_has_the_version_of_its_os_image() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.shadow("a").status = None;
    cluster.node("a").version = version::of_os_image("Bottlerocket OS 1.19.2 (aws-k8s-1.34)");
    cluster.assert_reason("a", Reason::NoAgent, "tolerates the node's taints");
    assert_eq!(cluster.status("a").current_version, "1.19.2");
}
