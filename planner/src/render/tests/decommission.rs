//! Tests of decommissioning: no update starts, every mark comes off, and the ledger says what is left.

use models::marks::{Mark, Record};
use serde_json::json;

use crate::fixture::Cluster;

/// What the ledger says is left of the operator on the nodes, or `None` unless the operator is decommissioning.
fn leftovers(cluster: &Cluster) -> Option<String> {
    cluster.ledger().leftovers.as_ref().map(ToString::to_string)
}

#[test]
fn an_update_that_has_not_drained_its_node_is_cancelled_with_no_mark_and_none_starts() {
    let mut cluster = Cluster::new(3, json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(leftovers(&cluster), None);

    cluster.state.fleet.decommission = true;
    assert_eq!(cluster.run_until_stable(), "");
    assert_eq!(leftovers(&cluster).unwrap(), "nothing of the operator is left on any node");
    assert!(cluster.state.nodes.values().all(|node| node.marks.as_ref().unwrap().record == Record::default()));
    assert_eq!(cluster.ordered_version("b"), None);
}

#[test]
fn a_node_that_has_rebooted_finishes_without_its_soak() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "1h"}}));
    cluster.run_until_stable();
    assert_eq!(cluster.reboot("a"), "a");
    cluster.state.fleet.decommission = true;
    assert_eq!(cluster.run_until_stable(), "");
    assert_eq!(cluster.status("a").history[0].failure, None);
}

#[test]
fn a_request_that_an_earlier_installation_left_behind_has_no_effect() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.state.installation = "new".into();
    cluster.state.ledger.decommission = Some("old".into());
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(leftovers(&cluster), None);

    cluster.state.ledger.decommission = Some("new".into());
    assert_eq!(cluster.run_until_stable(), "");
}

#[test]
fn a_node_whose_shadow_cannot_be_read_loses_its_marks_too() {
    let mut cluster = Cluster::new(1, json!({"paused": true}));
    cluster.node("a").marks.as_mut().unwrap().add(Mark::Steering);
    cluster.state.shadows.insert("brs-a".into(), Err("junk".into()));
    cluster.state.fleet.decommission = true;
    cluster.run_until_stable();
    assert_eq!(leftovers(&cluster).unwrap(), "nothing of the operator is left on any node");
}
