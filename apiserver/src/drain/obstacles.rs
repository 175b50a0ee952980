//! The obstacles that stayed when a drain had moved every other pod. They are kept as a condition of the shadow, so
//! that the next attempt at the same version does not move those pods again.
//! The controller removes it when the node has been updated.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    drain::MOVED_IN_VAIN,
    shadow::BottlerocketShadowStatus,
    time::{self, Time},
};

/// So many obstacles are kept. That they are all there again is evidence enough that nothing has changed.
pub(super) const MOST: usize = 20;
const SEPARATOR: &str = ", ";

pub(super) fn read(status: Option<&BottlerocketShadowStatus>, version: &str) -> BTreeSet<String> {
    let conditions = status.iter().flat_map(|status| &status.conditions);
    let lists = conditions.filter(|condition| condition.type_ == MOVED_IN_VAIN);
    let prefix = format!("{version}: ");
    let lists = lists.filter_map(|condition| condition.message.strip_prefix(&prefix));
    lists.flat_map(|list| list.split(SEPARATOR)).map(str::to_owned).collect()
}

pub(super) fn write(status: &mut BottlerocketShadowStatus, version: &str, obstacles: &BTreeSet<String>, now: Time) {
    status.conditions.retain(|condition| condition.type_ != MOVED_IN_VAIN);
    status.conditions.push(Condition {
        type_: MOVED_IN_VAIN.into(),
        status: "True".into(),
        reason: "EvictionRefused".into(),
        message: format!("{version}: {}", Vec::from_iter(obstacles.iter().cloned()).join(SEPARATOR)),
        last_transition_time: time::to_kubernetes(now),
        observed_generation: None,
    });
}
