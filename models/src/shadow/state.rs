//! The two scales on which a shadow shows how far an update has come: the five states that Brupop 1.4 defined, and the
//! finer steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A state of the node's update. The spec has the state that the node is to reach, and the status has the last one that
/// it reached. `ErrorReset` means that a step failed, and that the attempt is being reverted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum State {
    /// The node is not being updated, but may be downloading an image ahead of its turn.
    #[default]
    Idle,
    /// The node is admitted, and the image is downloaded but not activated.
    StagedAndPerformedUpdate,
    /// The node is drained, and has rebooted into the image.
    RebootedIntoUpdate,
    /// The controller is checking that the node and its workloads are healthy.
    MonitoringUpdate,
    /// A step failed, and the attempt is being reverted.
    ErrorReset,
}

impl State {
    /// Every state, in order.
    pub const ALL: [Self; 5] = [
        Self::Idle,
        Self::StagedAndPerformedUpdate,
        Self::RebootedIntoUpdate,
        Self::MonitoringUpdate,
        Self::ErrorReset,
    ];
}

/// The step that the node's update is in. The values are listed in the order in which they happen. `Undone` means that
/// the attempt failed or was cancelled, and has been reverted on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Step {
    /// The agent is downloading the image, or checking that it is still the right one.
    Downloading,
    /// The image is on the host's spare partition.
    Downloaded,
    /// A hook's Job is running.
    RunningHook,
    /// The node is labelled to leave load balancers, and the drain waits for them to notice.
    LeavingLoadBalancers,
    /// The node is cordoned, and the drain waits for the pods of Jobs to finish.
    WaitingForJobs,
    /// The drain is evicting pods.
    Draining,
    /// An eviction is being refused.
    Blocked,
    /// The drain waits for the node's volumes to detach.
    DetachingVolumes,
    /// The node is committed to a reboot.
    Rebooting,
    /// The host runs the new version, and the controller waits for the Node and its DaemonSet pods to be healthy.
    Rebooted,
    /// The node is back in service, and the controller waits for the evicted workloads to be Ready.
    Verifying,
    /// The node is healthy, and must stay so for the policy's `rollout.soak`.
    Soaking,
    /// Reverted: the attempt failed or was cancelled, and the host has no image from it that could boot.
    Undone,
}
