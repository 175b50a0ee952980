//! What a node's NodeOperation asks for, and how far that has come. A [`NodeView`] goes in, and facts come out.

use models::{
    operation::OperationType,
    shadow::{Admission, Past},
    time::Time,
};

use super::{NodeConditions, NodeView, TriggerState, Work};

impl<'a> NodeView<'a> {
    /// The work that the node's operation asks for, unless it is deleted or has nothing left to do.
    pub fn requested_work(&self) -> Option<Work<'a>> {
        let operation = self.operation.filter(|operation| !operation.deleting)?;
        operation.spec.is_due(&self.object.boot_id).then(|| Work::of_operation(operation.spec.type_))
    }

    pub fn is_due_a_reboot(&self) -> bool {
        self.requested_work() == Some(Work::Reboot)
    }

    /// When the controller first saw the node's present request, if it has stored that.
    pub fn requested_at(&self) -> Option<Time> {
        self.operation?.requested_at()
    }

    /// The admission in the node's operation, unless the node's slot is an update's.
    pub fn operation_admission(&self) -> Option<&'a Admission> {
        let admission = self.operation?.status.admission_of(&self.object.uid)?;
        // The cache can show both admissions at once, if it is behind on one of the two objects.
        let is_operations_turn = match self.slot {
            Some(_) => self.has_operation_slot(),
            None => self.shadow.is_none_or(|shadow| shadow.spec.admission.is_none()),
        };
        is_operations_turn.then_some(admission)
    }

    /// Whether the node's stored slot is for a reboot or for maintenance.
    pub fn has_operation_slot(&self) -> bool {
        self.slot.is_some_and(|slot| OperationType::of_attempt(&slot.id).is_some())
    }

    /// Whether the node has been drained for maintenance, and has not begun to return.
    pub fn is_in_maintenance(&self) -> bool {
        let Some(admission) = self.operation_admission() else { return false };
        let is_maintenance = OperationType::of_attempt(&admission.id) == Some(OperationType::Maintenance);
        is_maintenance && self.commit().is_some() && admission.rebooted_at.is_none() && admission.failure.is_none()
    }

    /// Which firings of the policy's triggers count for the node's requested reboot.
    pub fn reboot_trigger(&self) -> TriggerState {
        let stored = self.operation.filter(|operation| operation.requested_at().is_some());
        stored.map(|operation| NodeConditions::read(&operation.status.conditions).trigger).unwrap_or_default()
    }

    /// The attempts in the node's history that were made for its present request, the latest first.
    pub fn attempts_for_request(&self) -> impl Iterator<Item = &'a Past> + use<'a> {
        let operation = self.operation;
        let is_for_request = move |past: &&Past| {
            operation.is_some_and(|operation| {
                operation.owns(&past.attempt) && operation.requested_at().is_some_and(|since| since <= past.started)
            })
        };
        self.history().iter().rev().filter(is_for_request)
    }

    /// By when the node had returned from its last operation, or should have.
    pub fn returned_from_operation(&self) -> Option<Time> {
        if let Some(back_at) = self.operation_admission().and_then(|admission| admission.rebooted_at) {
            let returned_at = self.marks().and_then(|marks| marks.record.returned_at);
            return Some(returned_at.unwrap_or(back_at + self.health_timeout()));
        }
        let has_come_back = |past: &&Past| past.operation().is_some() && past.durations.health.is_some();
        Some(self.history().iter().rfind(has_come_back)?.ended)
    }
}
