//! A PodDisruptionBudget (PDB) goes in, and the fields that the scheduler needs come out.

use std::collections::BTreeSet;

use k8s_openapi::{api::policy::v1::PodDisruptionBudget, apimachinery::pkg::util::intstr::IntOrString};
use models::{drain, pdb::PdbScope, selector::Labels, text::fingerprint};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pdb {
    /// The generation of the PDB's spec.
    pub generation: i64,
    /// The pods that the PDB covers.
    pub scope: PdbScope,
    /// How many of those pods may be evicted now.
    pub allowed: u32,
    /// How many fewer of them are healthy than the PDB wants.
    pub missing: u32,
    /// Whether a pod that is not Ready may be evicted even while `allowed` is zero.
    pub lets_unready_go: bool,
    /// Whether the PDB has no Ready pod, and refuses to let the others go.
    pub none_is_ready: bool,
    /// Whether the PDB would refuse an eviction even if all of its pods were healthy.
    pub never_allows: bool,
    pub(crate) key: PdbKey,
}

/// The key by which PDBs are indexed: a fingerprint of the namespace and of one label that the selector requires.
///
/// A PDB can cover only pods that have its key. So a pod is matched against a few selectors, and not against thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PdbKey(u64);

impl PdbKey {
    fn new(namespace: &str, label: Option<(&str, &str)>) -> Self {
        let (key, value) = label.unwrap_or_default();
        Self(fingerprint(&[namespace, key, value]))
    }

    /// All the keys of a pod: one for each label, and one for the PDBs that require no label.
    pub(super) fn of_pod(namespace: &str, labels: &Labels) -> Box<[Self]> {
        let mut keys = BTreeSet::from([Self::new(namespace, None)]);
        for label in labels.iter() {
            keys.insert(Self::new(namespace, Some(label)));
        }
        keys.into_iter().collect()
    }
}

impl From<&PodDisruptionBudget> for Pdb {
    fn from(pdb: &PodDisruptionBudget) -> Self {
        let namespace = pdb.metadata.namespace.as_deref().unwrap_or_default();
        let scope = PdbScope::of(pdb);
        let allowed = pdb.status.as_ref().map_or(0, |status| status.disruptions_allowed);
        let missing =
            pdb.status.as_ref().map_or(0, |status| status.desired_healthy.saturating_sub(status.current_healthy));
        Self {
            key: PdbKey::new(namespace, scope.required_label()),
            generation: pdb.metadata.generation.unwrap_or_default(),
            scope,
            allowed: allowed.try_into().unwrap_or(0),
            missing: missing.try_into().unwrap_or(0),
            lets_unready_go: drain::lets_unready_go(pdb),
            none_is_ready: drain::guards_only_unready_pods(pdb),
            never_allows: never_allows_eviction(pdb),
        }
    }
}

fn never_allows_eviction(pdb: &PodDisruptionBudget) -> bool {
    let Some(spec) = &pdb.spec else { return false };
    let Some(status) = &pdb.status else { return false };
    let pods = i64::from(status.expected_pods);
    let none_may_go = spec.max_unavailable.as_ref().is_some_and(|amount| pod_count(amount, pods) == 0);
    let all_must_stay = spec.min_available.as_ref().is_some_and(|amount| pod_count(amount, pods) >= pods);
    pods > 0 && (none_may_go || all_must_stay)
}

/// How many pods a count or a percentage of `total` comes to. Kubernetes rounds a percentage up.
fn pod_count(amount: &IntOrString, total: i64) -> i64 {
    match amount {
        IntOrString::Int(count) => i64::from(*count),
        IntOrString::String(text) => {
            let percent: i32 = text.trim_end_matches('%').parse().unwrap_or(0);
            (i64::from(percent) * total + 99) / 100
        }
    }
}
