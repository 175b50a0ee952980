//! Records how pods do without a release. The pods on old nodes go in, and the release's baseline in the draft changes.
//!
//! The baseline is recorded at each admission, because that node's drain may move a revision's last pod off old nodes.
//! The ledger calls it `watch`. A release is analyzed for as long as it has one.

use foldhash::HashSet;
use models::{
    ledger::{Rollout, Watch as AnalysisBaseline},
    version::Version,
};

use super::tally::{Side, analyzed_pods, facts_of};
use crate::{
    cluster::Pod,
    ledger_draft::LedgerDraft,
    snapshot::{NodeFacts, PodProblem, Snapshot, Standing, pod_problem},
    timed::{Timed, Timers},
};

/// Records that `policy` admits a node for `version`. That begins the rollout if it is the first, and renews the baseline.
pub(crate) fn record_admission(
    snapshot: &Snapshot,
    draft: &mut LedgerDraft,
    policy: &str,
    version: &Version,
) -> Timed<()> {
    let now = snapshot.now;
    let mut timers = Timers::new(now);
    // One pass may admit hundreds of nodes, and one baseline serves them all.
    let is_first_admission = draft.renewed_baselines.insert(version.clone());
    let release = draft.release_mut(version);
    release.rollouts.entry(policy.into()).or_insert_with(|| Rollout { started: now, ..Rollout::default() });
    if is_first_admission || release.watch.is_none() {
        let earlier = release.watch.take().unwrap_or_default();
        release.watch = Some(renew(snapshot, version, earlier, &mut timers));
    }
    timers.attach(())
}

/// Adds the revisions that have a healthy pod on an old node, and the pods that have a pre-existing failure.
fn renew(snapshot: &Snapshot, version: &Version, earlier: AnalysisBaseline, timers: &mut Timers) -> AnalysisBaseline {
    // Only what still has a pod is carried over, so that the baseline cannot outgrow the cluster.
    let pods = snapshot.pods();
    let mut present: HashSet<_> = pods.counts().revisions().collect();
    if !earlier.excused.is_empty() {
        present.extend(pods.all().map(|pod| pod.identity).filter(|identity| earlier.excused.contains(identity)));
    }
    let mut healthy: HashSet<_> = earlier.well.into_iter().filter(|revision| present.contains(revision)).collect();
    let mut already_failing = earlier.excused;
    already_failing.retain(|fingerprint| present.contains(fingerprint));

    let mut add = |pod: &Pod, problem: Timed<Option<PodProblem>>| {
        if timers.take(problem).is_none() {
            healthy.insert(pod.group.revision);
        } else if pod.group.keeps_names {
            already_failing.insert(pod.identity);
        }
    };
    let is_old = |facts: &NodeFacts| Side::of(facts, version) == Some(Side::Old);
    let active = snapshot.nodes.iter().filter(|node| node.standing == Standing::Active);
    for node in active.filter(|node| is_old(&facts_of(node))) {
        analyzed_pods(node).for_each(|pod| add(pod, pod_problem(node, pod, snapshot.now)));
    }
    let settled = snapshot.settled_pods();
    for notable in settled.notable.values().filter(|notable| is_old(&notable.facts)) {
        notable.pods.iter().for_each(|(pod, reading)| add(pod, reading.problem.clone()));
    }
    for (_, counts) in settled.healthy.iter().filter(|(facts, _)| is_old(facts)) {
        healthy.extend(counts.keys());
    }
    AnalysisBaseline {
        last_activity: snapshot.now,
        well: healthy.into_iter().collect(),
        excused: already_failing,
        overruled: earlier.overruled,
    }
}
