//! The output of the analysis stage, and the questions that later stages ask of it.

use std::{collections::BTreeMap, fmt};

use models::{time::Time, version::Version};

use crate::{
    cluster::{Pod, PodHealth},
    ledger_draft::LedgerDraft,
    snapshot::PodProblem,
};

/// The stage's two outputs. The rollout stage takes the draft over, and all later stages read the analysis.
pub(crate) struct Analyzed<'a> {
    pub analysis: Analysis<'a>,
    /// The ledger, with this pass's new releases, failures and recoveries.
    pub draft: LedgerDraft,
}

pub(crate) struct Analysis<'a> {
    /// The releases that are being analyzed.
    pub(super) by_release: BTreeMap<Version, ReleaseAnalysis<'a>>,
}

#[derive(Default)]
pub(super) struct ReleaseAnalysis<'a> {
    /// The result of each revision that is not `Successful`. The others are left out, because later stages search these
    /// results once for each node.
    pub results: BTreeMap<u32, AnalysisResult<'a>>,
    /// The revisions that have an outage, or are coming out of one.
    pub outages: BTreeMap<u32, OutageState>,
}

/// What one revision's pods say about one release.
pub(super) enum AnalysisResult<'a> {
    /// The revision does no worse on the release than on other versions.
    Successful,
    /// These pods are unhealthy on the release, but not yet for long enough to be a failure.
    Inconclusive(Vec<Regression<'a>>),
    /// Every node on which the revision is unhealthy has a failure in the ledger.
    Failed,
}

/// Why a revision's unhealthy pods on new nodes are no failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OutageState {
    /// The revision fails on old nodes too, so its pods are no evidence at all.
    Ongoing { is_mostly_unhealthy_on_old: bool },
    /// The revision is getting better. Its pods can make the analysis inconclusive, but cannot fail before this time.
    Recovering { until: Time },
}

/// A pod that is unhealthy on a node with the release, although its revision was healthy without it.
pub(crate) struct Regression<'a> {
    pub node: &'a str,
    pub pod: &'a Pod,
    pub problem: PodProblem,
    pub version: Version,
}

impl Regression<'_> {
    /// Whether the pod shows no error so far, and may only be starting.
    pub fn is_starting(&self) -> bool {
        self.pod.health == PodHealth::Starting && !self.problem.is_crashing
    }
}

/// The message of the failure that the regression becomes if it lasts.
impl fmt::Display for Regression<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, pod, problem, version } = self;
        write!(f, "pod {} {} on {node}, but was healthy before {version}", pod.path(), problem.symptom())
    }
}

impl<'a> Analysis<'a> {
    /// The first pod that makes the analysis of `version` inconclusive. No node is cordoned for the version meanwhile.
    pub fn inconclusive(&self, version: &Version) -> Option<&Regression<'a>> {
        self.regressions(version).next()
    }

    /// The same, among the pods of one node.
    pub fn inconclusive_on(&self, version: &Version, node: &str) -> Option<&Regression<'a>> {
        self.regressions(version).find(|regression| regression.node == node)
    }

    /// Whether most of a revision's pods are unhealthy on nodes that do not run `version`.
    pub fn is_broken_on_old_nodes(&self, version: &Version, revision: u32) -> bool {
        self.outage(version, revision) == Some(OutageState::Ongoing { is_mostly_unhealthy_on_old: true })
    }

    /// Until when a revision's pods cannot fail `version`, because the revision is coming out of an outage.
    pub fn recovering_until(&self, version: &Version, revision: u32) -> Option<Time> {
        match self.outage(version, revision)? {
            OutageState::Recovering { until } => Some(until),
            OutageState::Ongoing { .. } => None,
        }
    }

    fn outage(&self, version: &Version, revision: u32) -> Option<OutageState> {
        self.by_release.get(version)?.outages.get(&revision).copied()
    }

    fn regressions<'s>(&'s self, version: &Version) -> impl Iterator<Item = &'s Regression<'a>> + use<'s, 'a> {
        let results = self.by_release.get(version).into_iter().flat_map(|release| release.results.values());
        results.flat_map(|result| match result {
            AnalysisResult::Inconclusive(regressions) => regressions.as_slice(),
            AnalysisResult::Successful | AnalysisResult::Failed => &[],
        })
    }
}
