//! Gives and frees slots. A node goes in, and the draft's slots change, with the rollout's record of the node.

use models::{
    ledger::{Blame, Slot},
    ledger_extensions::SlotExtension,
    operation::OperationType,
    shadow::{Cause, Failure},
    time::Span,
    version::{self, Version},
};

use super::{authors, cancel_hooks, transition::Outcome};
use crate::{
    analysis::{add_node_failure, reboots},
    cluster::Shadow,
    eligibility::Target,
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot, Work},
};

/// A release has failed once this many nodes in a row are deleted while they are down after their reboot.
const VANISHED_IN_A_ROW: u32 = 3;

/// Gives an idle node a slot for its work.
pub(crate) fn give_slot(
    snapshot: &Snapshot,
    draft: &mut LedgerDraft,
    node: &NodeView,
    shadow: &Shadow,
    target: Target,
) {
    let id = match node.operation {
        Some(operation) if !target.work.is_update() => operation.next_attempt(),
        _ => shadow.next_attempt(),
    };
    let slot = new_slot(snapshot, node, shadow, id, target.work.stored_version().clone());
    let mut extension = new_extension(snapshot, node);
    extension.serves_reboot = target.work.is_update() && node.is_due_a_reboot();
    extension.authors = authors::of(draft, node, target);
    draft.add_slot(node.name, slot, extension);
    draft.reserve(cancel_hooks::record_bytes(node));
}

/// Gives a slot to every node that is in the middle of an attempt and has none. The limit does not apply, because such a
/// node may be out of service already.
pub(super) fn adopt(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    for node in snapshot.nodes.iter().filter(|node| node.is_mid_attempt()) {
        let Some(shadow) = node.shadow else { continue };
        // The marks of a node whose slot is only now being freed may still be in the cache.
        let has_just_ended = node.has_slot() && node.admission().is_none();
        if draft.ledger.slots.contains_key(node.name) || has_just_ended {
            continue;
        }

        draft.add_slot(node.name, adopted_slot(snapshot, node, shadow), new_extension(snapshot, node));
    }
}

fn adopted_slot(snapshot: &Snapshot, node: &NodeView, shadow: &Shadow) -> Slot {
    let claim = node.marks().and_then(|marks| marks.record.claim.as_ref()).filter(|_| shadow.is_idle());
    let known_id = node.admission().map(|admission| &admission.id).or(claim);
    let id = known_id.cloned().unwrap_or_else(|| shadow.next_attempt());
    if OperationType::of_attempt(&id).is_some() {
        return new_slot(snapshot, node, shadow, id, version::UNKNOWN);
    }

    let ordered = shadow.spec.version.as_deref().and_then(|text| version::parse(text).ok());
    let version = ordered.or_else(|| node.running.clone()).unwrap_or(version::UNKNOWN);
    let mut slot = new_slot(snapshot, node, shadow, id, version);
    if shadow.is_idle() {
        // Only the Node's marks show the update. The slot matches no shadow, so its admission counts as lost.
        slot.shadow = Default::default();
    }
    slot
}

/// Frees the slot of the node `name`, and records the outcome with the slot's release.
pub(super) fn free(snapshot: &Snapshot, draft: &mut LedgerDraft, name: &str, slot: &Slot, outcome: Outcome) {
    draft.ledger.slots.remove(name);
    match outcome {
        Outcome::Done => {
            record_good_reboot(snapshot, draft, name, slot);
            record_success(snapshot, draft, name, slot);
        }
        Outcome::NotDone => {}
        Outcome::Vanished => {
            reboots::stop(snapshot, draft, name, slot, "its Node was deleted while it was down");
            if Work::of_attempt(&slot.id, &slot.version).is_update() {
                record_vanished(snapshot, draft, name, slot);
            }
        }
    }
}

/// Notes that the reboots which had been requested by the time of this one need no further canary.
fn record_good_reboot(snapshot: &Snapshot, draft: &mut LedgerDraft, name: &str, slot: &Slot) {
    let Some(commit) = snapshot.node(name).and_then(NodeView::commit) else { return };
    // A node that recovers only after it has stopped the reboots is no proof that the others will come back.
    if draft.is_for_requested_reboot(slot) && draft.extensions.reboot_stop(&slot.policy).is_none() {
        let reboots = draft.extensions.reboots.entry(slot.policy.clone()).or_default();
        reboots.proven_until = reboots.proven_until.max(Some(commit.at));
    }
}

fn record_success(snapshot: &Snapshot, draft: &mut LedgerDraft, name: &str, slot: &Slot) {
    let Some(release) = draft.ledger.releases.get_mut(&slot.version) else { return };
    release.vanished = 0;
    if let Some(baseline) = &mut release.watch {
        baseline.last_activity = snapshot.now;
    }
    if let Some(rollout) = release.rollouts.get_mut(&slot.policy)
        && !rollout.canary_passed
    {
        rollout.canaries.insert(name.into(), snapshot.now);
    }
}

fn record_vanished(snapshot: &Snapshot, draft: &mut LedgerDraft, name: &str, slot: &Slot) {
    draft.release_extension_mut(&slot.version).vanished.insert(name.into());
    let release = draft.release_mut(&slot.version);
    release.vanished += 1;
    if release.vanished >= VANISHED_IN_A_ROW {
        let message = format!("{VANISHED_IN_A_ROW} nodes in a row were deleted during their update");
        let failure = Failure::new(Cause::Vanished, message);
        let blame = Blame { failure, policy: slot.policy.clone(), revision: None };
        add_node_failure(snapshot, draft, &slot.version, name, blame);
    }
}

fn new_slot(snapshot: &Snapshot, node: &NodeView, shadow: &Shadow, id: String, version: Version) -> Slot {
    // An operation's slot names a generation that the shadow never reaches. Release 2.0 of the operator counts such a slot,
    // waits for that generation, and so leaves the node alone.
    let generation = if OperationType::of_attempt(&id).is_some() { i64::MAX } else { shadow.generation };
    let uses_cluster_api = snapshot.cluster.machines.is_some();
    Slot {
        id,
        node_uid: node.object.uid.clone(),
        shadow: (shadow.uid.clone(), generation),
        policy: node.policy_name().into(),
        version,
        machine: node.object.machine.clone().filter(|_| uses_cluster_api),
        blamed: None,
    }
}

/// Records the extended resources and CSI drivers that the node must offer again after its reboot.
fn new_extension(snapshot: &Snapshot, node: &NodeView) -> SlotExtension {
    let mut extension = SlotExtension::default();
    extension.resources = node.object.resources.iter().cloned().collect();
    extension.drivers = snapshot.cluster.csi_drivers.get(node.name).cloned().unwrap_or_default();
    extension.load_balancer_rejoin = Some(node.availability().load_balancer_rejoin).filter(|wait| *wait > Span::ZERO);
    extension.generated_policy = node.policy.is_some_and(|policy| policy.generated);
    extension
}
