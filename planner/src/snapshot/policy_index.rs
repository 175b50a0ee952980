//! Finds a node's policy without trying every selector. A node's labels go in, and the policy that wins comes out.

use foldhash::HashMap;
use models::selector::Labels;

use crate::cluster::Policy;

pub(super) struct PolicyIndex<'a> {
    /// The policies whose selector requires some label, by that label.
    by_label: HashMap<(&'a str, &'a str), Vec<&'a Policy>>,
    /// The other policies, in order of precedence.
    others: Vec<&'a Policy>,
}

impl<'a> PolicyIndex<'a> {
    pub fn new(policies: impl Iterator<Item = &'a Policy>) -> Self {
        let mut index = Self { by_label: HashMap::default(), others: Vec::new() };
        for policy in policies {
            match policy.selector.required_label() {
                Some(label) => index.by_label.entry(label).or_default().push(policy),
                None => index.others.push(policy),
            }
        }
        index.others.sort_by_key(|policy| policy.precedence());
        index
    }

    pub fn select(&self, labels: &'a Labels) -> Option<&'a Policy> {
        let first_other = self.others.iter().find(|policy| policy.selector.matches(labels));
        if self.by_label.is_empty() {
            return first_other.copied();
        }
        let with_label = labels.iter().filter_map(|label| self.by_label.get(&label)).flatten();
        let matching = with_label.filter(|policy| policy.selector.matches(labels)).chain(first_other);
        matching.copied().min_by_key(|policy| policy.precedence())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use models::policy::UpdatePolicy;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_index_selects_what_trying_every_policy_would() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let label = |rng: &mut fastrand::Rng| (format!("key{}", rng.u8(..3)), format!("value{}", rng.u8(..2)));
            let mut policies = Vec::new();
            for number in 0..rng.u8(..6) {
                let mut expressions = Vec::new();
                for _ in 0..rng.u8(..3) {
                    let (key, value) = label(&mut rng);
                    let operator = if rng.u8(..4) == 0 { "NotIn" } else { "In" };
                    expressions.push(json!({"key": key, "operator": operator, "values": [value]}));
                }
                let spec = json!({"priority": rng.u8(..2), "nodeSelector": {"matchExpressions": expressions}});
                let policy = UpdatePolicy::new(&format!("policy{number}"), serde_json::from_value(spec).unwrap());
                policies.push(Policy::from(policy));
            }
            let labels = Labels::from(&BTreeMap::from([label(&mut rng), label(&mut rng)]));

            let matching = policies.iter().filter(|policy| policy.selector.matches(&labels));
            let expected = matching.min_by_key(|policy| policy.precedence());
            assert_eq!(PolicyIndex::new(policies.iter()).select(&labels), expected);
        }
    }
}
