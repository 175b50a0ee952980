//! What the controller knows of the Jobs that run a policy's hooks.

use models::time::{Span, Time};

/// The state of a hook's Job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookRun {
    /// The Job has not ended.
    Running {
        /// When the Job was created.
        since: Time,
        /// The Job's `activeDeadlineSeconds`, or zero.
        allowed: Span,
        /// Whether the Job has had a pod. A quota or an admission webhook can prevent that.
        has_pod: bool,
    },
    /// The Job is complete.
    Succeeded {
        /// When the Job completed.
        at: Time,
    },
    /// The Job has failed.
    Failed {
        /// The reason that Kubernetes gives.
        why: String,
        /// Whether the Job has had a pod.
        had_pod: bool,
    },
}

/// The last failure to create a hook's Job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookRefusal {
    /// When the request failed.
    pub at: Time,
    /// The request's error.
    pub why: String,
}
