//! Reading objects one at a time: an object's JSON goes in, and as much of it as can be read comes out.
//!
//! A list or a watch of plain objects fails as a whole at the first one that cannot be read. One of [`Checked`] does not.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

use kube::{Api, Resource, core::ObjectMeta};
use models::text::{fingerprint, one_line};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use serde_path_to_error::{Path, Segment};

/// Kubernetes accepts times up to the end of the year 9999, and the client's library ends a day sooner.
const LATEST_TIME: &str = "9999-12-30T00:00:00Z";
/// An object with more unreadable fields than this is not read at all.
const MOST_FAULTS: usize = 64;
/// So many unreadable objects are remembered, so that each is named in the log once.
const MOST_NAMED: usize = 1000;

/// An object of which some fields may be unreadable.
#[derive(Clone, Debug)]
pub struct Checked<K> {
    /// The object without those fields, or only its metadata if it is nothing without them.
    object: Result<K, Box<ObjectMeta>>,
    /// The first field that could not be read, and why.
    fault: Option<String>,
}

impl<K> Checked<K> {
    /// The object, if all of it could be read, and else why not.
    pub fn whole(self) -> Result<K, String> {
        let fault = self.fault;
        self.object.ok().filter(|_| fault.is_none()).ok_or_else(|| fault.unwrap_or_default())
    }

    /// The same, borrowed.
    pub fn as_whole(&self) -> Option<&K> {
        self.object.as_ref().ok().filter(|_| self.fault.is_none())
    }

    /// The object without its unreadable fields.
    pub fn readable_part(self) -> Result<K, String> {
        self.object.map_err(|_| self.fault.unwrap_or_default())
    }
}

impl<K> From<K> for Checked<K> {
    fn from(object: K) -> Self {
        Self { object: Ok(object), fault: None }
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Checked<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        if let Ok(object) = serde_json::from_str::<K>(text.get()) {
            return Ok(object.into());
        }
        // A tree has a limit on its depth, and the metadata of an object beyond it is still of use.
        let metadata = serde_json::from_str::<Identity>(text.get()).unwrap_or_default().metadata();
        let (object, fault) = match serde_json::from_str(text.get()) {
            Ok(tree) => read_leniently(tree),
            Err(error) => (None, Some(error.to_string())),
        };
        name_once(std::any::type_name::<K>(), &metadata, fault.as_deref().unwrap_or_default());
        Ok(Self { object: object.ok_or(metadata.into()), fault })
    }
}

/// Reads `tree`, leaving out each field that cannot be read. Returns the first such field with the result.
pub(crate) fn read_leniently<T: DeserializeOwned>(mut tree: Value) -> (Option<T>, Option<String>) {
    let mut fault = None;
    for _ in 0..MOST_FAULTS {
        let error = match serde_path_to_error::deserialize(&tree) {
            Ok(object) => return (Some(object), fault),
            Err(error) => error,
        };
        fault.get_or_insert_with(|| one_line(&error.to_string()));
        if remove(&mut tree, error.path()).is_none() {
            break;
        }
    }
    (None, fault)
}

/// Removes the value at `path`. A time that is only too late is moved instead, since it means "never".
fn remove(tree: &mut Value, path: &Path) -> Option<()> {
    fn child<'v>(parent: &'v mut Value, step: &Segment) -> Option<&'v mut Value> {
        match step {
            Segment::Seq { index } => parent.get_mut(index),
            Segment::Map { key } => parent.get_mut(key),
            _ => None,
        }
    }
    let steps = Vec::from_iter(path);
    let (last, above) = steps.split_last()?;
    let parent = above.iter().try_fold(tree, |parent, step| child(parent, step))?;
    let value = child(parent, last)?;
    if value.as_str().is_some_and(|text| text.starts_with("9999-12-3") && text != LATEST_TIME) {
        *value = LATEST_TIME.into();
        return Some(());
    }
    match last {
        Segment::Seq { index } => drop(parent.as_array_mut()?.remove(*index)),
        Segment::Map { key } => drop(parent.as_object_mut()?.remove(key)),
        _ => return None,
    }
    Some(())
}

fn name_once(rust_type: &str, metadata: &ObjectMeta, fault: &str) {
    static NAMED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    let kind = rust_type.trim_end_matches('>').rsplit("::").next().unwrap_or_default();
    let path = Vec::from_iter([&metadata.namespace, &metadata.name].into_iter().flatten().cloned()).join("/");
    let mut named = NAMED.lock().unwrap_or_else(PoisonError::into_inner);
    if named.len() >= MOST_NAMED {
        named.clear();
    }
    if named.insert(fingerprint(&[kind, &path, fault])) {
        tracing::warn!("{kind} {path} has a field that cannot be read: {fault}");
    }
}

/// The metadata that the API server vouches for.
#[derive(Default, Deserialize)]
struct Identity {
    metadata: Names,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

impl Identity {
    fn metadata(self) -> ObjectMeta {
        let Names { name, namespace, uid, resource_version } = self.metadata;
        ObjectMeta { name, namespace, uid, resource_version, ..ObjectMeta::default() }
    }
}

/// The same collection as `api`, read one object at a time.
pub(crate) fn checked<K: Resource + Clone>(api: &Api<K>) -> Api<Checked<K>> {
    Api::all_with(api.clone().into_client(), &api.resource_url().to_owned())
}

/// The dynamic type is the URL of the collection, which is all that a request needs.
impl<K: Resource> Resource for Checked<K> {
    type DynamicType = String;
    type Scope = K::Scope;

    fn url_path(url: &String, _namespace: Option<&str>) -> String {
        url.clone()
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn kind(_: &String) -> Cow<'_, str> {
        "".into()
    }

    fn group(_: &String) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &String) -> Cow<'_, str> {
        "".into()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        "".into()
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.as_ref().map_or_else(|metadata| metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.object.as_mut().map_or_else(|metadata| metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::{ResourceExt, core::ObjectList};
    use models::shadow::BottlerocketShadow;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_yields_every_pod_and_names_the_field_that_it_cannot_read() {
        let pod =
            |name, time| json!({"metadata": {"name": name, "deletionTimestamp": time}, "spec": {"nodeName": "a"}});
        let items = [pod("late", "9999-12-31T23:59:59Z"), pod("odd", "soon"), pod("good", "2026-01-01T00:00:00Z")];
        let list: ObjectList<Checked<Pod>> =
            serde_json::from_str(&json!({"metadata": {}, "items": items}).to_string()).unwrap();
        let faults = Vec::from_iter(list.iter().map(|pod| pod.fault.as_deref()?.split(':').next()));
        assert_eq!(faults, [Some("metadata.deletionTimestamp"), Some("metadata.deletionTimestamp"), None]);
        let pods = Vec::from_iter(list.into_iter().map(|pod| pod.readable_part().unwrap()));
        assert!(pods.iter().all(|pod| pod.spec.is_some()));
        assert_eq!(json!(pods[0].metadata.deletion_timestamp), LATEST_TIME);
    }

    #[test]
    fn an_object_that_is_nothing_without_the_field_keeps_its_name() {
        let text = r#"{"metadata": {"name": "brs-a"}, "spec": {"state": "Dreaming"}}"#;
        let shadow: Checked<BottlerocketShadow> = serde_json::from_str(text).unwrap();
        assert_eq!(shadow.name_any(), "brs-a");
        assert!(shadow.whole().unwrap_err().starts_with("spec.state: unknown variant `Dreaming`"));
    }
}
