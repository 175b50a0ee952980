//! Nodes that hold no slot: their shadows are made and removed, and marks that outlast an update are taken off.

use models::{marks::Mark, names, shadow::BottlerocketShadowSpec};

use crate::{Write, cluster::Shadow, member::Member, pass::Pass};

pub(crate) fn tidy(pass: &mut Pass) {
    for member in pass.members {
        // The queue has seen to these.
        if member.node.managed && member.shadow.is_some_and(Shadow::is_at_rest) {
            continue;
        }
        let has_slot = pass.has_slot(member);
        let record = member.marks().map(|marks| &marks.record);
        // The agent needs its shadow for as long as there may be anything to undo.
        let marked = record.is_some_and(|r| r.claim.is_some() || r.drain.is_some() || r.host_settings.is_some());
        let needed = member.node.managed || has_slot || marked;
        match member.shadow {
            None if needed && !pass.world.shadows.contains_key(&names::shadow_name(member.name)) => {
                pass.write(Write::CreateShadow(member.name.into()));
            }
            Some(_) if has_slot => {}
            Some(shadow) if !needed && shadow.is_at_rest() => pass.write(Write::DeleteShadow(member.name.into())),
            Some(_) => pass.set_spec(member, spec(pass, member)),
            None => {}
        }
        if !has_slot && (!member.node.managed || member.shadow.is_none()) {
            tidy_marks(pass, member, false);
        }
    }
}

/// The spec of a node at rest.
pub(crate) fn spec(pass: &Pass, member: &Member) -> BottlerocketShadowSpec {
    let is_scout = pass.offers.values().any(|offers| offers.scout == Some(member.name));
    let look_past_waves = is_scout && !pass.is_letting_go(member);
    BottlerocketShadowSpec { look_past_waves, ..BottlerocketShadowSpec::default() }
}

/// Sets the steering taint as wanted, and ends the protection from autoscalers when its time is up.
pub(crate) fn tidy_marks(pass: &mut Pass, member: &Member, steer: bool) {
    let Some(marks) = member.marks().filter(|marks| marks.record.claim.is_none()) else { return };
    let lapsed = marks.record.protected_until.is_some_and(|until| pass.is_letting_go(member) || pass.is_past(until));
    if !lapsed && marks.has(Mark::Steering) == steer {
        return;
    }
    pass.edit_marks(member, |marks| {
        if steer {
            marks.add(Mark::Steering)
        } else {
            marks.remove(Mark::Steering)
        }
        if lapsed {
            marks.record.protected_until = None;
            Mark::PROTECTION.into_iter().for_each(|mark| marks.remove(mark));
        }
    });
}
