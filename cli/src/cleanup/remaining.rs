//! What a cleanup leaves for a person to do. Advice and failed writes go in, and one text for each node comes out.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Remaining {
    /// The advice for each node. It is kept across sweeps, because a sweep may remove the record that gave rise to it.
    advice: BTreeMap<String, BTreeSet<String>>,
    /// The write that failed for each node in the last sweep.
    failures: BTreeMap<String, String>,
}

impl Remaining {
    pub fn add_advice(&mut self, node: &str, advice: String) {
        self.advice.entry(node.to_owned()).or_default().insert(advice);
    }

    pub fn add_failure(&mut self, node: &str, failure: String) {
        self.failures.insert(node.to_owned(), failure);
    }

    /// Forgets the failed writes, before a sweep that tries them again.
    pub fn clear_failures(&mut self) {
        self.failures.clear();
    }

    pub fn contains(&self, node: &str) -> bool {
        self.advice.contains_key(node) || self.failures.contains_key(node)
    }

    pub fn into_advice_by_node(mut self) -> BTreeMap<String, String> {
        for (node, failure) in self.failures {
            self.advice.entry(node).or_default().insert(failure);
        }
        let mut joined = BTreeMap::new();
        for (node, advice) in self.advice {
            let advice: Vec<String> = advice.into_iter().collect();
            joined.insert(node, advice.join("; "));
        }
        joined
    }
}
