//! The spec of a node that holds a slot. A transition goes in, and the shadow's spec comes out.

use models::{
    shadow::{Admission, BottlerocketShadowSpec, State},
    time::Time,
};

use super::admission;
use crate::{
    cluster::Shadow,
    lifecycle::{Next, Transition},
    snapshot::NodeView,
};

/// The spec of a node after its transition, or `None` if it stays as it is.
pub(super) fn after_transition(node: &NodeView, transition: &Transition, now: Time) -> Option<BottlerocketShadowSpec> {
    let shadow = node.shadow?;
    // The shadow stays idle through an operation. An order to download would go stale meanwhile.
    if !transition.work().is_update() {
        return Some(BottlerocketShadowSpec { look_past_waves: shadow.spec.look_past_waves, ..Default::default() });
    }
    let next = transition.decision.next.as_ref()?;
    // Most nodes with a slot only go on draining. Copying each admission to find it unchanged would slow every pass.
    if matches!(next, Next::KeepDraining) && is_draining_as_ordered(node, shadow) {
        return None;
    }
    let (state, admission) = admission::after_transition(node, transition, now)?;
    Some(encode(shadow, state, admission, now))
}

/// Whether the stored spec already orders the drain, under the present rules of the node's policy.
fn is_draining_as_ordered(node: &NodeView, shadow: &Shadow) -> bool {
    let spec = &shadow.spec;
    let Some(admission) = node.admission() else { return false };
    spec.state == State::RebootedIntoUpdate
        && admission.drain == node.rules().drain
        && spec.version == Some(admission.order.version.to_string())
        && spec.since().is_some()
        && spec.download.is_none()
}

fn encode(shadow: &Shadow, state: State, admission: Admission, now: Time) -> BottlerocketShadowSpec {
    let is_same_state = shadow.spec.state == state && shadow.spec.admission.is_some();
    let state_since = shadow.spec.since().filter(|_| is_same_state).unwrap_or(now);
    BottlerocketShadowSpec {
        state,
        version: Some(admission.order.version.to_string()),
        state_transition_timestamp: Some(state_since.to_rfc3339()),
        admission: Some(admission.into()),
        download: None,
        // A node that looks past the waves goes on doing so. What it has seen there may be the reason for this update.
        look_past_waves: shadow.spec.look_past_waves,
    }
}
