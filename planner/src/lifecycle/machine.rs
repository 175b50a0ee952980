//! Keeps Cluster API's MachineHealthChecks from replacing a node that reboots. A slot goes in, and the write to its Machine
//! comes out.

use models::ledger::Slot;

use super::{inputs::Inputs, transition::Effects};

/// Turns the protection of a slot's Machine on or off. Returns whether the Machine is known to be as wanted.
pub(super) fn set_protection<'a>(inputs: &Inputs, slot: &'a Slot, wanted: bool, effects: &mut Effects<'a>) -> bool {
    let (Some(name), Some(machines)) = (&slot.machine, &inputs.snapshot.cluster.machines) else { return true };
    if !machines.listed || machines.writing.contains(name) {
        return false;
    }
    // A Machine that has been deleted needs no protection, and keeps no annotation.
    let Some(machine) = machines.known.get(name) else { return true };
    let is_as_wanted = if wanted { machine.skips_remediation } else { !machine.marked };
    if !is_as_wanted {
        effects.machine = Some((name, wanted));
    }
    is_as_wanted
}
