//! The part of a direct cleanup that concerns NodeOperations. An operation goes in. Advice on what only a person can end
//! comes out, or the writes that withdraw its admission and its finalizer.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use models::{
    operation::{NodeOperation, OperationType},
    shadow::{BottlerocketShadow, Step},
};
use planner::cluster::{Node, Operation};
use serde_json::json;
use service::client::{self, has_code};

use crate::cluster::Cluster;

/// The operations by the names of their nodes, or why one cannot be read.
pub(super) type Operations = BTreeMap<String, Result<Operation, String>>;

pub(super) async fn read(cluster: &Cluster) -> Result<Operations> {
    let listed = match client::list_checked(cluster.all::<NodeOperation>(), ListParams::default()).await {
        // The CRD may have been deleted already, and a role may be older than it. `caveat` covers a node that is claimed.
        Err(error) if has_code(&error, 404) || has_code(&error, 403) => Vec::new(),
        listed => listed.context("cannot read the NodeOperations")?,
    };
    Ok(listed.into_iter().map(|stored| (stored.name_any(), stored.whole().map(Operation::from))).collect())
}

/// Why the node must not be uncordoned now, if it is out of service for an operation.
pub(super) fn caveat(
    name: &str,
    node: &Node,
    operation: Option<&Operation>,
    shadow: Option<&BottlerocketShadow>,
) -> Option<String> {
    let record = &node.marks.as_ref().ok()?.record;
    let attempt = record.drain.as_ref().filter(|_| record.returned_at.is_none())?.attempt.as_str();
    let type_ = OperationType::of_attempt(attempt)?;
    let Some(operation) = operation.filter(|operation| operation.owns(attempt)) else {
        return Some(format!(
            "it is out of service for a {} whose NodeOperation cannot be read; make sure that is over",
            type_.noun()
        ));
    };
    let commit = operation.status.commit.as_ref().filter(|commit| commit.attempt == attempt)?;
    if type_ == OperationType::Reboot {
        let progress = shadow.and_then(|shadow| shadow.status.as_ref()?.progress(attempt));
        let may_reboot =
            commit.boot_id == node.boot_id && progress.is_none_or(|progress| progress.step != Step::Undone);
        return may_reboot.then(|| "its host may be about to reboot; wait for that".into());
    }
    if !operation.deleting {
        return Some(format!("it is in maintenance; once that is over, run `kubectl brs maintenance end {name}`"));
    }
    node.ready_since.is_none().then(|| "its maintenance has ended, but it is not Ready; switch it on".into())
}

/// Withdraws the admission, and then the finalizer. The first write is conditional on the operation being unchanged, so no
/// drain can commit while the node is being uncordoned. A request that the controller has made is then deleted.
pub(super) async fn release(cluster: &Cluster, name: &str, operation: &Operation) -> kube::Result<()> {
    let operations = cluster.all::<NodeOperation>();
    let mut version = operation.resource_version.clone();
    if operation.status.admission.is_some() {
        let mut status = operation.status.clone();
        status.admission = None;
        status.step_since = None;
        status.commit = None;
        // The phase and `Ready` would go on saying that the node is empty.
        status.phase = None;
        status.reason = None;
        status.message = Some("`kubectl brs cleanup` has returned the node to service".into());
        status.conditions.clear();
        let written = client::update(&operations, name, &version, "status", Some(&operation.status), &status).await?;
        version = written.resource_version().unwrap_or_default();
    }
    if operation.has_finalizer() {
        let metadata = json!({"resourceVersion": version, "finalizers": operation.finalizers_with_ours(false)});
        client::merge(&operations, name, &json!({"metadata": metadata})).await?;
    }
    if operation.is_automatic && !operation.deleting {
        client::with_timeout(operations.delete(name, &DeleteParams::default())).await?;
    }
    Ok(())
}
