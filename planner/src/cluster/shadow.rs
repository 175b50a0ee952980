//! A BottlerocketShadow goes in, and comes out without the metadata that no decision needs.

use std::{collections::HashSet, sync::Arc};

use kube::ResourceExt;
use models::{
    linux::LinuxReport,
    names,
    shadow::{self, BottlerocketShadow, BottlerocketShadowSpec, BottlerocketShadowStatus, State},
    version::Version,
};

/// A BottlerocketShadow.
#[derive(Clone, Debug, PartialEq)]
pub struct Shadow {
    /// The version of the object that was read.
    pub resource_version: String,
    /// The shadow's UID.
    pub uid: String,
    /// The generation of the shadow's spec.
    pub generation: i64,
    /// The UID of the Node that owns the shadow.
    pub node_uid: Option<String>,
    /// The ID of the failed attempt whose back-off somebody has ended, or of the boot that may be ended although it is still due.
    pub retried: Option<Box<str>>,
    /// What the agent of a Linux node has reported of its host.
    pub linux: Option<Box<LinuxReport>>,
    /// What the controller asks of the node.
    pub spec: BottlerocketShadowSpec,
    /// What is known of the node.
    pub status: Option<BottlerocketShadowStatus>,
}

impl From<BottlerocketShadow> for Shadow {
    fn from(shadow: BottlerocketShadow) -> Self {
        Self {
            node_uid: shadow::owner(&shadow.metadata).map(|owner| owner.uid.clone()),
            retried: shadow.annotations().get(names::RETRY_ANNOTATION).map(|attempt| attempt.as_str().into()),
            linux: LinuxReport::of(&shadow.metadata).map(Box::new),
            resource_version: shadow.metadata.resource_version.unwrap_or_default(),
            uid: shadow.metadata.uid.unwrap_or_default(),
            generation: shadow.metadata.generation.unwrap_or_default(),
            spec: shadow.spec,
            // A parsed status has spare capacity in its lists, which comes to megabytes in a large fleet. A copy has none.
            // To shrink the lists in place would leave holes in the heap.
            status: shadow.status.clone(),
        }
    }
}

impl Shadow {
    /// Reads a stored shadow, or says why it cannot be used. An earlier release stored versions of any length.
    pub fn read(shadow: BottlerocketShadow) -> Result<Self, String> {
        match shadow.status.as_ref().and_then(BottlerocketShadowStatus::overlong_field) {
            Some(field) => Err(format!("{field} is longer than {} bytes", models::version::LONGEST)),
            None => Ok(shadow.into()),
        }
    }

    /// The ID for an attempt that replaces the present spec. Each spec is replaced once, so no two attempts share an ID.
    pub(crate) fn next_attempt(&self) -> String {
        format!("{:.8}-{}", self.uid, self.generation)
    }

    /// Whether the spec asks for no update. It may still ask for a download.
    pub(crate) fn is_idle(&self) -> bool {
        self.spec.state == State::Idle && self.spec.admission.is_none()
    }
}

/// The lists of versions that hosts are offered. Thousands of hosts report the same list, so each is stored once.
#[derive(Clone, Debug, Default)]
pub struct VersionLists(HashSet<Arc<[Version]>>);

impl VersionLists {
    /// Replaces the shadow's list with the shared copy.
    pub(super) fn share(&mut self, shadow: &mut Shadow) {
        let Some(report) = shadow.status.as_mut().and_then(|status| status.agent.as_mut()) else { return };
        if let Some(shared) = self.0.get(&report.available) {
            report.available = shared.clone();
            return;
        }
        // A list that only this set refers to is no longer reported by any host.
        self.0.retain(|shared| Arc::strong_count(shared) > 1);
        self.0.insert(report.available.clone());
    }
}
