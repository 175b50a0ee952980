//! Tests of which Nodes that are deleted during their update count against the release.

use models::shadow::Reason;
use serde_json::json;

use crate::fixture::Cluster;

#[test]
fn only_nodes_that_are_deleted_while_down_after_their_commit_count_as_vanished() {
    for (rebooted, down) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut cluster = Cluster::new(4, json!({"rollout": {"soak": "1h"}}));
        cluster.run_until_stable();
        for node in ["a", "b", "c"] {
            if down {
                cluster.set_not_ready(node);
            }
            if rebooted {
                cluster.reboot(node);
            }
            cluster.run_until_stable();
            cluster.state.nodes.remove(node);
            cluster.run_until_stable();
        }
        assert_eq!(cluster.is_halted(), rebooted && down);
    }
}

#[test]
fn the_third_node_in_a_row_that_never_boots_and_is_deleted_halts_the_release() {
    let mut cluster = Cluster::new(4, json!({}));
    for node in ["a", "b", "c"] {
        assert!(!cluster.is_halted());
        assert_eq!(cluster.run_until_stable(), node);

        // The host has committed and gone down, and has not come back.
        cluster.finish_reboot(node);
        cluster.node(node).boot_id = "0".into();
        cluster.status(node).current_version = "1.20.0".into();
        cluster.set_not_ready(node);
        cluster.assert_reason(node, Reason::Updating, "rebooting into 1.21.0");
        cluster.state.nodes.remove(node);
    }
    assert!(cluster.is_halted());
    cluster.assert_reason("d", Reason::Halted, "3 nodes in a row");
    assert_eq!(cluster.policy_status("all").reason, Some(Reason::Halted));
}

#[test]
fn a_machine_that_joins_again_on_the_release_has_not_vanished() {
    let mut cluster = Cluster::new(4, json!({}));
    cluster.run_until_stable();
    for node in ["a", "b", "c"] {
        cluster.set_not_ready(node);
        cluster.reboot(node);
        cluster.state.nodes.remove(node);
        cluster.run_until_stable();
        cluster.join(node, json!({}));
        cluster.status(node).current_version = "1.21.0".into();
        assert!(!cluster.is_halted());
    }
}
