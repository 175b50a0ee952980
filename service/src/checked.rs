//! Reading objects one at a time: an object's JSON goes in, and as much of it as can be read comes out.
//!
//! A list or a watch of plain objects fails as a whole at the first object that cannot be read. A list or a watch of
//! [`Checked`] objects carries on, and logs that object once.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

use kube::{Api, Resource, core::ObjectMeta};
use models::text::fingerprint;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use crate::{
    lenient::{PartlyRead, read_leniently},
    unparsed::Unparsed,
};

/// How many unreadable objects are remembered, so that each is logged only once.
const MAX_LOGGED: usize = 1000;

/// An object of which some fields may be unreadable.
#[derive(Clone, Debug)]
pub struct Checked<K> {
    /// The object without its unreadable fields, or only its metadata if it cannot do without one of them.
    object: Result<K, Box<ObjectMeta>>,
    /// The first field that could not be read, and why.
    fault: Option<String>,
}

impl<K> Checked<K> {
    /// The object if all of it could be read, and otherwise the reason why not.
    pub fn whole(self) -> Result<K, String> {
        if let Some(fault) = self.fault {
            return Err(fault);
        }
        self.readable_part()
    }

    /// Borrows the object, if all of it could be read.
    pub fn as_whole(&self) -> Option<&K> {
        if self.fault.is_some() {
            return None;
        }
        self.object.as_ref().ok()
    }

    /// The object without its unreadable fields, or the reason why there is no such object.
    pub fn readable_part(self) -> Result<K, String> {
        match self.object {
            Ok(object) => Ok(object),
            Err(_) => Err(self.fault.unwrap_or_default()),
        }
    }
}

impl<K> From<K> for Checked<K> {
    fn from(object: K) -> Self {
        Self { object: Ok(object), fault: None }
    }
}

impl<K: DeserializeOwned> Checked<K> {
    pub(crate) fn parse(unparsed: &Unparsed) -> Self {
        if let Ok(object) = serde_json::from_str::<K>(unparsed.text()) {
            return object.into();
        }
        let read: PartlyRead<K> = match serde_json::from_str(unparsed.text()) {
            Ok(tree) => read_leniently(tree),
            Err(error) => PartlyRead { value: None, fault: Some(error.to_string()) },
        };
        // The metadata comes from the text, since an object may be nested too deeply to become a JSON tree.
        let metadata = unparsed.meta();
        warn_once(std::any::type_name::<K>(), metadata, read.fault.as_deref().unwrap_or_default());
        let object = read.value.ok_or_else(|| Box::new(metadata.clone()));
        Self { object, fault: read.fault }
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Checked<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::parse(&Unparsed::deserialize(deserializer)?))
    }
}

/// Logs that an object has an unreadable field, unless the same fault of the same object has been logged before.
fn warn_once(rust_type: &str, metadata: &ObjectMeta, fault: &str) {
    static LOGGED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

    // The kind is the last word of the type's name, as in `k8s_openapi::api::core::v1::Pod`.
    let kind = rust_type.trim_end_matches('>').rsplit("::").next().unwrap_or_default();
    let parts: Vec<&str> = [metadata.namespace.as_deref(), metadata.name.as_deref()].into_iter().flatten().collect();
    let path = parts.join("/");

    let mut logged = LOGGED.lock().unwrap_or_else(PoisonError::into_inner);
    if logged.len() >= MAX_LOGGED {
        logged.clear();
    }
    let is_new = logged.insert(fingerprint(&[kind, &path, fault]));
    if is_new {
        tracing::warn!("{kind} {path} has a field that cannot be read: {fault}");
    }
}

/// The same collection as `api`, read one object at a time.
pub(crate) fn checked<K: Resource + Clone>(api: &Api<K>) -> Api<Checked<K>> {
    let client = api.clone().into_client();
    let url = api.resource_url().to_owned();
    Api::all_with(client, &url)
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
        match &self.object {
            Ok(object) => object.meta(),
            Err(metadata) => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match &mut self.object {
            Ok(object) => object.meta_mut(),
            Err(metadata) => metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::{ResourceExt, core::ObjectList};
    use models::shadow::BottlerocketShadow;
    use serde_json::json;

    use super::*;
    use crate::lenient::LATEST_TIME;

    #[test]
    fn a_list_yields_every_pod_and_names_the_field_that_it_cannot_read() {
        let pod =
            |name, time| json!({"metadata": {"name": name, "deletionTimestamp": time}, "spec": {"nodeName": "a"}});
        let items = [pod("late", "9999-12-31T23:59:59Z"), pod("odd", "soon"), pod("good", "2026-01-01T00:00:00Z")];
        let text = json!({"metadata": {}, "items": items}).to_string();
        let list: ObjectList<Checked<Pod>> = serde_json::from_str(&text).unwrap();

        let faults = Vec::from_iter(list.iter().map(|pod| pod.fault.as_deref()?.split(':').next()));
        assert_eq!(faults, [Some("metadata.deletionTimestamp"), Some("metadata.deletionTimestamp"), None]);

        let pods = Vec::from_iter(list.into_iter().map(|pod| pod.readable_part().unwrap()));
        assert!(pods.iter().all(|pod| pod.spec.is_some()));
        assert_eq!(json!(pods[0].metadata.deletion_timestamp), LATEST_TIME);
    }

    #[test]
    fn an_object_with_an_unreadable_required_field_keeps_its_name() {
        let text = r#"{"metadata": {"name": "brs-a"}, "spec": {"state": "Dreaming"}}"#;
        let shadow: Checked<BottlerocketShadow> = serde_json::from_str(text).unwrap();
        assert_eq!(shadow.name_any(), "brs-a");
        assert!(shadow.whole().unwrap_err().starts_with("spec.state: unknown variant `Dreaming`"));
    }
}
