//! Reads and writes the shadow's condition `DrainedInVain`, which lists obstacles for one version.
//!
//! An obstacle is what refused an eviction: the pod's PodDisruptionBudget, or else the pod. The condition lists those
//! that stayed when a drain had evicted every other pod, so that the next attempt at the same version does not evict
//! those pods again. The controller removes the condition when the node has been updated.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    drain::MOVED_IN_VAIN as DRAINED_IN_VAIN,
    shadow::BottlerocketShadowStatus,
    time::{self, Time},
};

/// The condition lists at most this many obstacles. If all of them are there again, that is evidence enough that
/// nothing has changed.
pub(super) const MAX_OBSTACLES: usize = 20;
const SEPARATOR: &str = ", ";

/// The obstacles that an earlier attempt at `version` recorded.
pub(super) fn read(status: Option<&BottlerocketShadowStatus>, version: &str) -> BTreeSet<String> {
    let mut obstacles = BTreeSet::new();
    let Some(status) = status else { return obstacles };
    let prefix = format!("{version}: ");
    for condition in &status.conditions {
        if condition.type_ == DRAINED_IN_VAIN
            && let Some(list) = condition.message.strip_prefix(&prefix)
        {
            obstacles.extend(list.split(SEPARATOR).map(str::to_owned));
        }
    }
    obstacles
}

/// Replaces the condition with one that lists `obstacles` for `version`.
pub(super) fn write(status: &mut BottlerocketShadowStatus, version: &str, obstacles: &BTreeSet<String>, now: Time) {
    let names: Vec<&str> = obstacles.iter().map(String::as_str).collect();
    status.conditions.retain(|condition| condition.type_ != DRAINED_IN_VAIN);
    status.conditions.push(Condition {
        type_: DRAINED_IN_VAIN.into(),
        status: "True".into(),
        reason: "EvictionRefused".into(),
        message: format!("{version}: {}", names.join(SEPARATOR)),
        last_transition_time: time::to_kubernetes(now),
        observed_generation: None,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn obstacles_are_recorded_for_one_version() {
        let mut status = BottlerocketShadowStatus::default();
        let obstacles = BTreeSet::from(["budget shop/db (generation 1)".to_owned(), "pod shop/web".to_owned()]);
        write(&mut status, "1.21.0", &obstacles, Time::UNIX_EPOCH);
        assert_eq!(read(Some(&status), "1.21.0"), obstacles);
        assert_eq!(read(Some(&status), "1.22.0"), BTreeSet::new());
    }
}
