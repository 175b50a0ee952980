//! The scheduler by itself: eligible nodes go in, and their assignments come out.

use serde_json::json;

use crate::{
    analysis::{self, Analyzed},
    eligibility,
    fixture::{Cluster, PodState, v},
    lifecycle, rollout,
    scheduler::{self, Assignment, WaitReason},
    snapshot,
};

/// Runs the stages up to this one, and describes the assignment of each node.
fn assignments(cluster: &Cluster) -> Vec<&'static str> {
    let snapshot = snapshot::take(&cluster.state, cluster.now);
    let Analyzed { analysis, draft } = analysis::analyze(&snapshot).value;
    let rollouts = rollout::advance(&snapshot, &analysis, draft).value;
    let eligibility = eligibility::assess(&snapshot, &analysis, &rollouts).value;
    let lifecycle = lifecycle::advance(&snapshot, &analysis, &rollouts, &eligibility).value;
    let assignments =
        scheduler::schedule(&snapshot, &analysis, &rollouts, &eligibility, &lifecycle.transitions, lifecycle.draft)
            .value;
    let describe = |assignment: &Option<Assignment>| match assignment {
        None => "none",
        Some(Assignment::Admit) => "admit",
        Some(Assignment::Prepare(_)) => "prepare",
        Some(Assignment::Wait(wait)) => match wait.reason {
            WaitReason::Canary => "wait for the canary",
            WaitReason::PolicyLimit => "wait for the limit",
            WaitReason::Pdb(_) => "wait for a PDB",
            _ => "wait for something else",
        },
    };
    snapshot.nodes.iter().map(|node| describe(&assignments.by_node[node])).collect()
}

fn finish_downloads(cluster: &mut Cluster, nodes: &str) {
    for node in nodes.chars().map(String::from) {
        cluster.report(&node).downloaded = Some(v("1.21.0"));
    }
}

#[test]
fn one_node_more_than_the_limit_downloads_and_the_first_with_the_image_is_the_canary() {
    let mut cluster = Cluster::new(4, json!({}));
    assert_eq!(assignments(&cluster), ["prepare", "prepare", "wait for the canary", "wait for the canary"]);

    finish_downloads(&mut cluster, "b");
    assert_eq!(assignments(&cluster), ["prepare", "admit", "prepare", "wait for the canary"]);
}

#[test]
fn nodes_whose_pods_need_the_same_pdb_take_turns_and_a_blocked_node_has_no_assignment() {
    let mut cluster = Cluster::new(5, json!({"rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}}));
    finish_downloads(&mut cluster, "abcde");
    cluster.pdb("shop", "web", json!({"matchLabels": {"app": "web"}}), 1);
    cluster.pod("web1", "a", PodState::Ready);
    cluster.pod("web2", "b", PodState::Ready);
    cluster.hold("e");
    assert_eq!(assignments(&cluster), ["admit", "wait for a PDB", "admit", "wait for the limit", "none"]);
}
