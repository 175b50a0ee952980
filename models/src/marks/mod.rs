//! What the operator puts on a Node, and the record that lets it remove exactly that again.
//!
//! A Node goes in, and a merge patch comes out: read the Node's [`Marks`], change a copy, and write [`Marks::patch`]. A
//! mark and its record then change in one write, which fails if the Node has changed since it was read.

mod mark;
mod record;
mod remediation;

pub use mark::Mark;
pub use record::{BadRecord, DrainRecord, Record};

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{linux, names, stored::UnknownFields, text::one_line};
use mark::{UPDATE_PENDING_TAINT, update_pending_taint};
use remediation::RemediationExclusion;

const ALL_MARKS: [Mark; 5] =
    [Mark::Cordon, Mark::LoadBalancerExclusion, Mark::ScaleDownDisabled, Mark::DoNotDisrupt, Mark::Steering];

/// The marks on one Node, whether the operator or somebody else put them there.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// The operator's record, from the Node's annotation.
    pub record: Record,
    /// Every mark that is on the node.
    present: BTreeSet<Mark>,
    /// The marks that another field manager has written, before the operator did or since.
    foreign: BTreeSet<Mark>,
    /// Every taint but the operator's. A patch must repeat them, because it replaces the whole list.
    other_taints: Vec<Taint>,
    /// The fields that a later release of the operator has added to the record.
    unknown: UnknownFields,
    remediation: RemediationExclusion,
    is_linux_node: bool,
}

impl Marks {
    /// Reads the marks of `node`.
    pub fn of(node: &Node) -> Result<Self, BadRecord> {
        let is_linux_node = linux::is_linux_node(node.labels());
        let mut marks = Self { remediation: RemediationExclusion::of(node), is_linux_node, ..Self::default() };
        if let Some(text) = node.annotations().get(names::MARKS_ANNOTATION) {
            let unreadable = |error: serde_json::Error| BadRecord(one_line(&error.to_string()));
            marks.record = serde_json::from_str(text).map_err(unreadable)?;
            let stored: Value = serde_json::from_str(text).map_err(unreadable)?;
            marks.unknown = UnknownFields::of(&stored, &json!(marks.record));
        }

        for mark in ALL_MARKS {
            let Some(field) = mark.field() else { continue };
            if !field.is_set(node) {
                continue;
            }
            marks.present.insert(mark);
            if field.has_other_manager(node) {
                marks.foreign.insert(mark);
            }
        }

        let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
        for taint in taints {
            if taint.key == UPDATE_PENDING_TAINT {
                marks.present.insert(Mark::Steering);
            } else {
                marks.other_taints.push(taint.clone());
            }
        }
        Ok(marks)
    }

    /// Whether the mark is on the node, whoever put it there.
    pub fn has(&self, mark: Mark) -> bool {
        self.present.contains(&mark)
    }

    /// Whether the mark is on the node and belongs to the operator alone, so that the operator may remove it.
    pub fn owns(&self, mark: Mark) -> bool {
        if !self.has(mark) {
            return false;
        }
        // The taint needs no record, because its key is in the operator's own domain.
        if mark == Mark::Steering || self.record.inherited.contains(&mark) {
            return true;
        }
        self.record.marks.contains(&mark) && !self.foreign.contains(&mark)
    }

    /// Whether the mark is on the node, and somebody besides the operator has put it there.
    pub fn has_foreign(&self, mark: Mark) -> bool {
        self.has(mark) && !self.owns(mark)
    }

    /// Whether the node has a taint with this key. The operator's own taint does not count.
    pub fn has_taint(&self, key: &str) -> bool {
        self.other_taints.iter().any(|taint| taint.key == key)
    }

    /// Puts a mark on the node. A mark that is already there keeps its owner.
    pub fn add(&mut self, mark: Mark) {
        let was_absent = self.present.insert(mark);
        if was_absent {
            self.record.marks.insert(mark);
        }
    }

    /// Takes ownership of a mark that Brupop 1.4 left on the node.
    pub fn inherit(&mut self, mark: Mark) {
        if self.has_foreign(mark) {
            self.record.inherited.insert(mark);
        }
    }

    /// Removes a mark from the record, and also from the node if the operator owns it.
    pub fn remove(&mut self, mark: Mark) {
        if self.owns(mark) {
            self.present.remove(&mark);
            self.foreign.remove(&mark);
        }
        self.record.marks.remove(&mark);
        self.record.inherited.remove(&mark);
    }

    /// Puts medik8s' label `exclude-from-remediation` on the node, unless it is there.
    pub fn exclude_from_remediation(&mut self) {
        self.remediation.add();
    }

    /// Removes that label, if the operator put it there.
    pub fn allow_remediation(&mut self) {
        self.remediation.remove();
    }

    /// Whether the operator has put that label on the node.
    pub fn has_excluded_from_remediation(&self) -> bool {
        self.remediation.is_recorded()
    }

    /// A copy with no record, and with none of the marks that the operator owns.
    pub fn without_ours(&self) -> Self {
        let mut marks = self.clone();
        for mark in ALL_MARKS {
            marks.remove(mark);
        }
        marks.allow_remediation();
        marks.record = Record::default();
        marks.unknown = UnknownFields::default();
        marks
    }

    /// The merge patch that turns these marks into `next`. The patch fails unless the Node still has
    /// `resource_version`, which must be the version that these marks were read from.
    pub fn patch(&self, next: &Self, resource_version: &str) -> Value {
        let mut patch = json!({"metadata": {
            "resourceVersion": resource_version,
            "annotations": {names::MARKS_ANNOTATION: next.record_annotation()},
            "labels": {names::KEEP_AGENT_LABEL: next.keep_agent_label()},
        }});
        for &mark in self.present.symmetric_difference(&next.present) {
            match mark.field() {
                Some(field) if next.has(mark) => field.set_in_patch(&mut patch, field.value()),
                Some(field) => field.set_in_patch(&mut patch, Value::Null),
                None => patch["spec"]["taints"] = json!(next.taints()),
            }
        }
        self.remediation.add_to_patch(next.remediation, &mut patch);
        patch
    }

    /// The value of [`names::MARKS_ANNOTATION`], or `None` if there is nothing to record.
    fn record_annotation(&self) -> Option<String> {
        let record = self.unknown.restore(json!(self.record));
        if record == json!({}) {
            return None;
        }
        Some(record.to_string())
    }

    /// The value of [`names::KEEP_AGENT_LABEL`], or `None` if the agent can have nothing to revert on the host.
    fn keep_agent_label(&self) -> Option<&'static str> {
        let needs_agent = self.record.claim.is_some() || self.record.host_settings.is_some();
        needs_agent.then_some(if self.is_linux_node { linux::DRIVER } else { "true" })
    }

    /// The whole of the Node's `spec.taints`.
    fn taints(&self) -> Vec<Taint> {
        let mut taints = self.other_taints.clone();
        if self.has(Mark::Steering) {
            taints.push(update_pending_taint());
        }
        taints
    }
}

#[cfg(test)]
mod tests;
