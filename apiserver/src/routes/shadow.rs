//! The routes by which an agent creates its shadow and reports to it. An authenticated request goes in, and a write
//! to the shadow comes out.

use hyper::body::Incoming;
use kube::ResourceExt;
use models::{
    linux::LinuxReport,
    protocol::MOST_VERSIONS,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    text::one_line,
    version::{self, Version},
};
use serde_json::json;
use service::client::{edit_status, has_code, merge, post_params, with_timeout};

use super::{
    AppState,
    body::read_agent_json,
    report_patch::next_report_patch,
    response::{self, Response},
};
use crate::{Error, caller::Caller, node_client::retry_on_conflict};

/// Creates the node's shadow, or answers with the one that exists.
pub(super) async fn create(caller: Caller, state: &AppState) -> Result<Response, Error> {
    let new_shadow = BottlerocketShadow::for_node(&caller.node_name, &caller.node_uid);
    let node_client = state.node_client(caller);
    // Reading the Node checks the UID that the shadow will name as its owner.
    node_client.node().await?;

    let created = with_timeout(node_client.shadows().create(&post_params(), &new_shadow)).await;
    let shadow = match created {
        Ok(shadow) => shadow,
        Err(error) if has_code(&error, 409) => node_client.shadow().await?,
        Err(error) => return Err(error.into()),
    };
    Ok(response::json(&shadow))
}

/// Writes the agent's report to the shadow's status, unless a later report is there already.
pub(super) async fn report(caller: Caller, state: &AppState, body: Incoming) -> Result<Response, Error> {
    let mut reported: BottlerocketShadowStatus = read_agent_json(body).await?;
    validate(&reported)?;
    sanitize(&mut reported);

    let node_client = state.node_client(caller);
    if let Some(patch) = next_report_patch(&reported, &node_client.caller.node_uid) {
        let patched = edit_status(&node_client.shadows(), &node_client.shadow_name(), patch).await;
        if patched.is_ok() {
            return Ok(response::json(&reported));
        }
    }
    retry_on_conflict(async || {
        let shadow = node_client.shadow().await?;
        let mut status = shadow.status.clone().unwrap_or_default();
        let is_latest = status.take_report(reported.clone());
        if !is_latest {
            return Err(Error::Refused("a later report has arrived already".into()));
        }
        node_client.write_status(&shadow, &status).await
    })
    .await?;
    Ok(response::json(&reported))
}

/// Stores what the agent of a Linux node knows of its host.
pub(super) async fn report_linux_host(caller: Caller, state: &AppState, body: Incoming) -> Result<Response, Error> {
    let report = read_agent_json::<LinuxReport>(body).await?.bounded();
    let node_client = state.node_client(caller);
    if !node_client.node().await?.is_linux {
        return Err(Error::Forbidden("the node is not labelled as a Linux node".into()));
    }
    // The UID keeps the report off the shadow of a later Node. The agent sees if a delayed report replaces a later one.
    let uid = node_client.shadow().await?.uid();
    let patch = json!({"metadata": {"uid": uid, "annotations": report.annotations()}});
    merge(&node_client.shadows(), &node_client.shadow_name(), &patch).await?;
    Ok(response::json(&report))
}

/// Refuses a report that has an overlong field, a version that is not one, or too many versions.
fn validate(status: &BottlerocketShadowStatus) -> Result<(), Error> {
    if let Some(field) = status.overlong_field() {
        return Err(Error::Malformed(format!("{field} is longer than {} bytes", version::LONGEST)));
    }
    validate_version("current_version", &status.current_version)?;
    validate_version("target_version", &status.target_version)?;
    // The lists of versions are bounded because each version gets an entry in the ledger.
    if let Some(report) = &status.agent
        && report.available.len().max(report.held_by_waves.len()) > MOST_VERSIONS
    {
        return Err(Error::Malformed(format!("a report may list {MOST_VERSIONS} versions at most")));
    }
    Ok(())
}

fn validate_version(field: &str, text: &str) -> Result<(), Error> {
    match Version::parse(text) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::Malformed(format!("{field} is not a version: {error}"))),
    }
}

/// Reduces each free text of a report to one line, since what a node says ends up in logs, terminals and notifications.
fn sanitize(status: &mut BottlerocketShadowStatus) {
    let Some(report) = &mut status.agent else { return };
    report.flavor = one_line(&report.flavor);
    report.version_lock = report.version_lock.as_deref().map(one_line);
    report.check_error = report.check_error.as_deref().map(one_line);

    let Some(progress) = &mut report.progress else { return };
    progress.detail = progress.detail.as_deref().map(one_line);
    if let Some(failure) = &mut progress.failure {
        failure.message = one_line(&failure.message);
    }
}
