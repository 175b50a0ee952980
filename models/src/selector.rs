//! Labels and label selectors. A Kubernetes `LabelSelector` and an object's labels go in, and whether the selector
//! matches the object comes out.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::text::BadValue;

/// An object's labels, stored as one string of the form `key=value,key=value`. The controller keeps the labels of every
/// node, and the string takes a fifth of the memory of a map.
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
        // Nothing needs escaping, because Kubernetes allows neither `=` nor `,` in a key or a value.
        let pairs: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Self(pairs.join(",").into())
    }
}

/// A validated label selector. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    /// A key and value that every selected object has, if there is one. A caller with many selectors can index them by
    /// this label.
    pub fn required_label(&self) -> Option<(&str, &str)> {
        self.0.iter().find_map(Requirement::required_label)
    }

    /// Reads `selector` without its invalid expressions. The result selects every object that the author might have
    /// meant.
    pub fn widest(selector: &LabelSelector) -> Self {
        let mut valid: Vec<_> = requirements(selector).filter_map(Result::ok).collect();
        // The controller keeps the selectors of thousands of PodDisruptionBudgets.
        valid.shrink_to_fit();
        Self(valid)
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = BadValue;

    fn try_from(selector: &LabelSelector) -> Result<Self, BadValue> {
        let requirements = requirements(selector).collect::<Result<Vec<_>, _>>()?;
        Ok(Self(requirements))
    }
}

/// One entry of a selector's `matchLabels` or `matchExpressions`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: String,
    /// The values that count. If the list is empty, every value counts.
    values: Vec<String>,
    /// Whether the object must not have such a label, as with `NotIn` and `DoesNotExist`.
    is_negated: bool,
}

impl Requirement {
    fn from_label(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), values: vec![value.to_owned()], is_negated: false }
    }

    fn from_expression(expression: &LabelSelectorRequirement) -> Result<Self, BadValue> {
        let operator = expression.operator.as_str();
        let values = expression.values.clone().unwrap_or_default();
        let bad = |problem: &str| BadValue::new(operator, problem, "{key: pool, operator: In, values: [db]}");
        let is_negated = match operator {
            "In" | "NotIn" if values.is_empty() => return Err(bad("needs values")),
            "Exists" | "DoesNotExist" if !values.is_empty() => return Err(bad("takes no values")),
            "In" | "Exists" => false,
            "NotIn" | "DoesNotExist" => true,
            _ => return Err(bad("is not In, NotIn, Exists or DoesNotExist")),
        };
        Ok(Self { key: expression.key.clone(), values, is_negated })
    }

    fn matches(&self, labels: &Labels) -> bool {
        let has_label = match labels.get(&self.key) {
            Some(value) => self.values.is_empty() || self.values.iter().any(|listed| listed == value),
            None => false,
        };
        if self.is_negated { !has_label } else { has_label }
    }

    fn required_label(&self) -> Option<(&str, &str)> {
        match self.values.as_slice() {
            [value] if !self.is_negated => Some((self.key.as_str(), value.as_str())),
            _ => None,
        }
    }
}

/// Each requirement of `selector`, or what is wrong with it.
fn requirements(selector: &LabelSelector) -> impl Iterator<Item = Result<Requirement, BadValue>> {
    let labels = selector.match_labels.iter().flatten().map(|(key, value)| Ok(Requirement::from_label(key, value)));
    let expressions = selector.match_expressions.iter().flatten().map(Requirement::from_expression);
    labels.chain(expressions)
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;
    use proptest::{collection::btree_map, collection::vec, prelude::*};

    use super::*;

    fn expression() -> impl Strategy<Value = LabelSelectorRequirement> {
        ("a|ab|b", "In|NotIn|Exists|DoesNotExist", vec("x|xy|", 1..3)).prop_map(|(key, operator, values)| {
            let takes_values = operator.ends_with("In");
            LabelSelectorRequirement { key, operator, values: takes_values.then_some(values) }
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn selects_what_the_kube_crate_selects(
            labels in btree_map("a|ab|b", "x|xy|", 0..3),
            match_labels in btree_map("a|ab|b", "x|xy|", 0..2),
            expressions in vec(expression(), 0..3),
        ) {
            let selector = LabelSelector { match_labels: Some(match_labels), match_expressions: Some(expressions) };
            let matches = Selector::try_from(&selector).unwrap().matches(&Labels::from(&labels));
            let kube_matches = kube::core::Selector::try_from(selector).unwrap().matches(&labels);
            prop_assert_eq!(matches, kube_matches);
        }
    }
}
