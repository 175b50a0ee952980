//! What holds a NodeOperation back, and what does not.

use models::{marks::Mark, operation::NodeOperationSpec, pause::Pause, shadow::Reason, time::Span};
use serde_json::{Value, json};

use crate::fixture::{Cluster, DAY, HOUR, up_to_date};

type Prepare = fn(&mut Cluster);

fn urgent_reboot(cross_freezes: bool) -> NodeOperationSpec {
    let mut spec = NodeOperationSpec::reboot("0");
    spec.now = true;
    spec.cross_freezes = cross_freezes;
    spec
}

/// The reason that a request for node `a` gives in a cluster with this policy, once `prepare` has run.
fn reason(spec: NodeOperationSpec, policy: &Value, prepare: Prepare) -> String {
    let mut cluster = up_to_date(2, policy.clone());
    prepare(&mut cluster);
    cluster.request("a", spec);
    cluster.run_until_stable();
    cluster.operation("a").status.reason.clone().unwrap()
}

#[test]
fn each_kind_of_request_heeds_its_own_blockers() {
    let plain = json!({});
    let closed = json!({"schedule": {"windows": [{"days": ["Sat"], "start": "01:00", "duration": "4h"}]}});
    let frozen = json!({"schedule": {"freezes": [{"from": "2026-06-01", "until": "2026-06-09"}]}});
    let gated = json!({"gates": {"prometheus": [{"name": "errors", "url": "http://prometheus", "query": "up"}]}});
    let young = json!({"rollout": {"minNodeAge": "1h"}});
    let nothing: Prepare = |_| {};
    // The reasons are those of a reboot, one with `now`, one that crosses freezes too, and maintenance.
    let cases: [(&Value, Prepare, [&str; 4]); 7] = [
        (&closed, nothing, ["OutsideWindow", "Draining", "Draining", "Draining"]),
        (&gated, nothing, ["GateClosed", "Draining", "Draining", "Draining"]),
        (&frozen, nothing, ["Frozen", "Frozen", "Draining", "Frozen"]),
        (&young, nothing, ["Draining"; 4]),
        (&plain, Cluster::pause_fleet, ["Paused"; 4]),
        (&plain, |cluster| cluster.hold("a"), ["Held"; 4]),
        (&plain, |cluster| cluster.node("a").managed = false, ["NotManaged"; 4]),
    ];
    for (policy, prepare, expected) in cases {
        let requests = [
            NodeOperationSpec::reboot("0"),
            urgent_reboot(false),
            urgent_reboot(true),
            NodeOperationSpec::maintenance(),
        ];
        assert_eq!(requests.map(|spec| reason(spec, policy, prepare)), expected, "{policy}");
    }
}

#[test]
fn a_bad_request_says_so_and_costs_no_slot() {
    let mut cluster = up_to_date(3, json!({}));
    cluster.request("nowhere", NodeOperationSpec::maintenance());
    cluster.request_unanswered("a", NodeOperationSpec::reboot("0"));
    cluster.request("b", NodeOperationSpec::reboot("an earlier boot"));
    cluster.state.operations.insert("c".into(), Err("spec.type: unknown variant `Replace`".into()));
    cluster.assert_request("a", "Queued", "waiting for the node's agent");

    assert_eq!(cluster.run_for(HOUR), "");
    cluster.assert_request("nowhere", "NodeNotFound", "no Node of this name");
    cluster.assert_request("a", "NoAgent", "too old");
    cluster.assert_request("b", "OtherBoot", "nothing to do");

    cluster.offer(&["1.21.0", "1.20.0"]);
    cluster.hold("a");
    cluster.hold("b");
    assert_eq!(cluster.run_until_stable(), "c");
}

#[test]
fn a_reboot_waits_for_the_next_firing_of_a_trigger() {
    let mut cluster = up_to_date(2, json!({"schedule": {"windows": [{"cron": "0 0 3 * * * *"}]}}));
    cluster.run_for(DAY);
    cluster.request_reboots("ab");
    assert_eq!(cluster.run_for(HOUR.times(14)), "");
    assert_eq!(cluster.run_for(HOUR + Span::seconds(1)), "a");
    assert_eq!(cluster.finish_drain("a"), "b");
}

#[test]
fn a_firing_that_counts_for_a_reboot_lets_no_update_through() {
    let mut cluster = up_to_date(2, json!({"schedule": {"windows": [{"cron": "0 0 13 * * * *"}]}}));
    cluster.request_reboots("ab");
    assert_eq!(cluster.run_for(HOUR + Span::seconds(1)), "a");

    cluster.offer(&["1.21.0", "1.20.0"]);
    cluster.wait(Span::seconds(5));
    assert_eq!(cluster.finish_drain("a"), "b");
    assert_eq!(cluster.finish_drain("b"), "");
    cluster.assert_reason("b", Reason::OutsideWindow, "next window");
}

#[test]
fn a_pause_cancels_a_drain_and_leaves_no_trace() {
    let mut cluster = up_to_date(2, json!({}));
    cluster.request_reboots("a");
    cluster.run_until_stable();
    cluster.cordon("a");
    cluster.state.policies.get_mut("all").unwrap().paused = Some(Pause::default());

    assert_eq!(cluster.run_until_stable(), "");
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert!(!cluster.operation("a").has_finalizer());
    cluster.assert_request("a", "Paused", "policy all is paused");
}

#[test]
fn maintenance_under_a_trigger_costs_no_write_as_time_passes() {
    let mut cluster = up_to_date(3, json!({"schedule": {"windows": [{"cron": "0 0 3 * * * *"}]}}));
    for node in ["a", "b"] {
        cluster.request(node, NodeOperationSpec::maintenance());
    }
    assert_eq!(cluster.run_until_stable(), "a");

    cluster.now = cluster.now + Span::seconds(2);
    assert_eq!(cluster.plan().writes, []);
}

#[test]
fn a_node_in_maintenance_is_due_a_version_as_soon_as_that_is_old_enough() {
    let mut cluster = Cluster::new(1, json!({"version": {"minAge": "1h"}}));
    cluster.run_until_stable();
    cluster.start_maintenance("a");
    assert_eq!(cluster.wakes_in(), Some(HOUR));
}
