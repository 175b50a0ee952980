//! What one cluster tells another of a policy, for `version.afterClusters`. The policy's conditions go in, and the versions
//! that it has finished with come out.
//!
//! A policy has a condition such as `Finished-1.21.0` for each recent version that it has finished with, or that is
//! halted. It is true since the policy finished, and false during a halt.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    policy::ClusterSpec,
    text::one_line,
    time::{self, Time},
    version::{self, Version},
};

/// With a version after it, the type of a policy's condition for that version.
pub const FINISHED_PREFIX: &str = "Finished-";
/// How many versions a policy has such a condition for.
pub const MOST_VERSIONS: usize = 10;

/// A policy in another cluster, as it was last read.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RemotePolicy {
    /// Since when the policy has been finished with each version.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub finished: BTreeMap<Version, Time>,
    /// The versions that are halted in that cluster.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub halted: BTreeSet<Version>,
    /// Why the policy could not be read, if it could not.
    pub error: Option<String>,
}

impl RemotePolicy {
    /// Reads the conditions of a policy's status.
    pub fn from_conditions(conditions: &[Condition]) -> Self {
        let mut remote = Self::default();
        let by_version = conditions.iter().filter_map(|condition| {
            let version = version::parse(condition.type_.strip_prefix(FINISHED_PREFIX)?).ok()?;
            Some((version, condition))
        });
        for (version, condition) in by_version.take(MOST_VERSIONS) {
            if condition.status == "True" {
                remote.finished.insert(version, time::from_kubernetes(&condition.last_transition_time));
            } else {
                remote.halted.insert(version);
            }
        }
        remote
    }

    /// A policy that could not be read.
    pub fn unreadable(error: &str) -> Self {
        Self { error: Some(one_line(error)), ..Self::default() }
    }
}

impl ClusterSpec {
    /// What identifies the policy, whatever its cluster is called.
    pub fn key(&self) -> String {
        format!("{}/{}", self.secret_name, self.policy)
    }
}
