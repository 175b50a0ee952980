//! Standing down.

use models::marks::Record;

use super::*;

fn left(cluster: &Cluster) -> Option<String> {
    cluster.world.ledger.ledger.leftovers.as_ref().map(ToString::to_string)
}

#[test]
fn a_node_that_is_not_yet_drained_is_handed_back_with_no_mark_and_none_starts() {
    let mut cluster = Cluster::new(3, json!({}));
    assert_eq!((cluster.settle(), left(&cluster)), ("a".into(), None));
    cluster.world.fleet.decommission = true;
    assert_eq!(cluster.settle(), "");
    assert_eq!(left(&cluster).unwrap(), "nothing of the operator is left on any node");
    assert!(cluster.world.nodes.values().all(|node| node.marks.as_ref().unwrap().record == Record::default()));
    assert_eq!(cluster.target("b"), None);
}

#[test]
fn a_node_that_has_rebooted_finishes_without_its_soak() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "1h"}}));
    cluster.settle();
    assert_eq!(cluster.reboot("a"), "a");
    cluster.world.fleet.decommission = true;
    assert_eq!(cluster.settle(), "");
    assert_eq!(cluster.status("a").history[0].failure, None);
}

#[test]
fn a_request_that_an_earlier_installation_left_behind_has_no_effect() {
    let mut cluster = Cluster::new(1, json!({}));
    (cluster.world.ledger.decommission, cluster.world.installation) = (Some("old".into()), "new".into());
    assert_eq!((cluster.settle(), left(&cluster)), ("a".into(), None));
    cluster.world.ledger.decommission = Some("new".into());
    assert_eq!(cluster.settle(), "");
}

#[test]
fn a_node_whose_shadow_cannot_be_read_loses_its_marks_too() {
    let mut cluster = Cluster::new(1, json!({"paused": true}));
    cluster.world.nodes.get_mut("a").unwrap().marks.as_mut().unwrap().add(Mark::Steering);
    cluster.world.shadows.insert("brs-a".into(), Err("junk".into()));
    cluster.world.fleet.decommission = true;
    cluster.settle();
    assert_eq!(left(&cluster).unwrap(), "nothing of the operator is left on any node");
}
