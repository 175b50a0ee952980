//! The BottlerocketShadow, of which each managed node has one. The controller writes what it wants into `spec`, and
//! `status` tells what has happened.
//!
//! The types at this level are those of `v2`, the stored version. The module [`v1`] has the older version, and the
//! function `convert` turns the JSON of one version into that of the other.
//!
//! The doc comments of these types and their fields are what `kubectl explain` shows, so run `make generate` after an
//! edit. For a field whose type is an enum, kube shows the comment of the enum instead.

mod admission;
mod convert;
mod failure;
mod history;
mod reason;
mod report;
mod schema;
mod spec;
mod state;
mod status;
pub mod v1;

pub use admission::{Admission, Baseline, Daemon, Order};
pub use convert::{ConversionError, convert};
pub use failure::{BudgetRef, Cause, Failure};
pub use history::{Durations, Past};
pub use reason::Reason;
pub use report::{Progress, Report};
pub use spec::{BottlerocketShadow, BottlerocketShadowSpec};
pub use state::{State, Step};
pub use status::{BottlerocketShadowStatus, Commit, Due};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::names;

impl BottlerocketShadow {
    /// A new, idle shadow for the Node with this name and UID. The Node owns the shadow, so that Kubernetes deletes the
    /// two together.
    pub fn for_node(name: &str, uid: &str) -> Self {
        let mut shadow = Self::new(&names::shadow_name(name), BottlerocketShadowSpec::default());
        shadow.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: name.into(),
            uid: uid.into(),
            ..OwnerReference::default()
        }]);
        shadow
    }

    /// Whether the host is committed to a reboot that has not happened yet. `boot_id` is the Node's current boot ID.
    pub fn may_reboot(&self, boot_id: &str) -> bool {
        let Some(admission) = &self.spec.admission else { return false };
        let Some(status) = &self.status else { return false };
        let attempt = &admission.order.attempt;
        let is_committed_in_this_boot = status.commit(attempt).is_some_and(|commit| commit.boot_id == boot_id);
        let is_reverted = status.progress(attempt).is_some_and(|progress| progress.step == Step::Undone);
        is_committed_in_this_boot && !is_reverted
    }
}

/// The Node that owns the shadow with this metadata.
pub fn owner(shadow: &kube::core::ObjectMeta) -> Option<&OwnerReference> {
    shadow.owner_references.iter().flatten().find(|owner| owner.kind == "Node")
}
