//! Labels and label selectors.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::text::BadValue;

/// An object's labels in one allocation, a fifth of the size of a map. The controller keeps them for every node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<str>);

impl Labels {
    /// The value of the label `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    /// Each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|pair| pair.split_once('='))
    }
}

impl From<&BTreeMap<String, String>> for Labels {
    fn from(labels: &BTreeMap<String, String>) -> Self {
        // Kubernetes allows neither separator in a key or a value.
        Self(labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",").into())
    }
}

/// A checked label selector. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: String,
    /// Empty for any value.
    values: Vec<String>,
    wanted: bool,
}

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Requirement { key, values, wanted }| {
            let found = labels.get(key).is_some_and(|value| values.is_empty() || values.iter().any(|v| v == value));
            found == *wanted
        })
    }

    /// A key and value that everything selected has, if there is one. Many selectors can be indexed by it.
    pub fn required_label(&self) -> Option<(&str, &str)> {
        self.0.iter().find_map(|Requirement { key, values, wanted }| match &values[..] {
            [value] if *wanted => Some((key.as_str(), value.as_str())),
            _ => None,
        })
    }

    /// Everything that a selector with a bad expression might have been meant to select.
    pub fn widest(selector: &LabelSelector) -> Self {
        Self(requirements(selector).flatten().collect())
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = BadValue;
    fn try_from(selector: &LabelSelector) -> Result<Self, BadValue> {
        requirements(selector).collect::<Result<_, _>>().map(Self)
    }
}

fn requirements(selector: &LabelSelector) -> impl Iterator<Item = Result<Requirement, BadValue>> {
    let labels = selector.match_labels.iter().flatten();
    let labels =
        labels.map(|(key, value)| Ok(Requirement { key: key.clone(), values: vec![value.clone()], wanted: true }));
    labels.chain(selector.match_expressions.iter().flatten().map(|expression| {
        let values = expression.values.clone().unwrap_or_default();
        let bad = |problem| BadValue::new(&expression.operator, problem, "{key: pool, operator: In, values: [db]}");
        let wanted = match (expression.operator.as_str(), values.is_empty()) {
            ("In", false) | ("Exists", true) => true,
            ("NotIn", false) | ("DoesNotExist", true) => false,
            ("In" | "NotIn", true) => return Err(bad("needs values")),
            ("Exists" | "DoesNotExist", false) => return Err(bad("takes no values")),
            _ => return Err(bad("is not In, NotIn, Exists or DoesNotExist")),
        };
        Ok(Requirement { key: expression.key.clone(), values, wanted })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
    use kube::core::SelectorExt;
    use proptest::{collection::btree_map, collection::vec, prelude::*};

    fn expression() -> impl Strategy<Value = LabelSelectorRequirement> {
        ("a|ab|b", "In|NotIn|Exists|DoesNotExist", vec("x|xy|", 1..3)).prop_map(|(key, operator, values)| {
            LabelSelectorRequirement { key, values: operator.ends_with("In").then_some(values), operator }
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn selects_what_the_kube_crate_selects(
            labels in btree_map("a|ab|b", "x|xy|", 0..3),
            exact in btree_map("a|ab|b", "x|xy|", 0..2),
            expressions in vec(expression(), 0..3),
        ) {
            let raw = LabelSelector { match_labels: Some(exact), match_expressions: Some(expressions) };
            let ours = Selector::try_from(&raw).unwrap().matches(&Labels::from(&labels));
            prop_assert_eq!(ours, kube::core::Selector::try_from(raw).unwrap().matches(&labels));
        }
    }
}
