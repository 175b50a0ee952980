//! A validated policy, and the default of each setting.
//!
//! `UpdatePolicySpec::rules`, in `validate/mod.rs`, makes [`Rules`] from a spec. The controller decides from the rules.

use super::{
    availability::AvailabilityRules,
    extensions::{AlertmanagerGate, ClusterSpec, SilenceSpec},
    limit::Limit,
    spec::PrometheusGate,
};
use crate::{
    drain::DrainRules,
    schedule::Schedule,
    selector::Selector,
    time::{Span, Time},
    version::{Allow, Version},
};

/// A validated policy, with the defaults filled in. Each field means the same as its counterpart in
/// [`UpdatePolicySpec`](crate::policy::UpdatePolicySpec).
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the spec documents each field, and a second text would drift")]
pub struct Rules {
    pub allow: Allow,
    pub skip: Vec<Version>,
    pub min_age: Span,
    pub after: Vec<String>,
    pub ignore_waves: bool,
    pub expedite: Option<Expedite>,
    pub max_unavailable: Limit,
    pub topology_key: Option<String>,
    pub canary_nodes: Limit,
    pub canary_soak: Span,
    pub soak: Span,
    pub min_node_age: Span,
    pub count_other_unavailable: bool,
    pub steer_pods: bool,
    pub schedule: Schedule,
    pub drain: DrainRules,
    pub blocking_pods: Vec<Selector>,
    pub prometheus: Vec<PrometheusGate>,
    pub before_drain: Vec<String>,
    pub after_reboot: Vec<String>,
    pub health_timeout: Span,
    pub max_failed_nodes: Limit,
    pub rollback: bool,
}

/// The validated fields of [`PolicyExtensions`](crate::policy::PolicyExtensions), with the defaults filled in.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the spec documents each field, and a second text would drift")]
pub struct ExtensionRules {
    pub needs_approval: bool,
    pub approved: Vec<Version>,
    pub after_clusters: Vec<ClusterSpec>,
    pub after_soak: Span,
    pub deadline: Option<Span>,
    pub growth: Option<usize>,
    pub availability: AvailabilityRules,
    pub alertmanager: Vec<AlertmanagerGate>,
    pub silences: Vec<SilenceSpec>,
    pub after_cancel: Vec<String>,
}

impl ExtensionRules {
    /// The limit that `rollout.growth` sets, once `updated` nodes are healthy on the new version. The canaries are the
    /// first batch, or one node if there are none. `maxUnavailable` applies too.
    pub fn batch_size(&self, canaries: usize, updated: usize) -> usize {
        let Some(growth) = self.growth else { return usize::MAX };
        let mut size = canaries.max(1);
        let mut updated_after_batch = size;
        while updated_after_batch <= updated && size < usize::MAX {
            size = size.saturating_mul(growth.max(2));
            updated_after_batch = updated_after_batch.saturating_add(size);
        }
        size
    }
}

/// A validated `expedite` section, which asks for an urgent fix or downgrade.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expedite {
    /// The version to install.
    pub version: Version,
    /// When the section lapses.
    pub until: Time,
    /// Whether updates to the version may start during a freeze.
    pub cross_freezes: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            allow: Allow::Any,
            skip: Vec::new(),
            min_age: Span::ZERO,
            after: Vec::new(),
            ignore_waves: false,
            expedite: None,
            max_unavailable: Limit::Count(1),
            topology_key: None,
            canary_nodes: Limit::Count(1),
            canary_soak: Span::ZERO,
            soak: Span::ZERO,
            min_node_age: Span::ZERO,
            count_other_unavailable: false,
            steer_pods: false,
            schedule: Schedule::default(),
            drain: DrainRules::default(),
            blocking_pods: Vec::new(),
            prometheus: Vec::new(),
            before_drain: Vec::new(),
            after_reboot: Vec::new(),
            health_timeout: Span::minutes(10),
            max_failed_nodes: Limit::Count(1),
            rollback: false,
        }
    }
}
