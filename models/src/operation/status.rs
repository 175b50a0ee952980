//! A NodeOperation's status, which has two writers. The apiserver stores the agent's answer and the commit, and the
//! controller writes the rest.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::operation_type::OperationType;
use crate::{
    shadow::{Admission, Commit, State},
    time::Time,
};

/// How far the request has come.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeOperationStatus {
    /// One of `Pending`, `Preparing`, `Draining`, `Rebooting`, `InMaintenance`, `Verifying`, `Cancelling`, `Unhealthy`,
    /// `Succeeded` and `Failed`.
    #[schemars(with = "Option<String>")]
    pub phase: Option<OperationPhase>,
    /// Why the operation is in that phase, in one word.
    pub reason: Option<String>,
    /// The details of `reason`, for people to read.
    pub message: Option<String>,
    /// The name of the UpdatePolicy whose limit and rules apply.
    pub policy: Option<String>,
    /// The request that this status is about.
    pub request: Option<SeenRequest>,
    /// When the request was found to have nothing left to do.
    pub finished_at: Option<Time>,
    /// The UID of the Node whose agent has answered the request. The node gets no slot until its agent has.
    #[serde(rename = "nodeUID")]
    pub node_uid: Option<String>,
    /// How many times the node has been admitted for this object.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub attempts: u32,
    /// The controller's permission to drain the node. Its version is 0.0.0, since nothing is installed.
    pub admission: Option<Box<Admission>>,
    /// When the admission reached its present step.
    pub step_since: Option<Time>,
    /// The record that the drain has finished. A reboot cannot be cancelled from then on.
    pub commit: Option<Commit>,
    /// `Ready` is true while a node in maintenance is empty, and once a reboot has succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The fields of the spec that tell one request from the next, as the controller has seen them.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SeenRequest {
    /// The request's `type`.
    #[serde(rename = "type")]
    pub type_: OperationType,
    /// The request's `bootID`.
    #[serde(rename = "bootID")]
    pub boot_id: Option<String>,
    /// When the controller first saw the request.
    pub since: Time,
    /// How many of the object's `attempts` were for earlier requests.
    #[serde(rename = "earlierAttempts", default, skip_serializing_if = "is_zero")]
    pub earlier_attempts: u32,
}

/// Where an operation stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum OperationPhase {
    /// The node holds no slot for the request.
    Pending,
    /// The node holds a slot, and its drain has not begun.
    Preparing,
    /// The node is being drained.
    Draining,
    /// The node is drained, and reboots.
    Rebooting,
    /// The node is drained, and stays out of service.
    InMaintenance,
    /// The node must prove healthy.
    Verifying,
    /// The attempt has failed or was cancelled, and the node returns to service.
    Cancelling,
    /// The node has not come back healthy, and keeps its slot.
    Unhealthy,
    /// The boot that the request names has ended.
    Succeeded,
    /// That boot has ended, but the node was not seen healthy afterwards.
    Failed,
    /// A phase that a later release has added.
    #[serde(untagged)]
    Unknown(String),
}

impl fmt::Display for OperationPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown(name) => f.write_str(name),
            known => fmt::Debug::fmt(known, f),
        }
    }
}

impl NodeOperationStatus {
    /// How many times the node has been admitted for the present request.
    pub fn attempts_for_request(&self) -> u32 {
        self.attempts.saturating_sub(self.request.as_ref().map_or(0, |request| request.earlier_attempts))
    }

    /// The admission, if it is for the Node with this UID, and not for an earlier Node of the same name.
    pub fn admission_of(&self, node_uid: &str) -> Option<&Admission> {
        self.admission.as_deref().filter(|_| self.is_answered_by(node_uid))
    }

    /// Whether the agent of the Node with this UID has answered.
    pub fn is_answered_by(&self, node_uid: &str) -> bool {
        self.node_uid.as_deref() == Some(node_uid)
    }

    /// The state that a shadow would have at the admission's present step.
    pub fn state(&self) -> State {
        match &self.admission {
            None => State::Idle,
            Some(admission) if admission.failure.is_some() => State::ErrorReset,
            Some(admission) if admission.ended => State::Idle,
            Some(admission) if admission.rebooted_at.is_some() => State::MonitoringUpdate,
            Some(admission) if admission.draining_since.is_some() => State::RebootedIntoUpdate,
            Some(_) => State::StagedAndPerformedUpdate,
        }
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}
