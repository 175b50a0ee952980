//! A PodDisruptionBudget.

use std::collections::BTreeSet;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use models::{
    drain,
    selector::{Labels, Selector},
    text::fingerprint,
};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pdb {
    /// The generation of its spec.
    pub generation: i64,
    /// Its pods. With no selector it has none.
    pub selector: Option<Selector>,
    /// How many of them may be evicted now.
    pub allowed: u32,
    /// Whether one that is not Ready may be evicted all the same.
    pub lets_unready_go: bool,
    /// Whether it refuses pods that are not Ready, and has no others.
    pub none_is_ready: bool,
    pub(crate) anchor: Anchor,
}

/// A fingerprint of a namespace, and perhaps of a label. A budget can cover only pods that have its anchor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Anchor(u64);

impl Anchor {
    fn new(namespace: &str, label: Option<(&str, &str)>) -> Self {
        let (key, value) = label.unwrap_or_default();
        Self(fingerprint(&[namespace, key, value]))
    }

    /// All that a pod has.
    pub(super) fn all(namespace: &str, labels: &Labels) -> Box<[Self]> {
        let anchors = labels.iter().map(Some).chain([None]).map(|label| Self::new(namespace, label));
        BTreeSet::from_iter(anchors).into_iter().collect()
    }
}

impl From<&PodDisruptionBudget> for Pdb {
    fn from(budget: &PodDisruptionBudget) -> Self {
        let (spec, status) = (budget.spec.clone().unwrap_or_default(), budget.status.clone().unwrap_or_default());
        let (namespace, selector) =
            (budget.metadata.namespace.as_deref(), spec.selector.as_ref().map(Selector::widest));
        Self {
            anchor: Anchor::new(namespace.unwrap_or_default(), selector.as_ref().and_then(Selector::required_label)),
            generation: budget.metadata.generation.unwrap_or_default(),
            selector,
            allowed: status.disruptions_allowed.try_into().unwrap_or(0),
            lets_unready_go: drain::lets_unready_go(budget),
            none_is_ready: drain::guards_only_unready_pods(budget),
        }
    }
}
