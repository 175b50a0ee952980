//! Writing annotations. Edits of Nodes, policies and the ledger go in, and output that lists each of them comes out.

use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
};
use models::{names, policy::UpdatePolicy};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use service::client::with_timeout;

use crate::{
    cluster::Cluster,
    display::object_reference,
    output::{Output, Style},
};

/// A change to one annotation.
pub(super) struct Edit<'a> {
    key: &'a str,
    /// `None` becomes `null` in the merge patch, which removes the annotation.
    value: Option<&'a str>,
}

impl<'a> Edit<'a> {
    pub fn set(key: &'a str, value: &'a str) -> Self {
        Self { key, value: Some(value) }
    }

    pub fn remove(key: &'a str) -> Self {
        Self { key, value: None }
    }
}

/// Makes edits, and records a line such as `node/a is held` for each. The words after the name are its `effect`.
pub(super) struct Annotator<'a> {
    cluster: &'a Cluster,
    output: Output,
    changed: Vec<Value>,
}

impl<'a> Annotator<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, output: Output::default(), changed: Vec::new() }
    }

    pub async fn node(&mut self, name: &str, edit: Edit<'_>, effect: &str) -> Result<()> {
        let nodes = self.cluster.all::<Node>();
        self.patch(nodes, name, edit, effect).await
    }

    pub async fn policy(&mut self, name: &str, edit: Edit<'_>, effect: &str) -> Result<()> {
        let policies = self.cluster.all::<UpdatePolicy>();
        self.patch(policies, name, edit, effect).await
    }

    pub async fn ledger(&mut self, edit: Edit<'_>, effect: &str) -> Result<()> {
        let config_maps = self.cluster.namespaced::<ConfigMap>();
        self.patch(config_maps, names::LEDGER, edit, effect).await
    }

    /// Adds a line about something that the command has not changed.
    pub fn warn(&mut self, text: &str) {
        self.output.line(Style::Heading, text);
    }

    pub fn into_output(self) -> Output {
        let mut output = self.output;
        output.json = json!({"changed": self.changed});
        output
    }

    async fn patch<K>(&mut self, api: Api<K>, name: &str, edit: Edit<'_>, effect: &str) -> Result<()>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let Edit { key, value } = edit;
        let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
        let params = PatchParams { field_manager: Some("kubectl-brs".into()), ..PatchParams::default() };
        // Only the metadata is read back, so an object that is otherwise unreadable can still be paused or held.
        with_timeout(api.patch_metadata(name, &params, &patch)).await?;

        let kind = K::kind(&()).to_lowercase();
        self.output.line(Style::Plain, format!("{kind}/{name} {effect}"));
        self.changed.push(object_reference::<K>(name));
        Ok(())
    }
}
