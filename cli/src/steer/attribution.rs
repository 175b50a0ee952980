//! Records who makes a change. An annotation goes in, and comes out with a second one that names the user.
//! `models::attribution` says why that name can be trusted.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::core::ObjectMeta;
use models::attribution::{self, PREFIX};
use serde_json::{Value, json};
use service::client::{post_params, with_timeout};

use crate::cluster::Cluster;

/// The name under which Kubernetes knows the user. A cluster older than 1.28 does not tell it.
pub(crate) async fn own_name(cluster: &Cluster) -> Option<String> {
    let reviews = cluster.all::<SelfSubjectReview>();
    let review = with_timeout(reviews.create(&post_params(), &SelfSubjectReview::default())).await.ok()?;
    review.status?.user_info?.username
}

/// The `annotations` of a merge patch that sets or removes `key`. The patch also removes the name of whoever set the old
/// value, and any other name whose annotation is gone.
pub(super) fn annotations(stored: &ObjectMeta, key: &str, value: Option<&str>, user: Option<&str>) -> Value {
    let uid = stored.uid.as_deref().unwrap_or_default();
    let old = stored.annotations.clone().unwrap_or_default();
    let staying = old.iter().filter(|(other, _)| *other != key);
    let still_needed: Vec<String> = staying.map(|(other, value)| attribution::key(uid, other, value)).collect();

    let mut patch = json!({key: value});
    for name_key in old.keys().filter(|other| other.starts_with(PREFIX) && !still_needed.contains(other)) {
        patch[name_key] = Value::Null;
    }
    if let Some(value) = value
        && let Some(user) = user
    {
        patch[attribution::key(uid, key, value)] = json!(user);
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_value_replaces_its_own_name_and_no_other() {
        let name_of = |key, value| attribution::key("u", key, value);
        let stored = json!({"uid": "u", "annotations": {"a": "1", name_of("a", "1"): "alice", "b": "1", name_of("b", "1"): "bob"}});
        let patch = annotations(&serde_json::from_value(stored).unwrap(), "a", Some("2"), Some("carol"));
        assert_eq!(patch, json!({"a": "2", name_of("a", "1"): null, name_of("a", "2"): "carol"}));
    }
}
