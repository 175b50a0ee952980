//! Who set an annotation. An object's metadata goes in, and the name of the user who set one of its annotations comes out.
//!
//! Beside an approval, an expedite or a rollback, the plugin sets a second annotation whose value is the user's name. The
//! chart's ValidatingAdmissionPolicy lets nobody set such an annotation to any name but the one that Kubernetes has
//! authenticated.
//!
//! The key of that annotation is a digest of the object's UID and of the first annotation. So the name does not pass to
//! a value that somebody else sets later, or to a copy of the object.

use kube::core::ObjectMeta;
use sha2::{Digest, Sha256};

use crate::text::{cut_short, one_line};

/// The start of the key of every annotation that names a user.
pub const PREFIX: &str = "by.brupop.bottlerocket.aws/";
/// The ValidatingAdmissionPolicy that checks the names, and its binding.
pub const ADMISSION_POLICY: &str = "brupop-attribution";
/// What stands for a user whom Kubernetes has not vouched for.
pub const UNKNOWN: &str = "(unknown)";
/// What stands for the operator, when it rolls a node back or asks for a reboot by itself.
pub const OPERATOR: &str = "(operator)";

/// The key of the annotation that names who set the annotation `key` to `value`, on the object with this UID.
pub fn key(uid: &str, key: &str, value: &str) -> String {
    let digest = format!("{:x}", Sha256::digest([uid, key, value].join("\0")));
    format!("{PREFIX}{digest:.32}")
}

/// Who set the object's annotation `annotation` to its present value, or [`UNKNOWN`].
pub fn author(metadata: &ObjectMeta, annotation: &str) -> String {
    let name = || {
        let annotations = metadata.annotations.as_ref()?;
        annotations.get(&key(metadata.uid.as_ref()?, annotation, annotations.get(annotation)?))
    };
    name_or_unknown(name())
}

/// The value of an annotation that names a user, made fit to show.
pub(crate) fn name_or_unknown(name: Option<&String>) -> String {
    name.map_or_else(|| UNKNOWN.into(), |name| cut_short(&one_line(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_passes_neither_to_another_value_nor_to_a_copy() {
        let object = |uid: &str, value: &str| ObjectMeta {
            uid: Some(uid.into()),
            annotations: Some([("a".into(), value.into()), (key("u", "a", "1"), "alice".into())].into()),
            ..ObjectMeta::default()
        };
        assert_eq!(author(&object("u", "1"), "a"), "alice");
        assert_eq!(author(&object("u", "2"), "a"), UNKNOWN);
        assert_eq!(author(&object("copy", "1"), "a"), UNKNOWN);
    }
}
