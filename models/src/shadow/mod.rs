//! The BottlerocketShadow: one for each managed node. The controller asks in `spec`, the agent answers in `status`.
//!
//! The types at this level are `v2`, the stored version.

mod convert;
mod failure;
mod reason;
mod spec;
mod status;
pub mod v1;

pub use convert::{ConversionError, convert};
pub use failure::{BudgetRef, Cause, Failure};
pub use reason::Reason;
pub use spec::{Admission, Baseline, BottlerocketShadow, BottlerocketShadowSpec, Daemon, Order, State};
pub use status::{BottlerocketShadowStatus, Commit, Due, Durations, Past, Progress, Report, Step};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

/// What the schema asks of the three version fields that Brupop 1.4 defined.
const SEMVER: &str = r"^(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$";

impl BottlerocketShadow {
    /// A new shadow, at rest, that dies with its node.
    pub fn for_node(name: &str, uid: &str) -> Self {
        let mut shadow = Self::new(&crate::names::shadow_name(name), BottlerocketShadowSpec::default());
        shadow.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: name.into(),
            uid: uid.into(),
            ..OwnerReference::default()
        }]);
        shadow
    }

    /// Whether the host is committed to a reboot that has not happened, given the Node's present boot ID.
    pub fn may_reboot(&self, boot_id: &str) -> bool {
        self.spec.admission.as_ref().zip(self.status.as_ref()).is_some_and(|(admission, status)| {
            let attempt = &admission.order.attempt;
            status.commit(attempt).is_some_and(|commit| commit.boot_id == boot_id)
                && status.progress(attempt).is_none_or(|progress| progress.step != Step::Undone)
        })
    }
}

/// The Node that owns a shadow.
pub fn owner(shadow: &kube::core::ObjectMeta) -> Option<&OwnerReference> {
    shadow.owner_references.iter().flatten().find(|owner| owner.kind == "Node")
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
