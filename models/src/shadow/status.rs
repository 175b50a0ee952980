//! A shadow's status, which has three writers: the agent reports on the host, the apiserver commits to a reboot, and
//! the controller says why the node is or is not updating.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    history::Past,
    reason::Reason,
    report::{Progress, Report},
    schema::SEMVER,
    state::{State, Step},
};
use crate::{
    time::Time,
    version::{self, Version},
};

/// What the node runs, how far its update has come, and why it is or is not updating.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BottlerocketShadowStatus {
    /// The Bottlerocket version that the node runs.
    #[schemars(regex(pattern = SEMVER))]
    pub current_version: String,
    /// The version being installed, or else the one that the host would choose, or else the one that it runs.
    #[schemars(regex(pattern = SEMVER))]
    pub target_version: String,
    /// The last state that the node reached.
    pub current_state: State,
    /// How many attempts have failed since the last successful update.
    pub crash_count: u32,
    /// When the last failed attempt failed, in RFC 3339.
    pub state_transition_failure_timestamp: Option<String>,

    /// The agent's report on the host. Absent while the node has no agent of this operator.
    pub agent: Option<Report>,
    /// The latest decision to reboot the node, which is made when its drain has finished. From then on, the node keeps
    /// its cordon and its slot until its boot ID changes or the agent has reverted the attempt.
    pub commit: Option<Commit>,

    /// Why the node is updating, or why not.
    pub reason: Option<Reason>,
    /// The details of `reason`, for people to read.
    pub message: Option<String>,
    /// The name of the UpdatePolicy that governs the node.
    pub policy: Option<String>,
    /// The step that the node's update is in.
    pub step: Option<Step>,
    /// When `step` began.
    pub step_since: Option<Time>,
    /// The update that the node waits for.
    pub due: Option<Due>,
    /// The last few attempts to update the node, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Past>,
    /// `Ready` is false while somebody has to act, and `UpToDate` is true while no update is due. Each
    /// `DrainedInVain-…` names something that still blocked a drain after every other pod had been evicted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl BottlerocketShadowStatus {
    /// The status of a node that runs `version`, and of which nothing else is known.
    pub fn running(version: &Version) -> Self {
        Self { current_version: version.to_string(), target_version: version.to_string(), ..Self::default() }
    }

    /// Copies the fields that the agent writes out of `from`, and leaves the controller's fields as they are.
    ///
    /// Returns false, and changes nothing, if the same report or a later one has arrived already.
    pub fn take_report(&mut self, from: Self) -> bool {
        if let Some(stored) = &self.agent
            && let Some(incoming) = &from.agent
            && incoming.sequence <= stored.sequence
        {
            return false;
        }
        // A status with no report comes from Brupop 1.4's agent, which counts its failures itself.
        if from.agent.is_none() {
            self.crash_count = from.crash_count;
            self.state_transition_failure_timestamp = from.state_transition_failure_timestamp;
        }
        self.current_version = from.current_version;
        self.target_version = from.target_version;
        self.current_state = from.current_state;
        self.agent = from.agent;
        true
    }

    /// Whether the node runs `version`, or is due to get it.
    pub fn runs_or_awaits(&self, version: &Version) -> bool {
        if self.due.as_ref().is_some_and(|due| due.version == *version) {
            return true;
        }
        Version::parse(&self.current_version).is_ok_and(|running| running == *version)
    }

    /// Names the first version, timestamp or ID that is longer than [`version::LONGEST`]. Such a value cannot be
    /// shortened as a message can, because it is compared with others.
    pub fn overlong_field(&self) -> Option<&'static str> {
        if is_too_long(&self.current_version) {
            return Some("current_version");
        }
        if is_too_long(&self.target_version) {
            return Some("target_version");
        }
        if self.state_transition_failure_timestamp.as_deref().is_some_and(is_too_long) {
            return Some("the failure's time");
        }

        let report = self.agent.as_ref()?;
        let listed = report.available.iter().chain(&report.held_by_waves);
        let mut versions = listed.chain(&report.chosen).chain(&report.downloaded);
        if versions.any(is_version_too_long) {
            return Some("a version on offer");
        }
        if report.progress.as_ref().is_some_and(|progress| is_too_long(&progress.attempt)) {
            return Some("the attempt");
        }
        None
    }

    /// The agent's progress, if it is that of `attempt`.
    pub fn progress(&self, attempt: &str) -> Option<&Progress> {
        self.agent.as_ref()?.progress.as_ref().filter(|progress| progress.attempt == attempt)
    }

    /// The commit, if it is that of `attempt`.
    pub fn commit(&self, attempt: &str) -> Option<&Commit> {
        self.commit.as_ref().filter(|commit| commit.attempt == attempt)
    }
}

fn is_too_long(text: &str) -> bool {
    text.len() > version::LONGEST
}

fn is_version_too_long(version: &Version) -> bool {
    // Only a pre-release or build suffix can make a version too long, so other versions need not be formatted.
    let has_suffix = !version.pre.is_empty() || !version.build.is_empty();
    has_suffix && is_too_long(&version.to_string())
}

/// The decision to reboot a drained node, which is the point of no return. From then on, the node keeps its cordon and
/// its slot until its boot ID changes or the agent has reverted the attempt.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Commit {
    /// The ID of the attempt that is committed.
    pub attempt: String,
    /// The Node's boot ID before the reboot.
    pub boot_id: String,
    /// When the decision was made.
    pub at: Time,
}

/// An update that a node waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Due {
    /// The version that the node is to get.
    pub version: Version,
    /// When the node began to wait for the version.
    pub since: Time,
}
