//! Reads and writes a shadow's conditions `DrainedInVain-VERSION-ID`, of which there is one for each obstacle.
//!
//! An obstacle is what refused an eviction: the pod's PodDisruptionBudget, or else the pod. The conditions record those
//! that stayed when a drain had evicted every other pod, so that the next attempt at the same version does not evict
//! those pods again. The controller removes the conditions when the node has been updated.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    drain::DRAINED_IN_VAIN_PREFIX,
    shadow::BottlerocketShadowStatus,
    text::fingerprint,
    time::{self, Time},
    version,
};

/// At most this many obstacles are recorded. If all of them are there again, that is evidence enough that nothing has
/// changed.
pub(super) const MAX_OBSTACLES: usize = 20;

/// A fingerprint of an obstacle's name. It is short enough for a condition's type, where the name is not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObstacleId(String);

impl ObstacleId {
    pub(super) fn of(name: &str) -> Self {
        Self(format!("{:016x}", fingerprint(&[name])))
    }
}

/// The IDs of the obstacles with these names.
pub(super) fn ids(names: &BTreeSet<String>) -> BTreeSet<ObstacleId> {
    names.iter().map(|name| ObstacleId::of(name)).collect()
}

/// The obstacles that an earlier attempt at `version` recorded.
pub(super) fn read(status: Option<&BottlerocketShadowStatus>, version: &str) -> BTreeSet<ObstacleId> {
    let prefix = type_prefix(version);
    let conditions = status.iter().flat_map(|status| &status.conditions);
    let ids = conditions.filter_map(|condition| condition.type_.strip_prefix(&prefix));
    ids.map(|id| ObstacleId(id.into())).collect()
}

/// Replaces the conditions of every version with those of `obstacles`, for `version`. A node's update and its operation
/// may take turns, so each keeps the conditions of the other.
pub(super) fn write(status: &mut BottlerocketShadowStatus, version: &str, obstacles: &BTreeSet<String>, now: Time) {
    let operations_prefix = type_prefix(&version::UNKNOWN.to_string());
    let is_operation = type_prefix(version) == operations_prefix;
    status.conditions.retain(|condition| {
        let is_of_other_work = condition.type_.starts_with(&operations_prefix) != is_operation;
        !condition.type_.starts_with(DRAINED_IN_VAIN_PREFIX) || is_of_other_work
    });
    for name in obstacles {
        let ObstacleId(id) = ObstacleId::of(name);
        status.conditions.push(Condition {
            type_: type_prefix(version) + &id,
            status: "True".into(),
            reason: "EvictionRefused".into(),
            message: name.clone(),
            last_transition_time: time::to_kubernetes(now),
            observed_generation: None,
        });
    }
}

fn type_prefix(version: &str) -> String {
    format!("{DRAINED_IN_VAIN_PREFIX}{version}-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn obstacles_are_recorded_for_one_version_whatever_the_messages_say() {
        let mut status = BottlerocketShadowStatus::default();
        let obstacles = BTreeSet::from(["pod shop/db-0".to_owned(), "pod shop/web".to_owned()]);
        write(&mut status, "1.21.0", &obstacles, Time::UNIX_EPOCH);
        for condition in &mut status.conditions {
            condition.message.clear();
        }
        assert_eq!(read(Some(&status), "1.21.0"), ids(&obstacles));
        assert_eq!(read(Some(&status), "1.22.0"), BTreeSet::new());

        write(&mut status, "1.22.0", &obstacles, Time::UNIX_EPOCH);
        assert_eq!(status.conditions.len(), 2);
    }

    #[test]
    fn an_update_and_an_operation_keep_each_others_obstacles() {
        let mut status = BottlerocketShadowStatus::default();
        let obstacles = BTreeSet::from(["pod shop/db-0".to_owned()]);
        for version in ["1.21.0", "0.0.0", "1.21.0", "0.0.0"] {
            write(&mut status, version, &obstacles, Time::UNIX_EPOCH);
        }
        assert_eq!(read(Some(&status), "1.21.0"), ids(&obstacles));
        assert_eq!(read(Some(&status), "0.0.0"), ids(&obstacles));
        assert_eq!(status.conditions.len(), 2);
    }
}
