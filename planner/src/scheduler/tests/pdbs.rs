//! Tests of how PodDisruptionBudgets decide which nodes go together, and which go last.

use models::shadow::Reason;
use serde_json::{Value, json};

use crate::fixture::{Cluster, PodState};

#[test]
fn nodes_go_together_only_if_their_pods_can() {
    let mut cluster = Cluster::new(4, json!({"rollout": {"maxUnavailable": 3, "canary": {"nodes": 0}}}));
    for (app, nodes) in [("web", ["a", "b"]), ("api", ["c", "d"])] {
        cluster.pdb("shop", app, json!({"matchLabels": {"app": app}}), 1);
        for (number, node) in nodes.into_iter().enumerate() {
            cluster.pod(&format!("{app}{number}"), node, PodState::Ready);
        }
    }
    assert_eq!(cluster.run_until_stable(), "ac");
    cluster.assert_reason("b", Reason::Queued, "its turn under PodDisruptionBudget web");
}

#[test]
fn a_pdb_is_found_whatever_the_form_of_its_selector() {
    fn app_expression(operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]})
    }

    for (selector, covers) in [
        (json!({}), true),
        (json!({"matchLabels": {"app": "web"}}), true),
        (json!({"matchLabels": {"app": "web", "tier": "front"}}), false),
        (app_expression("In", &["db", "web"]), true),
        (app_expression("NotIn", &["db"]), true),
        (app_expression("NotIn", &["web"]), false),
        (app_expression("Exists", &[]), true),
    ] {
        let mut cluster = Cluster::new(2, json!({}));
        cluster.pod("web1", "a", PodState::Ready);
        cluster.pdb("shop", "none-may-go", selector.clone(), 0);
        let first = if covers { "b" } else { "a" };
        assert_eq!(cluster.run_until_stable(), first, "{selector:?}");
    }
}

#[test]
fn two_pdbs_block_a_pod_however_much_they_allow_but_not_from_another_namespace() {
    for (namespace, first) in [("shop", "b"), ("bank", "a")] {
        let mut cluster = Cluster::new(2, json!({}));
        cluster.pod("web1", "a", PodState::Ready);
        cluster.pdb("shop", "web", json!({"matchLabels": {"app": "web"}}), 1);
        cluster.pdb(namespace, "everything", json!({}), 1);
        assert_eq!(cluster.run_until_stable(), first);
    }
}
