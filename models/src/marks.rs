//! What the operator puts on a Node, and the record by which it takes exactly that off again.
//!
//! Read a Node's [`Marks`], change a copy, and write [`Marks::patch`]. A mark and its record then change in one
//! write, which fails if the Node has changed since it was read.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use crate::{drain::DO_NOT_DISRUPT, names, protocol::SavedSettings, stored::UnknownFields, time::Time};

const STEERING_TAINT: &str = "brupop.bottlerocket.aws/update-pending";

/// Something that the operator may put on a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// `spec.unschedulable`.
    Cordon,
    /// The label that takes the node out of load balancers.
    LoadBalancerExclusion,
    /// The annotation that keeps cluster-autoscaler from removing the node.
    ScaleDownDisabled,
    /// The annotation that keeps Karpenter from removing the node.
    DoNotDisrupt,
    /// A `PreferNoSchedule` taint, so that evicted pods prefer nodes that are done.
    Steering,
}

impl Mark {
    /// The marks that take a node out of service.
    pub const OUT_OF_SERVICE: [Self; 2] = [Self::Cordon, Self::LoadBalancerExclusion];
    /// The marks that keep autoscalers away.
    pub const PROTECTION: [Self; 2] = [Self::ScaleDownDisabled, Self::DoNotDisrupt];

    /// The path of the mark's field, and our value for it. A taint has no field of its own.
    fn field(self) -> Option<(&'static [&'static str], Value)> {
        Some(match self {
            Self::Cordon => (&["spec", "unschedulable"], json!(true)),
            Self::LoadBalancerExclusion => {
                (&["metadata", "labels", "node.kubernetes.io/exclude-from-external-load-balancers"], json!("True"))
            }
            Self::ScaleDownDisabled => {
                (&["metadata", "annotations", "cluster-autoscaler.kubernetes.io/scale-down-disabled"], json!("true"))
            }
            Self::DoNotDisrupt => (&["metadata", "annotations", DO_NOT_DISRUPT], json!("true")),
            Self::Steering => return None,
        })
    }
}

/// The content of the annotation [`names::MARKS_ANNOTATION`].
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The slot that has claimed the node. The apiserver cordons only under a claim, so once the claim is gone no
    /// request that is still under way can cordon.
    pub claim: Option<String>,
    /// The marks that we put there.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub marks: BTreeSet<Mark>,
    /// The marks that Brupop 1.4 put there, which are ours to remove though another field manager wrote them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub inherited: BTreeSet<Mark>,
    /// How far the drain has come.
    pub drain: Option<DrainRecord>,
    /// When the node went back into service under the claim.
    pub returned_at: Option<Time>,
    /// Until when [`Mark::PROTECTION`] outlasts the claim.
    pub protected_until: Option<Time>,
    /// The host settings to put back.
    pub host_settings: Option<SavedSettings>,
}

/// All the state of a drain, so that any replica of the apiserver can carry it on.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DrainRecord {
    /// The attempt that it belongs to.
    pub attempt: String,
    /// When the node was labelled to leave load balancers.
    pub excluded_at: Option<Time>,
    /// When it was cordoned.
    pub cordoned_at: Option<Time>,
    /// When the wait for Jobs ended, and evictions began.
    pub evicting_since: Option<Time>,
    /// Whether nothing was in the way at some time, so that any pod may have been moved.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unblocked: bool,
    /// When the last pod left, if volumes were still attached then.
    pub emptied_at: Option<Time>,
    /// The UIDs of the pods that ignore a cordon and were there before it. Their replacements are left alone.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub evict_once: BTreeSet<String>,
}

/// The annotation was edited into something that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("the Node's annotation {name} cannot be read ({0}); repair or remove it", name = names::MARKS_ANNOTATION)]
pub struct BadRecord(String);

/// The marks on one Node, ours and those of others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// Our record.
    pub record: Record,
    present: BTreeSet<Mark>,
    /// Those that another field manager has written, before us or since.
    foreign: BTreeSet<Mark>,
    /// Every taint but ours. A patch replaces the whole list.
    other_taints: Vec<Taint>,
    /// What a later release has added to the record.
    unknown: UnknownFields,
}

impl Marks {
    /// Reads the marks of `node`.
    pub fn of(node: &Node) -> Result<Self, BadRecord> {
        let mut marks = Self::default();
        if let Some(text) = node.annotations().get(names::MARKS_ANNOTATION) {
            let bad = |error: serde_json::Error| BadRecord(crate::text::one_line(&error.to_string()));
            marks.record = serde_json::from_str(text).map_err(bad)?;
            marks.unknown = UnknownFields::of(&serde_json::from_str(text).map_err(bad)?, &json!(marks.record));
        }

        for mark in Mark::OUT_OF_SERVICE.into_iter().chain(Mark::PROTECTION) {
            let Some((path, _)) = mark.field() else { continue };
            let present = match path {
                [_, "labels", key] => node.labels().contains_key(*key),
                [_, "annotations", key] => node.annotations().contains_key(*key),
                _ => node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
            };
            if present {
                marks.present.insert(mark);
                marks.foreign.extend(written_by_another(node, path).then_some(mark));
            }
        }
        for taint in node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()) {
            if taint.key == STEERING_TAINT {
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

    /// Whether the mark is on the node, and is ours alone.
    pub fn owns(&self, mark: Mark) -> bool {
        let recorded = self.record.marks.contains(&mark) && !self.foreign.contains(&mark);
        self.has(mark) && (recorded || self.record.inherited.contains(&mark) || mark == Mark::Steering)
    }

    /// Whether somebody else has put the mark there.
    pub fn has_foreign(&self, mark: Mark) -> bool {
        self.has(mark) && !self.owns(mark)
    }

    /// Whether the node has a taint with this key.
    pub fn has_taint(&self, key: &str) -> bool {
        self.other_taints.iter().any(|taint| taint.key == key)
    }

    /// Puts a mark on. One that is already there stays whose it was.
    pub fn add(&mut self, mark: Mark) {
        if self.present.insert(mark) {
            self.record.marks.insert(mark);
        }
    }

    /// Takes on a mark that Brupop 1.4 left.
    pub fn inherit(&mut self, mark: Mark) {
        if self.has_foreign(mark) {
            self.record.inherited.insert(mark);
        }
    }

    /// Takes a mark off, if it is ours.
    pub fn remove(&mut self, mark: Mark) {
        if self.owns(mark) {
            self.present.remove(&mark);
            self.foreign.remove(&mark);
        }
        self.record.marks.remove(&mark);
        self.record.inherited.remove(&mark);
    }

    /// The Node as it would be with every mark of ours taken off, and no record.
    pub fn without_ours(&self) -> Self {
        let mut marks = self.clone();
        Mark::OUT_OF_SERVICE.into_iter().chain(Mark::PROTECTION).chain([Mark::Steering]).for_each(|m| marks.remove(m));
        Self { record: Record::default(), unknown: UnknownFields::default(), ..marks }
    }

    /// The merge patch that turns these marks into `next`, on the version of the Node that they were read from.
    pub fn patch(&self, next: &Self, resource_version: &str) -> Value {
        let record = &next.record;
        let keep_agent = record.claim.is_some() || record.host_settings.is_some();
        let annotation = Some(next.unknown.restore(json!(record))).filter(|record| *record != json!({}));
        let mut patch = json!({"metadata": {
            "resourceVersion": resource_version,
            "annotations": {names::MARKS_ANNOTATION: annotation.map(|record| record.to_string())},
            "labels": {names::KEEP_AGENT_LABEL: keep_agent.then_some("true")},
        }});
        for &mark in self.present.symmetric_difference(&next.present) {
            if let Some((path, value)) = mark.field() {
                let field = path.iter().fold(&mut patch, |parent, key| &mut parent[key]);
                *field = if next.has(mark) { value } else { Value::Null };
            } else {
                let ours = Taint { key: STEERING_TAINT.into(), effect: "PreferNoSchedule".into(), ..Taint::default() };
                let taints: Vec<_> = next.other_taints.iter().chain(next.has(mark).then_some(&ours)).collect();
                patch["spec"]["taints"] = json!(taints);
            }
        }
        patch
    }
}

fn written_by_another(node: &Node, path: &[&str]) -> bool {
    let others = node.managed_fields().iter().filter(|entry| entry.manager.as_deref() != Some(names::FIELD_MANAGER));
    let mut fields = others.filter_map(|entry| entry.fields_v1.as_ref());
    fields.any(|fields| path.iter().try_fold(&fields.0, |parent, key| parent.get(format!("f:{key}"))).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cordoned(record: &str, managers: &[&str]) -> Marks {
        let fields = json!({"f:spec": {"f:unschedulable": {}}});
        let managed: Vec<_> = managers.iter().map(|manager| json!({"manager": manager, "fieldsV1": fields})).collect();
        let metadata = json!({"annotations": {names::MARKS_ANNOTATION: record}, "managedFields": managed});
        let node = json!({"metadata": metadata, "spec": {"unschedulable": true}});
        Marks::of(&serde_json::from_value(node).unwrap()).unwrap()
    }

    fn lifts_cordon(marks: &Marks) -> bool {
        let mut next = marks.clone();
        next.remove(Mark::Cordon);
        marks.patch(&next, "7")["spec"].get("unschedulable") == Some(&Value::Null)
    }

    #[test]
    fn only_our_own_cordon_is_lifted() {
        let ours = r#"{"marks":["cordon"]}"#;
        assert!(lifts_cordon(&cordoned(ours, &["brupop"])));
        assert!(lifts_cordon(&cordoned(r#"{"inherited":["cordon"]}"#, &["unknown"])));
        assert!(!lifts_cordon(&cordoned("{}", &["kubectl"])));
        assert!(!lifts_cordon(&cordoned(ours, &["kubectl"])), "lifted and set again by another");
        assert!(!lifts_cordon(&cordoned(ours, &["brupop", "argo"])), "applied by another as well");
    }

    #[test]
    fn adding_a_mark_that_is_there_does_not_make_it_ours() {
        let mut marks = cordoned("{}", &[]);
        marks.add(Mark::Cordon);
        assert!(!lifts_cordon(&marks));
    }

    #[test]
    fn a_mark_and_its_record_are_one_conditional_write() {
        let mut next = Marks::default();
        next.add(Mark::Cordon);
        let patch = Marks::default().patch(&next, "7");
        assert_eq!(patch["spec"], json!({"unschedulable": true}));
        assert_eq!(patch["metadata"]["annotations"][names::MARKS_ANNOTATION], r#"{"marks":["cordon"]}"#);
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
    }

    #[test]
    fn a_field_of_a_later_release_is_kept() {
        let marks = cordoned(r#"{"marks":["cordon"],"later":7}"#, &[]);
        let mut next = marks.clone();
        next.remove(Mark::Cordon);
        assert_eq!(marks.patch(&next, "7")["metadata"]["annotations"][names::MARKS_ANNOTATION], r#"{"later":7}"#);
    }

    #[test]
    fn steering_keeps_the_taints_of_others() {
        let gpu = json!({"key": "gpu", "effect": "NoSchedule"});
        let marks = Marks::of(&serde_json::from_value(json!({"spec": {"taints": [gpu]}})).unwrap()).unwrap();
        let mut next = marks.clone();
        next.add(Mark::Steering);
        assert_eq!(marks.patch(&next, "7")["spec"]["taints"][1]["effect"], "PreferNoSchedule");
        assert_eq!(next.patch(&marks, "8")["spec"]["taints"], json!([gpu]));
    }
}
