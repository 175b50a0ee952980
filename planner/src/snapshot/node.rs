//! The view of one node. A Node goes in, and comes out joined with its shadow, its operation, its policy and its pods.

use std::{cell::Cell, sync::LazyLock};

use models::{
    clock::Clock,
    ledger::Slot,
    ledger_extensions::HealthRules,
    marks::Marks,
    names,
    policy::{AvailabilityRules, Rules},
    shadow::{Admission, BottlerocketShadowStatus, Cause, Commit, Failure, Order, Past, Report, State},
    time::{Span, Time},
    version::{self, Version},
};

use super::{NodeConditions, policy_index::PolicyIndex};
use crate::cluster::{ClusterState, Node, Operation, Pod, Policy, Shadow};

/// A Node with everything that belongs to it.
pub(crate) struct NodeView<'a> {
    /// The node's place in the snapshot.
    pub index: usize,
    pub standing: Standing,
    pub name: &'a str,
    pub object: &'a Node,
    /// The shadow is absent too while it cannot be read, or belongs to an earlier Node of this name.
    pub shadow: Option<&'a Shadow>,
    /// The NodeOperation with the node's name, if it can be read.
    pub operation: Option<&'a Operation>,
    /// The policy is absent for a node that is not managed, that no policy selects, or that waits for `default` to
    /// adopt it.
    pub policy: Option<&'a Policy>,
    /// The version that the agent reports, or else the one that the kubelet does. A Linux node has none.
    pub running: Option<Version>,
    pods: &'a [Pod],
    /// Whether this pass has looked at the node's pods.
    pub(super) has_read_pods: Cell<bool>,
    /// The slot that the stored ledger has under the node's name.
    pub slot: Option<&'a Slot>,
    /// What the shadow's stored conditions say.
    pub conditions: NodeConditions,
    /// Since when no policy of a user has selected the node, after one did. It ends when `default` adopts the node.
    pub policy_lost: Option<Time>,
    /// The health rules of the policy that admitted the node, if the node has lost that policy and still holds its slot.
    kept_rules: Option<&'a HealthRules>,
}

/// Why a node is in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// The node is there for its own sake.
    Active,
    /// The node is settled, and counts for this many settled nodes that are like it.
    Represents(usize),
}

/// How many nodes of the fleet these views stand for.
pub(crate) fn count_nodes<'n, 'a: 'n>(nodes: impl IntoIterator<Item = &'n NodeView<'a>>) -> usize {
    let weight = |node: &NodeView| match node.standing {
        Standing::Active => 1,
        Standing::Represents(nodes) => nodes,
    };
    nodes.into_iter().map(weight).sum()
}

/// A Node's name, and the objects that belong to it.
type Objects<'a> = (&'a str, &'a Node, Option<&'a Shadow>, &'a [Pod]);

/// Every Node, in order of name.
pub(super) fn all(cluster: &ClusterState, now: Time) -> Vec<NodeView<'_>> {
    let mut pods = cluster.pods.by_node();
    let objects = cluster.nodes_with_shadows().map(|(name, object, shadow)| {
        ((name.as_str(), object, shadow, pods.get(name).map_or(&[][..], Vec::as_slice)), Standing::Active)
    });
    join(cluster, now, objects)
}

/// Those of the named Nodes that exist. The names must be in order.
pub(super) fn some<'a, 'n>(
    cluster: &'a ClusterState,
    now: Time,
    names: impl Iterator<Item = (&'n str, Standing)>,
) -> Vec<NodeView<'a>> {
    let objects = names.filter_map(|(name, standing)| {
        let (name, object) = cluster.nodes.get_key_value(name)?;
        Some(((name.as_str(), &**object, cluster.shadow(name), cluster.pods.on(name)), standing))
    });
    join(cluster, now, objects)
}

fn join<'a>(
    cluster: &'a ClusterState,
    now: Time,
    objects: impl Iterator<Item = (Objects<'a>, Standing)>,
) -> Vec<NodeView<'a>> {
    let policies = PolicyIndex::new(cluster.policies.values());
    let mut nodes = Vec::with_capacity(objects.size_hint().1.unwrap_or_default());
    for ((name, object, shadow, pods), standing) in objects {
        let shadow = shadow.filter(|shadow| shadow.node_uid.as_ref().is_none_or(|uid| *uid == object.uid));
        let status = shadow.and_then(|shadow| shadow.status.as_ref());
        let reported = status.and_then(|status| version::parse(&status.current_version).ok());
        let mut node = NodeView {
            index: nodes.len(),
            standing,
            name,
            object,
            shadow,
            operation: cluster.operation(name),
            policy: if object.managed { policies.select(&object.labels) } else { None },
            running: reported.filter(|_| !object.is_linux).or_else(|| object.version.clone()),
            pods,
            has_read_pods: Cell::new(false),
            slot: None,
            conditions: status.map(|status| NodeConditions::read(&status.conditions)).unwrap_or_default(),
            policy_lost: None,
            kept_rules: None,
        };
        node.policy_lost = policy_lost_at(&node, cluster, now);
        if node.policy_lost.is_some() {
            node.policy = None;
        }
        nodes.push(node);
    }
    // There are far fewer slots than nodes, so the slots are looked up among the nodes.
    for (name, slot) in &cluster.ledger.ledger.slots {
        if let Ok(index) = nodes.binary_search_by(|node| node.name.cmp(name)) {
            nodes[index].slot = Some(slot);
            nodes[index].kept_rules = rules_to_keep(&nodes[index], slot, cluster);
        }
    }
    nodes
}

/// When the node fell from a user's policy, if it has no other and `defaultPolicy.adoptAfter` has not passed.
fn policy_lost_at(node: &NodeView, cluster: &ClusterState, now: Time) -> Option<Time> {
    let has_users_policy = node.policy.is_some_and(|policy| !policy.generated);
    if !node.object.managed || has_users_policy {
        return None;
    }
    let last_policy = node.status()?.policy.as_deref();
    let had_users_policy =
        node.conditions.has_users_default || last_policy.is_some_and(|name| name != names::DEFAULT_POLICY);
    let lost_at = node.conditions.policy_lost.or(had_users_policy.then_some(now))?;
    let has_waited = cluster.fleet.adopt_after.is_some_and(|wait| lost_at + wait <= now);
    let is_adopted = node.policy.is_some() && has_waited;
    if is_adopted { None } else { Some(lost_at) }
}

/// The health rules that the ledger has kept for an admitted node, if its policy has since been deleted or broken.
fn rules_to_keep<'a>(node: &NodeView, slot: &Slot, cluster: &'a ClusterState) -> Option<&'a HealthRules> {
    node.admission()?;
    let extensions = &cluster.ledger.extensions;
    if extensions.slots.get(&slot.id).is_some_and(|extension| extension.generated_policy) {
        return None;
    }
    let admitting_rules = cluster.policies.get(&slot.policy).and_then(Policy::users_rules);
    let present_rules = node.policy.and_then(Policy::users_rules);
    if admitting_rules.is_some() && present_rules.is_some() {
        return None;
    }
    extensions.policies.get(&slot.policy)
}

/// What the Node and its shadow say.
impl<'a> NodeView<'a> {
    pub fn pods(&self) -> &'a [Pod] {
        self.has_read_pods.set(true);
        self.pods
    }

    pub fn status(&self) -> Option<&'a BottlerocketShadowStatus> {
        self.shadow?.status.as_ref()
    }

    /// The agent's last report.
    pub fn report(&self) -> Option<&'a Report> {
        self.status()?.agent.as_ref()
    }

    pub fn has_slot(&self) -> bool {
        self.slot.is_some()
    }

    /// The node's admission, for whatever kind of work.
    pub fn admission(&self) -> Option<&'a Admission> {
        self.operation_admission().or_else(|| self.update_admission())
    }

    /// The admission in the node's shadow, unless the node's slot is an operation's.
    pub fn update_admission(&self) -> Option<&'a Admission> {
        self.shadow?.spec.admission.as_deref().filter(|_| !self.has_operation_slot())
    }

    /// The state that the node is to reach, for whatever kind of work.
    pub fn state(&self) -> State {
        match self.operation_admission().and(self.operation) {
            Some(operation) => operation.status.state(),
            None => self.shadow.map_or(State::Idle, |shadow| shadow.spec.state),
        }
    }

    /// The commit of the node's admission.
    pub fn commit(&self) -> Option<&'a Commit> {
        let attempt = &self.admission()?.order.attempt;
        let of_operation = self.operation.and_then(|operation| operation.status.commit.as_ref());
        of_operation.filter(|commit| commit.attempt == *attempt).or_else(|| self.status()?.commit(attempt))
    }

    /// The Node's marks, unless their record cannot be read.
    pub fn marks(&self) -> Option<&'a Marks> {
        self.object.marks.as_ref().ok()
    }

    pub fn runs(&self, version: &Version) -> bool {
        self.running.as_ref() == Some(version)
    }

    /// The version that an earlier pass has stored as the one that the node waits for.
    pub fn due(&self) -> Option<&'a Version> {
        Some(&self.status()?.due.as_ref()?.version)
    }

    pub fn is_cordoned_by_another(&self) -> bool {
        self.object.is_cordoned_by_another()
    }

    /// Whether the Node carries the claim or the drain record of an update.
    pub fn has_update_marks(&self) -> bool {
        self.marks().is_some_and(|marks| marks.record.claim.is_some() || marks.record.drain.is_some())
    }

    /// Whether the shadow, the operation or the Node shows an attempt that has not ended. Such a node needs a slot.
    pub fn is_mid_attempt(&self) -> bool {
        let Some(shadow) = self.shadow else { return false };
        match self.admission() {
            Some(admission) => !admission.ended,
            None => !shadow.is_idle() || self.has_update_marks(),
        }
    }

    /// Whether the node has no slot, and nothing is left of its last attempt.
    pub fn is_idle(&self) -> bool {
        !self.is_busy() && self.admission().is_none() && self.shadow.is_none_or(Shadow::is_idle)
    }

    /// Whether the node holds a slot, or gets one in this pass because it is in the middle of an attempt.
    pub fn is_busy(&self) -> bool {
        self.has_slot() || self.is_mid_attempt()
    }

    /// Whether the node holds a slot, and has yet to come back. No pod that starts on it now can stay.
    pub fn is_leaving(&self) -> bool {
        let has_returned = self.marks().is_some_and(|marks| marks.record.returned_at.is_some());
        self.has_slot() && !has_returned && self.admission().is_none_or(|admission| !admission.ended)
    }

    pub fn is_cordoned(&self) -> bool {
        self.object.is_cordoned()
    }

    /// The `availability` section of the node's policy.
    pub fn availability(&self) -> &'a AvailabilityRules {
        static DEFAULT: AvailabilityRules = AvailabilityRules::DEFAULT;
        self.policy.map_or(&DEFAULT, |policy| &policy.extensions.availability)
    }

    /// Whether the node serves pods as usual: its drain has not begun, or it has returned from its update.
    pub fn is_in_service(&self) -> bool {
        let Some(admission) = self.admission() else { return true };
        let is_preparing = self.state() == State::StagedAndPerformedUpdate;
        let has_returned = self.marks().is_some_and(|marks| marks.record.returned_at.is_some());
        admission.ended || (is_preparing && !admission.repair) || has_returned
    }
}

/// The node's past attempts.
impl<'a> NodeView<'a> {
    /// The attempts of every kind of work, the oldest first.
    pub fn history(&self) -> &'a [Past] {
        self.status().map_or(&[], |status| &status.history)
    }

    pub fn last_attempt(&self) -> Option<&'a Past> {
        self.history().last()
    }

    /// Why the last attempt failed, if it did.
    pub fn last_failure(&self) -> Option<&'a Failure> {
        self.last_attempt()?.failure.as_ref()
    }

    /// The attempt that brought the version which the node runs.
    pub fn last_update(&self) -> Option<&'a Past> {
        self.history().iter().rfind(|past| self.runs(&past.to) && past.operation().is_none())
    }

    /// Whether the history tells how the attempt of `order` has ended.
    pub fn is_recorded(&self, order: &Order) -> bool {
        let Some(past) = self.last_attempt().filter(|past| past.attempt == order.attempt) else { return false };
        // A workload's failure is added later to an attempt that has itself succeeded, so it is left out here.
        let recorded = past.failure.as_ref().filter(|failure| failure.cause != Cause::WorkloadsFailed);
        self.admission().is_none_or(|admission| admission.failure.as_ref() == recorded)
    }

    /// When the node was first seen on the version of its present admission, or else on that of its last update.
    pub fn rebooted_at(&self) -> Option<Time> {
        if let Some(rebooted_at) = self.update_admission().and_then(|admission| admission.rebooted_at) {
            return Some(rebooted_at);
        }
        let update = self.last_update()?;
        // The history rounds durations down. The extra millisecond keeps the result before the node's return.
        let health_check = update.durations.health? + Span::millis(1);
        Some(update.ended - health_check.duration())
    }

    /// When the node first returned to service after that reboot. It is forgotten when the rollback window closes.
    pub fn returned_at(&self) -> Option<Time> {
        let marked = self.marks().and_then(|marks| marks.record.returned_at).filter(|_| !self.has_operation_slot());
        // Conditions keep whole seconds, so the times are compared in seconds.
        let is_after_reboot = |at: &Time| self.rebooted_at().is_some_and(|reboot| reboot.timestamp() <= at.timestamp());
        [self.conditions.rollback_window, marked].into_iter().flatten().filter(is_after_reboot).min()
    }
}

/// The rules that apply to the node.
impl<'a> NodeView<'a> {
    /// The name of the node's policy, as the ledger stores it. It is empty for a node with no policy.
    pub fn policy_name(&self) -> &'a str {
        self.policy.map_or("", |policy| &policy.name)
    }

    pub fn is_in(&self, policy: &str) -> bool {
        self.policy.is_some_and(|governing| governing.name == policy)
    }

    /// The rules of the node's policy, or the defaults if it has no valid policy.
    pub fn rules(&self) -> &'a Rules {
        static DEFAULT: LazyLock<Rules> = LazyLock::new(Rules::default);
        self.policy.and_then(Policy::valid_rules).unwrap_or(&DEFAULT)
    }

    /// Shows times in the zone of the node's policy.
    pub fn clock(&self, now: Time) -> Clock {
        Clock::new(self.rules().schedule.zone, now)
    }

    pub fn health_timeout(&self) -> Span {
        match self.kept_rules {
            Some(kept) => kept.health_timeout,
            None => self.rules().health_timeout,
        }
    }

    pub fn soak(&self) -> Span {
        match self.kept_rules {
            Some(kept) => kept.soak,
            None => self.rules().soak,
        }
    }

    pub fn after_reboot_hooks(&self) -> &'a [String] {
        match self.kept_rules {
            Some(kept) => &kept.after_reboot,
            None => &self.rules().after_reboot,
        }
    }

    /// Whether `failure.action` is `Rollback` for the node.
    pub fn rolls_back_on_failure(&self) -> bool {
        self.rules().rollback || self.kept_rules.is_some_and(|kept| kept.rollback)
    }
}
