//! Tests of when a shadow's status is written, and of what a write keeps.

use models::shadow::{BottlerocketShadowStatus, Reason};
use serde_json::json;

use crate::{Write, fixture::Cluster};

#[test]
fn a_batch_rewrites_no_status_far_down_the_queue() {
    let mut cluster = Cluster::new(20, json!({"rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}}));
    cluster.run_until_stable();
    assert_eq!(cluster.reboot("ab"), "cd");
    cluster.finish_reboot("c");
    cluster.finish_reboot("d");

    let is_status_of_last_node = |write: &Write| matches!(write, Write::Status(node, _) if node == "t");
    loop {
        let plan = cluster.plan();
        if plan.writes.is_empty() {
            break;
        }
        assert!(!plan.writes.iter().any(is_status_of_last_node), "{:?}", plan.writes);
        cluster.apply(plan);
    }
    assert_eq!(cluster.run_until_stable(), "ef");
    cluster.assert_reason("t", Reason::Queued, "waiting behind other nodes (limit 2)");
}

#[test]
fn only_a_status_that_changes_nothing_but_its_wording_is_minor() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.assert_reason("b", Reason::Queued, "");
    let mut is_minor = |edit: fn(&mut BottlerocketShadowStatus)| {
        let mut status = cluster.status("b").clone();
        edit(&mut status);
        Write::Status("b".into(), status.into()).is_minor(&cluster.state)
    };
    assert!(is_minor(|status| status.message = Some("other words".into())));
    assert!(!is_minor(|status| status.reason = Some(Reason::Blocked)));
    assert!(!is_minor(|status| status.due = None));
    assert!(!is_minor(|status| status.conditions[0].status = "False".into()));
}

#[test]
fn a_large_fleet_gets_its_statuses_over_several_passes() {
    let mut cluster = Cluster::new(0, json!({"paused": true}));
    for number in 0..600 {
        cluster.join(&format!("n{number}"), json!({}));
    }
    let writes = cluster.plan().writes;
    assert_eq!(writes.iter().filter(|write| matches!(write, Write::Status(..))).count(), 500);
    cluster.assert_reason("n99", Reason::Paused, "policy all");
}

#[test]
fn a_condition_of_a_later_release_stays_on_its_shadow() {
    let mut cluster = Cluster::new(1, json!({}));
    let later = json!({
        "type": "Later",
        "status": "True",
        "reason": "Why",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    cluster.status("a").conditions.push(serde_json::from_value(later.clone()).unwrap());
    cluster.run_until_stable();
    cluster.reboot("a");
    assert!(cluster.status("a").conditions.iter().any(|condition| json!(condition) == later));
}

#[test]
fn a_node_that_downloads_names_the_version() {
    let mut cluster = Cluster::new(1, json!({}));
    // The spec is set by hand, since the fixture's agent would finish the download at once.
    let spec = cluster.plan().writes.iter().find_map(|write| match write {
        crate::Write::Spec(_, spec) => Some((**spec).clone()),
        _ => None,
    });
    cluster.shadow("a").spec = spec.unwrap();
    cluster.apply(cluster.plan());
    assert_eq!(cluster.status("a").message.as_deref(), Some("downloading 1.21.0"));
}
