//! The Node conditions of KEP-5683, which tell other tools that a node is out of service on purpose. A Node goes in, and
//! its [`MaintenanceConditions`] come out, which give the patch that changes them.
//!
//! These conditions have no owner, so the operator knows its own by their reason. One that somebody else has set to true
//! is never changed.

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::{
    operation::OperationType,
    time::{self, Time},
};

const TYPES: [&str; 4] = ["MaintenancePlanned", "MaintenanceInProgress", "DrainInProgress", "Drained"];

/// The reason and the message of the operator's conditions, for an update, a reboot and maintenance.
const REASONS: [(&str, &str); 3] = [
    ("BrupopUpdate", "The Bottlerocket update operator updates the node."),
    ("BrupopReboot", "A NodeOperation asks for a reboot of the node."),
    ("BrupopMaintenance", "A NodeOperation asks to keep the node out of service."),
];

/// How far the work on a node has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The node is in service, and work is planned.
    Planned,
    /// The node is cordoned, and its drain has not finished.
    Draining,
    /// The node is cordoned and empty.
    Drained,
    /// The work is not over, but the node takes pods or still has some.
    InProgress,
}

/// The four conditions of one Node, in the order of `TYPES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MaintenanceConditions([Holder; 4]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Holder {
    /// The condition is absent, or somebody else has ended it.
    #[default]
    Nobody,
    /// The operator has set the condition, with the reason at this index of `REASONS`.
    Operator(u8),
    SomebodyElse,
}

impl MaintenanceConditions {
    /// Reads the conditions of `node`.
    pub fn of(node: &Node) -> Self {
        let mut read = Self::default();
        for condition in node.status.iter().flat_map(|status| status.conditions.iter().flatten()) {
            let Some(index) = TYPES.iter().position(|type_| *type_ == condition.type_) else { continue };
            let own_reason = REASONS.iter().position(|(reason, _)| condition.reason.as_deref() == Some(reason));
            read.0[index] = match own_reason {
                Some(reason) => Holder::Operator(reason as u8),
                None if condition.status == "True" => Holder::SomebodyElse,
                None => Holder::Nobody,
            };
        }
        read
    }

    /// The conditions at a stage of an operation, or of an update if there is no operation.
    pub fn at(self, stage: Stage, operation: Option<OperationType>) -> Self {
        let reason = match operation {
            None => 0,
            Some(OperationType::Reboot) => 1,
            Some(OperationType::Maintenance) => 2,
        };
        let are_true = [true, stage != Stage::Planned, stage == Stage::Draining, stage == Stage::Drained];
        let mut next = self.without_ours();
        for (holder, is_true) in next.0.iter_mut().zip(are_true) {
            if is_true && *holder == Holder::Nobody {
                *holder = Holder::Operator(reason);
            }
        }
        next
    }

    /// The conditions without those of the operator.
    pub fn without_ours(self) -> Self {
        Self(self.0.map(|holder| if holder == Holder::SomebodyElse { holder } else { Holder::Nobody }))
    }

    /// Whether any of the conditions is the operator's.
    pub fn has_ours(self) -> bool {
        self != self.without_ours()
    }

    /// The strategic merge patch of the Node's status that turns these conditions into `next`. It fails unless the Node
    /// still has `resource_version`.
    pub fn patch(self, next: Self, resource_version: &str, now: Time) -> Value {
        let mut conditions = Vec::new();
        for (index, type_) in TYPES.into_iter().enumerate() {
            if self.0[index] == next.0[index] {
                continue;
            }
            let Holder::Operator(reason) = next.0[index] else {
                conditions.push(json!({"type": type_, "$patch": "delete"}));
                continue;
            };
            let (reason, message) = REASONS[usize::from(reason)];
            let now = time::to_kubernetes(now);
            conditions.push(json!({
                "type": type_,
                "status": "True",
                "reason": reason,
                "message": message,
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }));
        }
        json!({"metadata": {"resourceVersion": resource_version}, "status": {"conditions": conditions}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(conditions: Value) -> MaintenanceConditions {
        MaintenanceConditions::of(&serde_json::from_value(json!({"status": {"conditions": conditions}})).unwrap())
    }

    /// Each condition of the patch, as `type=reason` or `type=delete`.
    fn changes(from: MaintenanceConditions, to: MaintenanceConditions) -> String {
        let patch = from.patch(to, "1", Time::UNIX_EPOCH);
        let mut changes = Vec::new();
        for condition in patch["status"]["conditions"].as_array().unwrap() {
            let change = condition["reason"].as_str().or(condition["$patch"].as_str()).unwrap();
            changes.push(format!("{}={change}", condition["type"].as_str().unwrap()));
        }
        changes.join(" ")
    }

    #[test]
    fn a_patch_names_only_the_conditions_that_change() {
        let draining = MaintenanceConditions::default().at(Stage::Draining, None);
        let drained = draining.at(Stage::Drained, None);
        assert_eq!(changes(draining, drained), "DrainInProgress=delete Drained=BrupopUpdate");
        assert_eq!(
            changes(drained, drained.without_ours()),
            "MaintenancePlanned=delete MaintenanceInProgress=delete Drained=delete"
        );
    }

    #[test]
    fn a_condition_that_somebody_else_has_set_to_true_is_never_changed() {
        let stored = read(json!([
            {"type": "MaintenancePlanned", "status": "True", "reason": "MaintenanceWindow"},
            {"type": "MaintenanceInProgress", "status": "False", "reason": "Done"},
        ]));
        assert!(!stored.has_ours());
        let rebooting = stored.at(Stage::InProgress, Some(OperationType::Reboot));
        assert_eq!(changes(stored, rebooting), "MaintenanceInProgress=BrupopReboot");
        assert_eq!(changes(rebooting, rebooting.without_ours()), "MaintenanceInProgress=delete");
    }
}
