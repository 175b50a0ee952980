//! Standing down: nothing starts, what is under way ends or is undone, and the ledger tells what is left.
//!
//! The rest of the planner treats it as a pause that waits for no soak and leaves no mark behind.

use models::{
    ledger::Leftovers,
    marks::{Mark, Record},
    shadow::BottlerocketShadowSpec,
};

use crate::{member::Member, pass::Pass};

/// Enough to say what a wait is for, however large the fleet.
const NAMED: usize = 5;

/// Notes what is left. It is judged by what is stored, never by what this pass is about to write.
pub(crate) fn take_stock(pass: &mut Pass) {
    pass.ledger.leftovers = pass.world.is_decommissioning().then(|| {
        let slots = &pass.world.ledger.ledger.slots;
        let on_nodes = pass.members.iter().filter_map(|member| Some((member.name, leftover(pass, member)?)));
        let vanished = slots.keys().filter(|node| pass.member(node).is_none());
        let all: Vec<_> = on_nodes.chain(vanished.map(|node| (node.as_str(), "its slot is being released"))).collect();
        let examples = all.iter().take(NAMED).map(|(node, what)| format!("{node}: {what}")).collect();
        Leftovers { nodes: all.len(), examples }
    });
}

fn leftover<'a>(pass: &'a Pass, member: &Member) -> Option<&'a str> {
    let verdict = pass.verdicts[member].as_ref().map(|verdict| verdict.message.as_str());
    if pass.has_slot(member) {
        let unexplained =
            if member.shadow.is_some() { "it holds a slot" } else { "it holds a slot, and has no readable shadow" };
        return verdict.or(Some(unexplained));
    }
    let Some(marks) = member.marks() else { return Some("its record of marks cannot be read") };
    if marks.record.host_settings.is_some() {
        Some("its agent has yet to put the host's settings back")
    } else if marks.record != Record::default() || marks.has(Mark::Steering) {
        Some("its marks are being taken off")
    } else {
        let ordered = member.shadow.is_some_and(|shadow| shadow.spec != BottlerocketShadowSpec::default());
        ordered.then_some("its order is being withdrawn")
    }
}
