//! A requested reboot, from its slot to its entry in the history.

use models::{
    marks::Mark,
    operation::{NodeOperationSpec, OperationType},
    shadow::{Cause, Reason, State},
    time::Span,
};
use serde_json::json;

use crate::{
    Write, audit,
    fixture::{Cluster, HEALTH_TIMEOUT, HOUR, up_to_date, v},
};

fn pool_of_four() -> Cluster {
    up_to_date(4, json!({"rollout": {"maxUnavailable": 3}}))
}

/// A pool in which `a` rebooted an hour ago. `d` was asked to reboot with it, but is held.
fn pool_with_a_waiting_request() -> Cluster {
    let mut cluster = pool_of_four();
    cluster.hold("d");
    cluster.request_reboots("ad");
    assert_eq!(cluster.finish_drain("a"), "");

    cluster.wait(HOUR);
    cluster
}

/// Reboots `a`, which stays NotReady until it has failed.
fn fail_first_reboot(cluster: &mut Cluster) {
    cluster.request_reboots("abcd");
    cluster.run_until_stable();
    cluster.set_not_ready("a");
    cluster.finish_drain("a");
    cluster.run_for(HEALTH_TIMEOUT);
}

#[test]
fn a_pool_reboots_one_node_first_and_then_as_many_as_the_limit_allows() {
    let mut cluster = pool_of_four();
    cluster.request_reboots("abcd");
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.shadow("a").spec.state, State::Idle);
    cluster.assert_request("b", "Queued", "the first node");
    assert_eq!(cluster.finish_drain("a"), "bcd");

    assert!(cluster.is_request_ready("a"));
    assert_eq!(cluster.phase("a"), "Succeeded");
    assert_eq!(cluster.status("a").history[0].operation(), Some(OperationType::Reboot));
    assert!(!cluster.ledger().releases.contains_key(&v("0.0.0")));
}

#[test]
fn a_later_request_needs_a_canary_of_its_own_although_an_earlier_one_still_waits() {
    let mut cluster = pool_with_a_waiting_request();
    cluster.request_reboots("abc");
    assert_eq!(cluster.run_until_stable(), "a");
}

#[test]
fn the_canary_of_a_later_request_goes_alone_although_an_earlier_request_needs_none() {
    let mut cluster = pool_with_a_waiting_request();
    cluster.request_reboots("b");
    assert_eq!(cluster.run_until_stable(), "b");
    cluster.node("d").hold = None;
    assert_eq!(cluster.run_until_stable(), "b");
    cluster.assert_request("d", "Queued", "the first node");
    assert_eq!(cluster.finish_drain("b"), "d");
}

#[test]
fn the_same_request_reboots_nothing_again_and_a_new_boot_id_does() {
    let mut cluster = pool_of_four();
    cluster.request_reboots("a");
    cluster.finish_drain("a");
    cluster.wait(HOUR);
    cluster.request("a", NodeOperationSpec::reboot("0"));
    assert_eq!(cluster.run_for(HOUR), "");

    cluster.operation("a").spec.boot_id = Some(cluster.node("a").boot_id.clone());
    assert_eq!(cluster.run_until_stable(), "a");
    assert!(!cluster.is_request_ready("a"));
}

#[test]
fn a_node_that_does_not_come_back_stops_its_policy_until_a_retry_and_blames_no_release() {
    let mut cluster = pool_of_four();
    fail_first_reboot(&mut cluster);
    assert_eq!(cluster.phase("a"), "Unhealthy");
    cluster.assert_request("b", "Halted", "since a did not come back healthy");
    assert_eq!(cluster.policy_status("all").reason, Some(Reason::Halted));
    assert!(cluster.ledger().releases.values().all(|release| release.failures.is_empty()));
    assert_eq!(cluster.status("a").crash_count, 0);

    cluster.set_ready("a");
    assert_eq!(cluster.run_for(HOUR), "");
    assert_eq!(cluster.phase("a"), "Succeeded");

    let stop = cluster.state.ledger.extensions.reboot_stop("all").unwrap().id();
    cluster.state.policies.get_mut("all").unwrap().retried = Some(stop);
    assert_eq!(cluster.run_until_stable(), "b");
}

#[test]
fn stopped_reboots_hold_back_the_updates_that_would_be_those_reboots_and_no_other() {
    let mut cluster = pool_of_four();
    fail_first_reboot(&mut cluster);
    cluster.delete_request("c");
    cluster.offer(&["1.21.0", "1.20.0"]);
    assert_eq!(cluster.run_until_stable(), "ac");
    cluster.assert_reason("b", Reason::Halted, "the reboots of policy all are stopped");
}

#[test]
fn a_node_that_is_due_an_update_too_reboots_once_for_both() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.request_reboots("ab");
    cluster.assert_request("a", "Queued", "reboots for its update to 1.21.0");
    cluster.reboot("a");
    assert_eq!(cluster.reboot("b"), "");

    for node in ["a", "b"] {
        cluster.assert_request(node, "Rebooted", "");
        assert_eq!(cluster.status(node).history.len(), 1);
    }
}

#[test]
fn an_urgent_reboot_does_not_wait_for_the_soak_of_an_updates_canary() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"canary": {"soak": "24h"}}}));
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.request_reboots("bc");
    assert_eq!(cluster.run_until_stable(), "");
    cluster.operation("c").spec.now = true;
    assert_eq!(cluster.finish_drain("c"), "");
    assert_eq!(cluster.status("c").current_version, "1.20.0");
}

#[test]
fn an_update_that_serves_an_urgent_reboot_goes_before_the_others() {
    let mut cluster = Cluster::new(4, json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.request_reboots("d");
    cluster.operation("d").spec.now = true;
    cluster.run_until_stable();
    // `b` and `c` have the image already, so one of them goes while `d` downloads it.
    assert_eq!(cluster.reboot("a"), "b");
    assert_eq!(cluster.reboot("b"), "d");
}

#[test]
fn a_reboot_leaves_the_way_back_from_the_last_update() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.run_until_stable();
    cluster.reboot("a");
    for _ in 0..8 {
        cluster.wait(HOUR);
        cluster.request_reboots("a");
        cluster.finish_drain("a");
    }
    cluster.roll_back(json!({"1.21.0": {"nodes": ["a"]}}));
    assert_eq!(cluster.ordered_version("a").as_deref(), Some("1.20.0"));
}

#[test]
fn a_failed_drain_backs_off_and_is_tried_again() {
    let mut cluster = pool_of_four();
    cluster.request_reboots("a");
    cluster.run_until_stable();
    cluster.report_failure("a", Cause::DrainTimedOut, "pod web did not stop");
    cluster.assert_request("a", "BackingOff", "pod web did not stop; next try at");
    let backoff = cluster.wakes_in().unwrap();
    assert_eq!(cluster.wait(backoff), "a");
    assert_eq!(cluster.operation("a").status.attempts, 2);
}

#[test]
fn the_back_off_keeps_doubling_after_the_history_is_full() {
    let mut cluster = pool_of_four();
    cluster.request_reboots("a");
    let mut backoffs = Vec::new();
    for _ in 0..8 {
        cluster.run_until_stable();
        cluster.report_failure("a", Cause::DrainTimedOut, "pod web did not stop");
        cluster.run_until_stable();
        let backoff = cluster.wakes_in().unwrap();
        cluster.wait(backoff);
        backoffs.push(backoff);
    }
    assert!(backoffs.windows(2).all(|pair| pair[1] == pair[0].times(2)), "{backoffs:?}");
}

#[test]
fn a_request_that_is_deleted_at_any_write_before_the_commit_leaves_no_trace() {
    for passes in 0..8 {
        let mut cluster = pool_of_four();
        let untouched = cluster.node("a").clone();
        cluster.request_reboots("a");
        for _ in 0..passes {
            cluster.apply(cluster.plan());
        }
        cluster.delete_request("a");
        assert_eq!(cluster.run_for(Span::seconds(1)), "", "after {passes} passes");
        assert_eq!(*cluster.node("a"), untouched, "after {passes} passes");
        assert!(cluster.state.operations.is_empty() && cluster.state.ledger.extensions.reboots.is_empty());
    }
}

#[test]
fn a_request_that_is_deleted_after_the_commit_keeps_its_node_out_until_the_reboot() {
    let mut cluster = pool_of_four();
    cluster.request_reboots("a");
    cluster.run_until_stable();
    cluster.cordon("a");
    cluster.finish_reboot("a");
    let new_boot = std::mem::replace(&mut cluster.node("a").boot_id, "0".into());
    cluster.delete_request("a");
    assert!(cluster.has_mark("a", Mark::Cordon));

    cluster.node("a").boot_id = new_boot;
    assert_eq!(cluster.run_until_stable(), "");
    assert!(cluster.state.operations.is_empty());
}

#[test]
fn the_audit_trail_says_who_asked_for_a_reboot_and_why() {
    let mut cluster = pool_of_four();
    cluster.request_reboots("a");
    cluster.operation("a").spec.reason = Some("new kernel arguments".into());
    cluster.run_until_stable();
    cluster.finish_reboot("a");

    let mut records = Vec::new();
    for _ in 0..10 {
        let plan = cluster.plan();
        for write in &plan.writes {
            if let Write::Status(node, status) = write {
                records.extend(audit::new_records(&cluster.state, node, status));
            }
        }
        cluster.apply(plan);
    }
    let [record] = records.as_slice() else { panic!("{records:?}") };
    assert_eq!(record.operation(), Some(OperationType::Reboot));
    assert_eq!((record.from.as_deref(), record.to.as_str()), (Some("1.20.0"), "1.20.0"));
    assert_eq!(record.reason.as_deref(), Some("new kernel arguments"));
    assert_eq!(record.authors.as_ref().unwrap().requested_by.as_deref(), Some("dana"));
    assert!(cluster.ledger().slots.is_empty());
    assert_eq!(audit::records_since(&cluster.state, cluster.now), records);
}
