//! Cases that random fleets seldom reach. In each, a node matters that would not be the representative of its class.
//! Every plan here is also compared with a full pass.

use models::{marks::Marks, shadow::Reason, time::Span};
use serde_json::json;

use crate::{
    cluster::{Machine, Machines, Reading},
    fixture::{Cluster, HEALTH_TIMEOUT, HOUR, PodState, after_the_canary, up_to_date, v},
    snapshot::NodeConditions,
};

#[test]
fn a_node_that_somebody_has_cordoned_counts_against_the_limit() {
    let mut cluster = up_to_date(5, json!({"rollout": {"countOtherUnavailable": true}}));
    let cordoned = serde_json::from_value(json!({"metadata": {}, "spec": {"unschedulable": true}})).unwrap();
    cluster.node("e").marks = Marks::of(&cordoned);
    cluster.run_until_stable();

    cluster.request_reboots("a");
    assert_eq!(cluster.run_until_stable(), "");
}

#[test]
fn the_protection_from_autoscalers_ends_on_time() {
    let mut cluster = up_to_date(5, json!({}));
    cluster.node("e").marks.as_mut().unwrap().record.protected_until = Some(cluster.now + Span::minutes(2));
    cluster.run_for(Span::minutes(3));
    assert_eq!(cluster.node("e").marks.as_ref().unwrap().record.protected_until, None);
}

#[test]
fn a_gate_is_read_although_the_first_node_stops_before_it() {
    let gate = json!({"name": "errors", "url": "http://prometheus", "query": "up"});
    let gates = json!({"prometheus": [gate], "blockingPods": [{"matchLabels": {"app": "backup"}}]});
    let mut cluster = Cluster::new(3, json!({"gates": gates}));
    cluster.pod("backup1", "a", PodState::Ready);
    let gate = cluster.state.policies["all"].gates[0].clone();
    cluster.state.gates.insert(gate.clone(), Reading { at: cluster.now, value: Some("it is firing".into()) });
    cluster.run_until_stable();
    assert_eq!(cluster.plan_both_ways().gates, [gate]);
}

#[test]
fn a_node_goes_on_when_its_machine_appears() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.state.machines = Some(Machines { listed: true, ..Machines::default() });
    for node in ["a", "b", "c"] {
        cluster.node(node).machine = Some(("capi".into(), node.into()));
    }
    assert_eq!(cluster.run_until_stable(), "");

    let machine = Machine { skips_remediation: true, ..Machine::default() };
    cluster.state.machines.as_mut().unwrap().known.insert(("capi".into(), "c".into()), machine);
    assert_eq!(cluster.run_until_stable(), "c");
}

#[test]
fn a_node_at_the_end_of_the_queue_is_blocked_when_its_pods_lose_their_room() {
    let mut cluster = Cluster::new(9, json!({"availability": {"capacity": "Require"}}));
    cluster.cpus(&[1, 1, 1, 1, 1, 1, 1, 4, 4]);
    cluster.sized_pod("db1", "h", "4", json!({}));
    assert_eq!(cluster.run_until_stable(), "a");

    cluster.sized_pod("web1", "i", "1", json!({}));
    cluster.assert_reason("h", Reason::Blocked, "fits nowhere else");
}

#[test]
fn a_healthy_pod_is_no_pre_existing_failure_although_a_write_is_lost() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.join("y", json!({}));
        cluster.join("z", json!({}));
        cluster.pod("static1", "z", PodState::Ready);
    });
    cluster.wait(Span::minutes(2));

    // An earlier leader has seen the pod unhealthy.
    let identity = cluster.state.pods.on("z")[0].identity;
    let release = cluster.state.ledger.ledger.releases.get_mut(&v("1.21.0")).unwrap();
    release.watch.as_mut().unwrap().excused.insert(identity);
    cluster.plan_both_ways();
    cluster.run_until_stable();
    assert!(cluster.ledger().releases[&v("1.21.0")].watch.as_ref().unwrap().excused.is_empty());
}

#[test]
fn a_restart_on_another_node_delays_a_recovery_although_a_write_is_lost() {
    let mut cluster = Cluster::new(2, json!({}));
    for node in ["y", "z"] {
        cluster.join(node, json!({}));
        cluster.status(node).current_version = "1.21.0".into();
    }
    cluster.hold("b");
    cluster.pod("web1", "b", PodState::Ready);
    cluster.run_until_stable();
    cluster.reboot("a");
    // The failure comes after the rollback window. Any change to an earlier one makes every node active.
    cluster.pod("db1", "a", PodState::Ready);
    cluster.run_for(HOUR);
    cluster.pod("web100", "a", PodState::Starting);
    cluster.wait(HEALTH_TIMEOUT + Span::minutes(5));
    cluster.pod("web100", "a", PodState::Gone);
    cluster.pod("web101", "z", PodState::Ready);
    cluster.wait(Span::minutes(1));
    cluster.wait(Span::minutes(10));
    assert!(cluster.is_halted());

    cluster.pod("web101", "z", PodState::RestartedAfterError);
    cluster.plan_both_ways();
    cluster.run_until_stable();
    cluster.wait(Span::minutes(10));
    assert!(cluster.is_halted());
}

#[test]
fn a_rollback_window_that_is_overdue_closes_when_another_node_clears_the_release() {
    let mut cluster = Cluster::new(4, json!({"failure": {"action": "Rollback"}}));
    cluster.hold("d");
    cluster.pod("db1", "d", PodState::Ready);
    cluster.run_until_stable();
    for node in ["a", "b", "c"] {
        cluster.reboot(node);
    }
    for (pod, node) in [("web2", "a"), ("web3", "b"), ("web4", "c")] {
        cluster.pod(pod, node, PodState::Ready);
    }
    // `Cluster::status` would count as a change to the shadow.
    let is_window_open = |cluster: &Cluster, node| {
        NodeConditions::read(&cluster.state.status(node).unwrap().conditions).rollback_window.is_some()
    };

    cluster.run_for(Span::minutes(6));
    cluster.pod("db2", "c", PodState::Starting);
    cluster.run_for(Span::minutes(8));
    assert!(!is_window_open(&cluster, "b") && is_window_open(&cluster, "c"));

    // Most of the workload's pods on new nodes are now healthy, so the one on `c` says nothing about the release.
    cluster.pod("db3", "a", PodState::Ready);
    cluster.pod("db4", "a", PodState::Ready);
    cluster.run_until_stable();
    assert!(!is_window_open(&cluster, "c"));
}

#[test]
fn an_admission_in_the_middle_of_a_queue_changes_the_status_of_the_nodes_behind_it() {
    let mut cluster = Cluster::new(9, json!({"rollout": {"canary": {"nodes": 3}}}));
    assert_eq!(cluster.run_until_stable(), "a");
    for node in ["b", "c"] {
        cluster.report(node).downloaded = None;
    }
    assert_eq!(cluster.reboot("a"), "");

    // This node has had the image since before its place in the queue was lost.
    cluster.shadow("g").spec.download = cluster.shadow("b").spec.download.clone();
    cluster.report("g").downloaded = Some(v("1.21.0"));
    assert_eq!(cluster.run_until_stable(), "g");
    cluster.assert_reason("i", Reason::Queued, "waiting for a slot");
}
