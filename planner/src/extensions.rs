//! Keeps the ledger's extensions in step with the ledger.

use models::{
    ledger::Slot,
    ledger_extensions::{ReleaseExtension, SlotExtension},
    shadow::Cause,
};

use crate::{ledger_size::ENTRY_BYTES, member::Member, pass::Pass};

impl Pass<'_> {
    /// Gives a node a slot, and notes what it has to offer again after its reboot.
    pub fn give_slot(&mut self, member: &Member, slot: Slot) {
        let mut extension = SlotExtension::default();
        extension.resources = member.node.resources.iter().cloned().collect();
        extension.drivers = self.world.csi_drivers.get(member.name).cloned().unwrap_or_default();
        extension.generated_policy = member.policy.is_some_and(|policy| policy.generated);
        let offers = extension.resources.keys().chain(&extension.drivers).map(|name| name.len() + 32).sum::<usize>();
        let machine = slot.machine.as_ref().map_or(0, |(namespace, name)| namespace.len() + name.len());
        self.ledger_bytes += ENTRY_BYTES + member.name.len() + slot.policy.len() + machine + offers;
        // A slot that is given back to a node in the middle of its update keeps what was noted at first.
        self.extensions.slots.entry(slot.id.clone()).or_insert(extension);
        self.slotted[member] = true;
        self.ledger.slots.insert(member.name.into(), slot);
    }
}

/// Notes the health rules of the policies that have slots, and drops every entry that has no owner or says nothing.
pub(crate) fn tidy(pass: &mut Pass) {
    let (ledger, extensions) = (&pass.ledger, &mut pass.extensions);
    let (mut slots, mut policies) = (std::mem::take(&mut extensions.slots), std::mem::take(&mut extensions.policies));
    for slot in ledger.slots.values() {
        extensions.slots.extend(slots.remove_entry(&slot.id).filter(|(_, own)| *own != SlotExtension::default()));
        if !extensions.policies.contains_key(&slot.policy) {
            let live = pass.world.policies.get(&slot.policy).and_then(|policy| policy.users_rules());
            let rules = live.map(Into::into).or_else(|| policies.remove(&slot.policy));
            extensions.policies.extend(rules.map(|rules| (slot.policy.clone(), rules)));
        }
    }
    extensions.releases.retain(|version, extension| {
        let Some(release) = ledger.releases.get(version) else { return false };
        extension.failures.retain(|node, own| release.failures.contains_key(node) && *own != Default::default());
        if release.watch.is_none() {
            extension.outages.clear();
        }
        if release.vanished == 0 {
            let has_failure =
                |node: &String| release.failures.get(node).is_some_and(|own| own.failure.cause == Cause::Vanished);
            extension.vanished.retain(has_failure);
        }
        *extension != ReleaseExtension::default()
    });
}
