//! The analysis stage by itself: a snapshot goes in, and a result for each revision comes out.

use serde_json::json;

use crate::{
    analysis::{self, Analysis, Analyzed, result::AnalysisResult},
    fixture::{Cluster, HEALTH_TIMEOUT, PodState, after_the_canary, v},
    snapshot,
    timed::Timed,
};

/// The canary `a` runs 1.21.0, and has a pod in `state` of a workload that is healthy on `c`.
fn with_pod_on_canary(state: PodState) -> Cluster {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "c", PodState::Ready));
    cluster.pod("web2", "a", state);
    cluster
}

fn analyze(cluster: &Cluster, check: impl Fn(Timed<Analyzed>)) {
    check(analysis::analyze(&snapshot::take(&cluster.state, cluster.now)));
}

fn results<'r, 'a>(analysis: &'r Analysis<'a>) -> Vec<&'r AnalysisResult<'a>> {
    analysis.by_release[&v("1.21.0")].results.values().collect()
}

#[test]
fn a_pod_that_is_not_ready_is_inconclusive_until_the_health_timeout_and_then_failed() {
    let mut cluster = with_pod_on_canary(PodState::Starting);
    let deadline = cluster.now + HEALTH_TIMEOUT;
    analyze(&cluster, |Timed { value: Analyzed { analysis, draft }, wake_at }| {
        assert!(matches!(results(&analysis)[..], [AnalysisResult::Inconclusive(_)]));
        assert_eq!(analysis.inconclusive_on(&v("1.21.0"), "a").unwrap().pod.path(), "shop/web2");
        assert!(draft.failure(&v("1.21.0"), "a").is_none());
        assert_eq!(wake_at, Some(deadline));
    });

    cluster.now = deadline;
    analyze(&cluster, |Timed { value: Analyzed { analysis, draft }, .. }| {
        assert!(matches!(results(&analysis)[..], [AnalysisResult::Failed]));
        assert!(draft.failure(&v("1.21.0"), "a").is_some());
        assert!(draft.ledger.halt(&v("1.21.0")).is_none(), "halting is for the next stage");
    });
}

#[test]
fn a_revision_that_crashes_on_old_nodes_too_is_successful() {
    let mut cluster = with_pod_on_canary(PodState::Crashing);
    cluster.pod("web1", "c", PodState::Crashing);
    analyze(&cluster, |Timed { value: Analyzed { analysis, .. }, .. }| {
        assert!(results(&analysis).is_empty(), "only the results that are not successful are kept");
        assert!(analysis.inconclusive(&v("1.21.0")).is_none());
    });
}
