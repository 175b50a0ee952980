//! The candidates for shrinking a failed script: a script goes in, and every script that lacks one thing of it comes
//! out.

use models::time::Span;
use serde_json::Value;

use super::Script;

impl Script {
    /// Every script that lacks one thing of this one, in the order in which shrinking tries them.
    pub(crate) fn simplifications(&self) -> Vec<Self> {
        let mut scripts = Vec::new();
        for index in (0..self.steps.len()).rev() {
            scripts.push(Self { steps: without_item(&self.steps, index), ..self.clone() });
        }
        if self.nodes.len() > 1 {
            for index in (0..self.nodes.len()).rev() {
                scripts.push(Self { nodes: without_item(&self.nodes, index), ..self.clone() });
            }
        }

        // DNS is the first workload, and stays for as long as another workload needs it.
        let needs_dns = self.workloads.iter().any(|workload| workload.needs_dns);
        let first_removable = if needs_dns { 1 } else { 0 };
        for index in first_removable..self.workloads.len() {
            scripts.push(Self { workloads: without_item(&self.workloads, index), ..self.clone() });
        }

        for (index, policy) in self.policies.iter().enumerate() {
            scripts.push(Self { policies: without_item(&self.policies, index), ..self.clone() });
            for spec in smaller_objects(&policy.spec) {
                let mut script = self.clone();
                script.policies[index].spec = spec;
                scripts.push(script);
            }
        }
        // A policy that surges would wait for good without the chart's value.
        for values in smaller_objects(&self.values).into_iter().filter(|values| values["surge"] == self.values["surge"])
        {
            scripts.push(Self { values, ..self.clone() });
        }
        if self.flaky {
            scripts.push(Self { flaky: false, ..self.clone() });
        }
        for (index, step) in self.steps.iter().enumerate() {
            if step.delay > Span::ZERO {
                let mut script = self.clone();
                script.steps[index].delay = Span::ZERO;
                scripts.push(script);
            }
        }
        scripts
    }
}

fn without_item<T: Clone>(items: &[T], index: usize) -> Vec<T> {
    let mut items = items.to_vec();
    items.remove(index);
    items
}

/// Every copy of a JSON object that lacks one of its sections, or one field of a section.
fn smaller_objects(object: &Value) -> Vec<Value> {
    let Some(sections) = object.as_object() else { return Vec::new() };
    let mut copies = Vec::new();
    for (key, section) in sections {
        copies.push(without_key(object, key));
        // An `expedite` is invalid without all of its fields, and the oracles expect `afterCancel` beside its other hook.
        if key == "expedite" || !section["afterCancel"].is_null() {
            continue;
        }
        let Some(fields) = section.as_object() else { continue };
        for field in fields.keys() {
            let mut copy = object.clone();
            copy[key] = without_key(section, field);
            copies.push(copy);
        }
    }
    copies
}

fn without_key(object: &Value, key: &str) -> Value {
    let mut copy = object.clone();
    if let Some(fields) = copy.as_object_mut() {
        fields.remove(key);
    }
    copy
}
