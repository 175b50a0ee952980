//! Where a pod may run. A pod's spec goes in, and its tolerations and its node affinity come out, in a form that can be
//! matched against a Node.

use k8s_openapi::api::core::v1 as core;
use models::selector::Labels;
use serde_json::{Value, json};

/// Kubernetes puts these taints on a node for as long as it is down, cordoned or under pressure.
const PASSING_TAINT_PREFIX: &str = "node.kubernetes.io/";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The only field that a node selector can match.
const NAME_FIELD: &str = "metadata.name";

/// A taint that keeps pods off a node for good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Taint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Toleration {
    /// An empty key matches every taint, and an empty effect every effect.
    key: String,
    effect: String,
    /// The value that the taint must have, unless any will do.
    value: Option<String>,
}

/// A node matches if it meets all the requirements of any one term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeSelector {
    terms: Vec<Vec<Requirement>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    /// A label, or [`NAME_FIELD`].
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Taint {
    pub(super) fn all_of(node: &core::Node) -> Box<[Self]> {
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let lasting =
            taints.filter(|taint| taint.effect != "PreferNoSchedule" && !taint.key.starts_with(PASSING_TAINT_PREFIX));
        let read = |taint: &core::Taint| Self {
            key: taint.key.clone(),
            value: taint.value.clone().unwrap_or_default(),
            effect: taint.effect.clone(),
        };
        lasting.map(read).collect()
    }
}

impl Toleration {
    pub(super) fn all_of(spec: &core::PodSpec) -> Box<[Self]> {
        let mut tolerations = Vec::new();
        for toleration in spec.tolerations.iter().flatten() {
            let key = toleration.key.clone().unwrap_or_default();
            if key.starts_with(PASSING_TAINT_PREFIX) {
                continue;
            }
            let is_equal = matches!(toleration.operator.as_deref(), None | Some("" | "Equal"));
            let value = is_equal.then(|| toleration.value.clone().unwrap_or_default());
            tolerations.push(Self { key, effect: toleration.effect.clone().unwrap_or_default(), value });
        }
        tolerations.into()
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
    }

    /// The toleration as a pod's spec has it.
    pub fn to_json(&self) -> Value {
        let operator = if self.value.is_some() { "Equal" } else { "Exists" };
        json!({"key": self.key, "effect": self.effect, "operator": operator, "value": self.value})
    }
}

impl NodeSelector {
    /// A pod's `nodeSelector` and its required node affinity. A node must match all that there are.
    pub(super) fn all_of(spec: &core::PodSpec) -> Box<[Self]> {
        let mut selectors = Vec::new();
        if let Some(labels) = spec.node_selector.as_ref().filter(|labels| !labels.is_empty()) {
            let exactly = |(key, value): (&String, &String)| Requirement {
                key: key.clone(),
                operator: "In".into(),
                values: vec![value.clone()],
            };
            selectors.push(Self { terms: vec![labels.iter().map(exactly).collect()] });
        }
        let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required =
            affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
        selectors.extend(required.map(Self::from));
        selectors.into()
    }

    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        self.terms.iter().any(|term| term.iter().all(|requirement| requirement.matches(name, labels)))
    }

    /// Whether the selector names this node and no other, as that of a local volume does.
    pub fn is_pinned_to(&self, name: &str, labels: &Labels) -> bool {
        let names_the_node = |requirement: &Requirement| match requirement.values.as_slice() {
            [value] if requirement.operator == "In" => value == name || labels.get(HOSTNAME_LABEL) == Some(value),
            _ => false,
        };
        self.terms.iter().all(|term| term.iter().any(names_the_node))
    }

    /// The `nodeSelectorTerms` that match the nodes which all of `selectors` match.
    pub fn terms_of_all(selectors: &[&Self]) -> Value {
        let mut terms: Vec<Vec<&Requirement>> = vec![Vec::new()];
        for selector in selectors {
            let mut longer_terms = Vec::new();
            for term in &terms {
                longer_terms.extend(selector.terms.iter().map(|more| term.iter().copied().chain(more).collect()));
            }
            terms = longer_terms;
        }
        terms.iter().map(|term| term_to_json(term)).collect()
    }
}

impl From<&core::NodeSelector> for NodeSelector {
    fn from(selector: &core::NodeSelector) -> Self {
        let mut terms = Vec::new();
        for term in &selector.node_selector_terms {
            let requirements = term.match_expressions.iter().chain(&term.match_fields).flatten();
            let read = |requirement: &core::NodeSelectorRequirement| Requirement {
                key: requirement.key.clone(),
                operator: requirement.operator.clone(),
                values: requirement.values.clone().unwrap_or_default(),
            };
            terms.push(requirements.map(read).collect());
        }
        // Kubernetes takes an empty term to match no node.
        terms.retain(|term: &Vec<_>| !term.is_empty());
        Self { terms }
    }
}

impl Requirement {
    fn matches(&self, name: &str, labels: &Labels) -> bool {
        let value = if self.key == NAME_FIELD { Some(name) } else { labels.get(&self.key) };
        let is_listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let ordering = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => ordering().is_some_and(|ordering| ordering.is_gt()),
            "Lt" => ordering().is_some_and(|ordering| ordering.is_lt()),
            // An operator of a later Kubernetes rules no node out.
            _ => true,
        }
    }
}

fn term_to_json(term: &[&Requirement]) -> Value {
    let mut labels = Vec::new();
    let mut fields = Vec::new();
    for Requirement { key, operator, values } in term {
        let list = if key == NAME_FIELD { &mut fields } else { &mut labels };
        list.push(json!({"key": key, "operator": operator, "values": values}));
    }
    json!({"matchExpressions": labels, "matchFields": fields})
}
