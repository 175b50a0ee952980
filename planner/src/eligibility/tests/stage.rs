//! The eligibility stage by itself: a node goes in, and comes out blocked at some checkpoints and not at others.

use models::shadow::{Cause, Durations, Failure, Past};
use serde_json::{Value, json};

use crate::{
    analysis::{self, Analyzed},
    eligibility::{
        self,
        Checkpoint::{self, Admission, Commit, Cordon, Repair},
        Eligibility,
    },
    fixture::{Cluster, PodState, v},
    rollout, snapshot,
};

/// The checkpoints at which node `a` is stopped, under `policy` and after `change`.
fn stopped_at(policy: Value, change: impl FnOnce(&mut Cluster)) -> Vec<Checkpoint> {
    let mut cluster = Cluster::new(3, policy);
    change(&mut cluster);
    let snapshot = snapshot::take(&cluster.state, cluster.now);
    let Analyzed { analysis, draft } = analysis::analyze(&snapshot).value;
    let rollouts = rollout::advance(&snapshot, &analysis, draft).value;
    let eligibility = eligibility::assess(&snapshot, &analysis, &rollouts).value;
    let is_stopped = |checkpoint: &Checkpoint| {
        let assessment = eligibility.at(&snapshot.nodes[0], *checkpoint).value;
        !matches!(assessment.eligibility, Eligibility::Eligible(_))
    };
    [Admission, Repair, Cordon, Commit].into_iter().filter(is_stopped).collect()
}

#[test]
fn nothing_stops_a_healthy_node_with_a_newer_version_on_offer() {
    assert_eq!(stopped_at(json!({}), |_| ()), []);
}

#[test]
fn a_veto_or_the_loss_of_its_version_stops_a_node_up_to_its_commit() {
    let everywhere = [Admission, Repair, Cordon, Commit];
    assert_eq!(stopped_at(json!({}), |cluster| cluster.hold("a")), everywhere);
    assert_eq!(stopped_at(json!({"paused": true}), |_| ()), everywhere);
    assert_eq!(stopped_at(json!({"version": {"skip": ["1.21.0"]}}), |_| ()), everywhere);
}

#[test]
fn a_closed_window_stops_a_node_up_to_its_cordon() {
    let saturday = json!({"schedule": {"windows": [{"days": ["Sat"], "start": "22:00", "duration": "6h"}]}});
    assert_eq!(stopped_at(saturday, |_| ()), [Admission, Repair, Cordon]);
}

#[test]
fn a_back_off_stops_only_a_new_attempt() {
    let fail = |cluster: &mut Cluster| {
        let attempt = Past {
            attempt: "earlier".into(),
            from: None,
            to: v("1.21.0"),
            started: cluster.now,
            ended: cluster.now,
            durations: Durations::default(),
            failure: Some(Failure::new(Cause::HostFailed, "the host refused")),
        };
        cluster.status("a").history.push(attempt);
    };
    assert_eq!(stopped_at(json!({}), fail), [Admission, Repair]);
}

#[test]
fn a_gate_or_a_node_that_is_not_ready_stops_only_the_admission() {
    let gate = json!({"gates": {"blockingPods": [{"matchLabels": {"app": "backup"}}]}});
    assert_eq!(stopped_at(gate, |cluster| cluster.pod("backup1", "a", PodState::Ready)), [Admission]);
    assert_eq!(stopped_at(json!({}), |cluster| cluster.set_not_ready("a")), [Admission]);
}
