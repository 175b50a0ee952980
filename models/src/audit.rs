//! The rows of the audit trail. The controller makes a [`Record`] of each attempt that has ended, and the plugin reads
//! them. Records are stored, so a field may be added but never changed.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{attribution, operation::OperationType, time::Time};

/// The outcome of a good attempt.
pub const SUCCEEDED: &str = "Succeeded";
/// The outcome of an attempt whose Node was deleted before it had any other.
pub const NODE_DELETED: &str = "NodeDeleted";

/// One attempt to update a node, to reboot it or to keep it in maintenance. A later record of the same attempt corrects its outcome.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Record {
    /// The ID of the attempt.
    pub attempt: String,
    /// The node's name.
    pub node: String,
    /// The Node's `spec.providerID`.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The node's policy.
    pub policy: Option<String>,
    /// The version that the node ran before. For a Linux node, this and `to` are kernels.
    pub from: Option<String>,
    /// The version that the attempt was to install. For an operation it is the one that the node ran.
    pub to: String,
    /// Since when the node had been due that version, or since when the operation had been requested.
    pub offered: Option<Time>,
    /// When the attempt ended.
    pub finished: Time,
    /// [`SUCCEEDED`], [`NODE_DELETED`], or the name of the failure's [`Cause`](crate::shadow::Cause).
    pub outcome: String,
    /// Who allowed the attempt. Absent if that was no longer known when the record was made.
    pub authors: Option<Authors>,
    /// The `reason` of the NodeOperation that the attempt carried out, or the packages that a Linux node rebooted for.
    pub reason: Option<String>,
}

impl Record {
    /// The kind of work, unless it is an update.
    pub fn operation(&self) -> Option<OperationType> {
        OperationType::of_attempt(&self.attempt)
    }
}

/// Who allowed an attempt. Each is a user's name, [`attribution::UNKNOWN`] or [`attribution::OPERATOR`], and is absent if
/// the attempt needed nobody to do that.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Authors {
    /// Who approved the version.
    pub approved_by: Option<String>,
    /// Who expedited the version.
    pub expedited_by: Option<String>,
    /// Who asked for the rollback.
    pub rolled_back_by: Option<String>,
    /// Who asked for the reboot or the maintenance.
    pub requested_by: Option<String>,
}

impl Authors {
    /// The authors of an attempt of which nothing is known.
    pub fn unknown() -> Self {
        let unknown = || Some(attribution::UNKNOWN.to_owned());
        Self { approved_by: unknown(), expedited_by: unknown(), rolled_back_by: unknown(), requested_by: unknown() }
    }

    /// Whether the attempt needed nobody.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The names that are those of users.
    pub fn users_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let names = [&mut self.approved_by, &mut self.expedited_by, &mut self.rolled_back_by, &mut self.requested_by];
        names
            .into_iter()
            .flatten()
            .filter(|name| ![attribution::UNKNOWN, attribution::OPERATOR].contains(&name.as_str()))
    }
}
