//! An object that is still the JSON which the API server has sent. That text goes in, and the object's identity comes out.
//!
//! A parsed object takes far more memory than its text, not least for its `managedFields`. So a watch holds each page
//! of its list in this form, and parses one object at a time.

use std::{borrow::Cow, sync::OnceLock};

use kube::{
    Api, Resource,
    core::{DynamicResourceScope, ObjectMeta},
};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Clone, Debug)]
pub(crate) struct Unparsed {
    text: Box<RawValue>,
    /// The identity is read when it is first asked for. kube's watcher asks only for that of a changed object.
    identity: OnceLock<Box<ObjectMeta>>,
}

impl Unparsed {
    /// The same collection as `api`, with objects that are not parsed. They come whole, even if `K` is only metadata.
    pub fn api<K: Resource + Clone>(api: &Api<K>) -> Api<Self> {
        Api::all_with(api.clone().into_client(), &api.resource_url().to_owned())
    }

    pub fn text(&self) -> &str {
        self.text.get()
    }

    fn read_identity(&self) -> Box<ObjectMeta> {
        let object: IdentityOnly = serde_json::from_str(self.text()).unwrap_or_default();
        let Identity { name, namespace, uid, resource_version } = object.metadata;
        Box::new(ObjectMeta { name, namespace, uid, resource_version, ..ObjectMeta::default() })
    }
}

impl<'de> Deserialize<'de> for Unparsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { text: Box::deserialize(deserializer)?, identity: OnceLock::new() })
    }
}

#[derive(Default, Deserialize)]
struct IdentityOnly {
    metadata: Identity,
}

/// The metadata that the API server validates, and that can therefore always be read.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

/// The dynamic type is the URL of the collection, which is all that a request needs.
impl Resource for Unparsed {
    type DynamicType = String;
    type Scope = DynamicResourceScope;

    fn meta(&self) -> &ObjectMeta {
        self.identity.get_or_init(|| self.read_identity())
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.meta();
        self.identity.get_mut().unwrap_or_else(|| unreachable!("`meta` has read the identity"))
    }

    fn url_path(url: &String, _namespace: Option<&str>) -> String {
        url.clone()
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
}

#[cfg(test)]
mod tests {
    use kube::{ResourceExt, api::WatchEvent};

    use super::*;

    #[test]
    fn a_watch_can_resume_after_an_object_that_is_too_deep_to_parse() {
        let spec = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let object = format!(r#"{{"spec": {spec}, "metadata": {{"name": "a", "resourceVersion": "7", "labels": 3}}}}"#);
        let event = format!(r#"{{"type": "MODIFIED", "object": {object}}}"#);
        let WatchEvent::<Unparsed>::Modified(unparsed) = serde_json::from_str(&event).unwrap() else { unreachable!() };
        assert_eq!(unparsed.text(), object);
        assert_eq!(unparsed.name_any(), "a");
        assert_eq!(unparsed.resource_version().as_deref(), Some("7"));
    }
}
