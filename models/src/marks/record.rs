//! The record that the operator keeps as JSON in an annotation of each Node: the claim, which marks are the operator's,
//! and how far the drain has come. These types are read from that JSON and written back to it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::mark::Mark;
use crate::{names, protocol::SavedSettings, time::Time};

/// The content of the annotation [`names::MARKS_ANNOTATION`].
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The ID of the slot that has claimed the node. The apiserver cordons only a claimed node, so once the claim is
    /// removed, a request that is still under way cannot cordon it.
    pub claim: Option<String>,
    /// The marks that the operator put on the node.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub marks: BTreeSet<Mark>,
    /// The marks that Brupop 1.4 put on the node. The operator may remove them, although another field manager wrote
    /// them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub inherited: BTreeSet<Mark>,
    /// How far the drain has come.
    pub drain: Option<DrainRecord>,
    /// When the node returned to service while it was still claimed.
    pub returned_at: Option<Time>,
    /// Until when the marks of [`Mark::PROTECTION`] stay after the claim is removed.
    pub protected_until: Option<Time>,
    /// The host settings that the agent has changed and must restore.
    pub host_settings: Option<SavedSettings>,
}

/// All the state of a drain, so that any replica of the apiserver can continue it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DrainRecord {
    /// The ID of the attempt that the drain belongs to.
    pub attempt: String,
    /// When the node was labelled to leave load balancers.
    pub excluded_at: Option<Time>,
    /// When the node was cordoned.
    pub cordoned_at: Option<Time>,
    /// When the wait for Jobs ended, and evictions began.
    pub evicting_since: Option<Time>,
    /// Whether there was a moment at which no pod blocked the drain. From then on, any pod may have been evicted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unblocked: bool,
    /// When the last pod left, if volumes were still attached then.
    pub emptied_at: Option<Time>,
    /// The UIDs of the pods that ignore a cordon and were on the node before it was cordoned. The drain evicts these
    /// pods but not their replacements, which can land on the node again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub evict_once: BTreeSet<String>,
}

/// The error for a Node whose annotation [`names::MARKS_ANNOTATION`] was edited into something unreadable.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("the Node's annotation {name} cannot be read ({0}); repair or remove it", name = names::MARKS_ANNOTATION)]
pub struct BadRecord(pub(super) String);
