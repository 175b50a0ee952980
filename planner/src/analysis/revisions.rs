//! Analyzes the workloads on one release. The fleet's pods go in. A result for each revision comes out, and the draft
//! gains a failure for each node on which a pod has been unhealthy for too long.

use models::{
    ledger::{Blame, Watch as AnalysisBaseline},
    ledger_extensions::FailureExtension,
    shadow::{Cause, Failure},
    time::Time,
    version::Version,
};

use super::{
    outage, recovery,
    result::{AnalysisResult, OutageState, Regression, ReleaseAnalysis},
    rollback,
    tally::{self, Tally, UnhealthyPod},
};
use crate::{ledger_draft::LedgerDraft, snapshot::Snapshot, timed::Timers};

/// Returns `None` for a release that needs no analysis.
pub(super) fn analyze_release<'a>(
    snapshot: &'a Snapshot<'a>,
    version: &Version,
    draft: &mut LedgerDraft,
    timers: &mut Timers,
) -> Option<ReleaseAnalysis<'a>> {
    let has_slot = draft.has_slot_for(version);
    let Some(mut baseline) = draft.release(version)?.watch.clone() else {
        return has_slot.then(|| find_outages_only(snapshot, version, draft, timers));
    };
    if !has_slot && !snapshot.is_running(version) {
        return None;
    }

    let tallies = tally::by_revision(snapshot, version, draft, &mut baseline, timers);
    recovery::of_workloads(snapshot, version, &tallies, draft, timers);
    let outages = outage::update(snapshot, version, &tallies, &mut baseline, draft, timers);
    let mut analysis = ReleaseAnalysis { outages, ..ReleaseAnalysis::default() };

    // A node stores one failure. The revisions are sorted so that the same one wins in every pass.
    let mut suspects: Vec<_> = tallies.iter().filter(|(_, tally)| tally.has_unhealthy_pod()).collect();
    suspects.sort_unstable_by_key(|(revision, _)| **revision);
    for (&revision, tally) in suspects {
        let result = match analysis.outages.get(&revision) {
            Some(OutageState::Ongoing { .. }) => AnalysisResult::Successful,
            _ if !has_regressed(revision, tally, &baseline) => AnalysisResult::Successful,
            Some(OutageState::Recovering { until }) => assess(snapshot, version, tally, Some(*until), draft, timers),
            None => assess(snapshot, version, tally, None, draft, timers),
        };
        if !matches!(result, AnalysisResult::Successful) {
            analysis.results.insert(revision, result);
        }
    }
    draft.release_mut(version).watch = Some(baseline);
    Some(analysis)
}

/// The version that a node rolls back to has no baseline, and cannot fail by its workloads. Its outages are still
/// needed, so that the node's health check does not wait for a DaemonSet that is broken everywhere.
fn find_outages_only<'a>(
    snapshot: &'a Snapshot<'a>,
    version: &Version,
    draft: &mut LedgerDraft,
    timers: &mut Timers,
) -> ReleaseAnalysis<'a> {
    let mut baseline = AnalysisBaseline::default();
    let tallies = tally::by_revision(snapshot, version, draft, &mut baseline, timers);
    let mut analysis = ReleaseAnalysis::default();
    for revision in outage::update(snapshot, version, &tallies, &mut baseline, draft, timers).into_keys() {
        let is_mostly_unhealthy_on_old = tallies.get(&revision).is_some_and(Tally::is_mostly_unhealthy_on_old);
        analysis.outages.insert(revision, OutageState::Ongoing { is_mostly_unhealthy_on_old });
    }
    analysis
}

/// Whether a revision was healthy without the release, and at least half of its pods on new nodes are not.
fn has_regressed(revision: u32, tally: &Tally, baseline: &AnalysisBaseline) -> bool {
    let was_healthy = tally.healthy_on_old > 0 || baseline.well.contains(&revision);
    let is_unhealthy = !tally.unhealthy_on_new.is_empty() && tally.unhealthy_on_new.len() >= tally.healthy_on_new;
    was_healthy && is_unhealthy && !baseline.overruled.contains(&revision)
}

/// Records a failure for each unhealthy pod whose problem has lasted. The other pods make the result inconclusive.
fn assess<'a>(
    snapshot: &Snapshot,
    version: &Version,
    tally: &Tally<'a>,
    grace_until: Option<Time>,
    draft: &mut LedgerDraft,
    timers: &mut Timers,
) -> AnalysisResult<'a> {
    let mut undecided = Vec::new();
    for &UnhealthyPod { node, pod, problem, .. } in &tally.unhealthy_on_new {
        if draft.failure(version, node).is_some() {
            continue;
        }
        let regression = Regression { node, pod, problem, version: version.clone() };
        let Some(fails_at) = problem.fails_at else {
            undecided.push(regression);
            continue;
        };
        let deadline = fails_at.max(grace_until.unwrap_or(fails_at));
        if snapshot.now < deadline {
            timers.wake_at(deadline);
            undecided.push(regression);
            continue;
        }

        let Some(node) = snapshot.any_node(node) else { continue };
        let blame = Blame {
            failure: Failure::new(Cause::WorkloadsFailed, regression.to_string()),
            policy: node.policy_name().into(),
            revision: Some(pod.group.revision),
        };
        let mut extension = FailureExtension::default();
        extension.early = rollback::is_in_window(node, problem.since);
        draft.add_failure(version, node.name, blame, extension);
    }
    if undecided.is_empty() { AnalysisResult::Failed } else { AnalysisResult::Inconclusive(undecided) }
}
