//! Rollbacks that a person asks for. The value of [`ROLLBACK_ANNOTATION`] goes in, and its requests come out, or the
//! reverse.
//!
//! [`ROLLBACK_ANNOTATION`]: crate::names::ROLLBACK_ANNOTATION

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{names, text::one_line, time::Time, version::Version};

/// The most nodes and policies that one annotation may name, and that the ledger records for one version.
pub const MOST_NAMES: usize = 500;

/// The requests that the controller has yet to record, by the version that the nodes are to leave.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
#[non_exhaustive]
pub struct RollbackRequests {
    /// Which nodes are to leave each version.
    pub by_version: BTreeMap<Version, RollbackScope>,
}

/// The nodes that are to leave one version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RollbackScope {
    /// The names of single nodes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<String>,
    /// The names of policies, each of which stands for all its nodes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub policies: BTreeSet<String>,
}

/// The rollbacks from one version that the ledger has recorded, each with the time at which it did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RecordedRollbacks {
    /// The rollbacks of single nodes, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<String, Time>,
    /// The rollbacks of whole policies, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub policies: BTreeMap<String, Time>,
    /// Who asked for the rollbacks that were recorded at each time, where that is known.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub authors: BTreeMap<Time, String>,
}

impl RollbackRequests {
    /// Reads the value of the annotation, such as `{"1.21.0": {"policies": ["web"]}}`, or says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let requests: Self = serde_json::from_str(text).map_err(|error| one_line(&error.to_string()))?;
        let mut count = 0;
        for scope in requests.by_version.values() {
            for name in scope.nodes.iter().chain(&scope.policies) {
                names::check(name).map_err(|bad| bad.to_string())?;
                count += 1;
            }
        }
        if count > MOST_NAMES {
            return Err(format!("it has {count} names, and the limit is {MOST_NAMES}; name their policy instead"));
        }
        Ok(requests)
    }

    /// The value of the annotation.
    pub fn to_annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

impl RecordedRollbacks {
    /// Whether no rollback is recorded.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.policies.is_empty()
    }

    /// When the latest rollback that includes this node, of this policy, was recorded.
    pub fn recorded_at(&self, node: &str, policy: &str) -> Option<Time> {
        self.nodes.get(node).max(self.policies.get(policy)).copied()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*};

    use super::*;

    #[test]
    fn a_mistake_in_a_request_is_named() {
        let too_many: Vec<String> = (0..=MOST_NAMES).map(|number| format!("n{number}")).collect();
        for (text, cause) in [
            (r#"{"1.21.0": {"policy": "web"}}"#.to_owned(), "unknown field `policy`"),
            (r#"{"1.21.0": {"nodes": ["Node 1"]}}"#.to_owned(), "Node 1"),
            (serde_json::json!({"1.21.0": {"nodes": too_many}}).to_string(), "the limit is 500"),
        ] {
            let error = RollbackRequests::parse(&text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn requests_read_back(minor in 0..99_u64, nodes in btree_set("[a-z]{1,9}", 0..4), policies in btree_set("[a-z]{1,9}", 0..4)) {
            let by_version = BTreeMap::from([(Version::new(1, minor, 0), RollbackScope { nodes, policies })]);
            let requests = RollbackRequests { by_version };
            prop_assert_eq!(RollbackRequests::parse(&requests.to_annotation()), Ok(requests));
        }
    }
}
