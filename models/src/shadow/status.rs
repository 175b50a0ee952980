//! What is known of a node: the agent's report, the commit, and the controller's verdict.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Failure, Reason, SEMVER, State};
use crate::{
    time::{Span, Time},
    version::Version,
};

/// What is known of a node.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BottlerocketShadowStatus {
    /// The version that runs.
    #[schemars(regex(pattern = SEMVER))]
    pub current_version: String,
    /// The version being installed, or else the one that the host would choose, or else the one that runs.
    #[schemars(regex(pattern = SEMVER))]
    pub target_version: String,
    /// The last state that the node reached.
    pub current_state: State,
    /// Failed attempts since the last good update.
    pub crash_count: u32,
    /// When the last of them failed, in RFC 3339.
    pub state_transition_failure_timestamp: Option<String>,

    /// The agent's report. Absent while the node has no agent of this operator.
    pub agent: Option<Report>,
    /// The latest decision to reboot.
    pub commit: Option<Commit>,

    /// Why the node is updating, or why not.
    pub reason: Option<Reason>,
    /// The particulars of the reason.
    pub message: Option<String>,
    /// The UpdatePolicy that governs the node.
    pub policy: Option<String>,
    /// What the node is doing.
    pub step: Option<Step>,
    /// Since when.
    pub step_since: Option<Time>,
    /// The update that the node waits for.
    pub due: Option<Due>,
    /// The last few attempts, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Past>,
    /// `Ready` is false while the node needs a person; `UpToDate` is true while no update is due.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl BottlerocketShadowStatus {
    /// The status of a node that runs `version`, and of which nothing else is known.
    pub fn running(version: &Version) -> Self {
        Self { current_version: version.to_string(), target_version: version.to_string(), ..Self::default() }
    }

    /// Takes over the fields that the agent writes, and leaves the controller's as they are.
    /// Returns false, and changes nothing, if a later report has arrived already.
    pub fn take_report(&mut self, from: Self) -> bool {
        if self.agent.as_ref().zip(from.agent.as_ref()).is_some_and(|(own, new)| new.sequence <= own.sequence) {
            return false;
        }
        // Brupop 1.4's agent keeps the failure record itself.
        if from.agent.is_none() {
            self.crash_count = from.crash_count;
            self.state_transition_failure_timestamp = from.state_transition_failure_timestamp;
        }
        (self.current_version, self.target_version) = (from.current_version, from.target_version);
        (self.current_state, self.agent) = (from.current_state, from.agent);
        true
    }

    /// Whether the node runs `version`, or is due to get it.
    pub fn runs_or_awaits(&self, version: &Version) -> bool {
        self.due.as_ref().is_some_and(|due| due.version == *version)
            || Version::parse(&self.current_version).is_ok_and(|running| running == *version)
    }

    /// The first version or ID that is longer than [`LONGEST`](crate::version::LONGEST). These cannot be cut short
    /// as messages are, since they are compared.
    pub fn overlong_field(&self) -> Option<&'static str> {
        let mut lengths =
            vec![("current_version", self.current_version.len()), ("target_version", self.target_version.len())];
        lengths.extend(self.state_transition_failure_timestamp.iter().map(|time| ("the failure's time", time.len())));
        if let Some(report) = &self.agent {
            let listed = report.available.iter().chain(&report.held_by_waves);
            let versions = listed.chain(&report.chosen).chain(&report.downloaded);
            // Only a pre-release or a build can make a version long.
            let suffixed = versions.filter(|version| !version.pre.is_empty() || !version.build.is_empty());
            lengths.extend(suffixed.map(|version| ("a version on offer", version.to_string().len())));
            lengths.extend(report.progress.iter().map(|progress| ("the attempt", progress.attempt.len())));
        }
        lengths.into_iter().find(|(_, length)| *length > crate::version::LONGEST).map(|(field, _)| field)
    }

    /// The agent's progress with `attempt`.
    pub fn progress(&self, attempt: &str) -> Option<&Progress> {
        self.agent.as_ref()?.progress.as_ref().filter(|progress| progress.attempt == attempt)
    }

    /// The commit of `attempt`.
    pub fn commit(&self, attempt: &str) -> Option<&Commit> {
        self.commit.as_ref().filter(|commit| commit.attempt == attempt)
    }
}

/// The facts of a host, and the agent's progress.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// Rises with each report, so that one that was delayed cannot replace a later one.
    pub sequence: u32,
    /// The host's variant and architecture. Hosts that share them are offered the same releases, in waves.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub flavor: String,
    /// Every version that the host could install, newest first.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub available: Arc<[Version]>,
    /// Versions that waves still hold back from the host, if it was asked to look.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by_waves: Vec<Version>,
    /// The version that the host would choose.
    pub chosen: Option<Version>,
    /// The version to which the host's owner has locked it.
    pub version_lock: Option<String>,
    /// A recent good check for updates. It is renewed when the answer changes, and otherwise hourly.
    pub checked_at: Option<Time>,
    /// Why the last check failed, in the host's own words.
    pub check_error: Option<String>,
    /// The version that the agent has seen written, whole, to the spare partition.
    pub downloaded: Option<Version>,
    /// How far the current attempt has come.
    pub progress: Option<Progress>,
}

/// How far an attempt has come.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The attempt.
    pub attempt: String,
    /// Its step.
    pub step: Step,
    /// What the step waits for.
    pub detail: Option<String>,
    /// When the host was last asked to reboot, unless it refused.
    pub reboot_asked_at: Option<Time>,
    /// Why the agent gave up.
    pub failure: Option<Failure>,
}

/// The steps of an update, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Step {
    /// Fetching the image, or making sure that it is still the right one.
    Downloading,
    /// The image is on the spare partition.
    Downloaded,
    /// A hook's Job is running.
    RunningHook,
    /// Labelled to leave load balancers, and waiting for them to notice.
    LeavingLoadBalancers,
    /// Cordoned, and letting Jobs finish.
    WaitingForJobs,
    /// Evicting pods.
    Draining,
    /// An eviction is being refused.
    Blocked,
    /// Waiting for volumes to detach.
    DetachingVolumes,
    /// Committed to a reboot.
    Rebooting,
    /// Back on the new version; waiting for the Node and its DaemonSet pods.
    Rebooted,
    /// Back in service; waiting for the evicted workloads.
    Verifying,
    /// Healthy, and being watched for a while.
    Soaking,
    /// The attempt is given up, and the host holds nothing of it that could boot.
    Undone,
}

/// The point of no return. From here the cordon and the slot stay until the boot ID changes or the agent has undone
/// the attempt.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Commit {
    /// The attempt.
    pub attempt: String,
    /// The Node's boot ID before the reboot.
    pub boot_id: String,
    /// When.
    pub at: Time,
}

/// An update that a node waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Due {
    /// The version.
    pub version: Version,
    /// Since when.
    pub since: Time,
}

/// An attempt that is over.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Past {
    /// The attempt.
    pub attempt: String,
    /// The version before.
    pub from: Option<Version>,
    /// The version tried.
    pub to: Version,
    /// When it began.
    pub started: Time,
    /// When it ended.
    pub ended: Time,
    /// How long its steps took.
    #[serde(default)]
    pub durations: Durations,
    /// Absent if it succeeded.
    pub failure: Option<Failure>,
}

/// How long the steps of an attempt took. One that was never reached is absent.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Durations {
    /// Up to the drain.
    pub prepare: Option<Span>,
    /// Up to the commit.
    pub drain: Option<Span>,
    /// Until the node was back.
    pub reboot: Option<Span>,
    /// Until it had proved healthy.
    pub health: Option<Span>,
}

impl Durations {
    /// The steps that were reached, in order, by name.
    pub fn steps(&self) -> impl Iterator<Item = (&'static str, Span)> + use<> {
        let steps =
            [("prepare", self.prepare), ("drain", self.drain), ("reboot", self.reboot), ("health", self.health)];
        steps.into_iter().filter_map(|(name, took)| Some((name, took?)))
    }
}
