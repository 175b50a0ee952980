//! An agent's own shadow.

use actix_web::web::{Data, Json, Payload};
use models::{
    names,
    protocol::MOST_VERSIONS,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    text::one_line,
    version::{self, Version},
};
use serde_json::{Value, json};
use service::client::{edit_status, has_code, post_params, with_timeout};

use super::json;
use crate::{
    auth::Caller,
    cluster::{Cluster, retry_on_conflict},
    error::Error,
};

pub(super) async fn create(caller: Caller, cluster: Data<Cluster>) -> Result<Json<BottlerocketShadow>, Error> {
    cluster.node(&caller).await?;
    let shadow = BottlerocketShadow::for_node(&caller.node, &caller.node_uid);
    match with_timeout(cluster.shadows().create(&post_params(), &shadow)).await {
        Err(error) if has_code(&error, 409) => cluster.shadow(&caller).await.map(Json),
        created => Ok(Json(created?)),
    }
}

pub(super) async fn report(
    caller: Caller,
    cluster: Data<Cluster>,
    payload: Payload,
) -> Result<Json<BottlerocketShadowStatus>, Error> {
    let reported = checked(json(payload).await?)?;
    if let Some(edit) = successor(&reported, &caller.node_uid)
        && edit_status(&cluster.shadows(), &names::shadow_name(&caller.node), edit).await.is_ok()
    {
        return Ok(Json(reported));
    }
    retry_on_conflict(async || {
        let shadow = cluster.shadow(&caller).await?;
        let mut status = shadow.status.clone().unwrap_or_default();
        if !status.take_report(reported.clone()) {
            return Err(Error::Refused("a later report has arrived already".into()));
        }
        cluster.write_status(&shadow, &status).await
    })
    .await?;
    Ok(Json(reported))
}

/// The usual case, which needs no read and loses no race with the controller: a patch that holds only if the shadow
/// is the caller's, and has the report just before this one.
fn successor(reported: &BottlerocketShadowStatus, node_uid: &str) -> Option<Value> {
    let previous = reported.agent.as_ref()?.sequence.checked_sub(1).filter(|previous| *previous > 0)?;
    Some(json!([
        {"op": "test", "path": "/metadata/ownerReferences/0/uid", "value": node_uid},
        {"op": "test", "path": "/status/agent/sequence", "value": previous},
        {"op": "add", "path": "/status/current_version", "value": reported.current_version},
        {"op": "add", "path": "/status/target_version", "value": reported.target_version},
        {"op": "add", "path": "/status/current_state", "value": reported.current_state},
        {"op": "add", "path": "/status/agent", "value": reported.agent},
    ]))
}

/// What a node says ends up in logs, terminals and notifications.
fn checked(mut status: BottlerocketShadowStatus) -> Result<BottlerocketShadowStatus, Error> {
    if let Some(field) = status.overlong_field() {
        return Err(Error::Malformed(format!("{field} is longer than {} bytes", version::LONGEST)));
    }
    for (field, text) in [("current_version", &status.current_version), ("target_version", &status.target_version)] {
        Version::parse(text).map_err(|error| Error::Malformed(format!("{field} is not a version: {error}")))?;
    }
    if let Some(report) = &mut status.agent {
        // Each of them gets an entry in the ledger.
        if report.available.len().max(report.held_by_waves.len()) > MOST_VERSIONS {
            return Err(Error::Malformed(format!("a report may list {MOST_VERSIONS} versions at most")));
        }
        let (detail, failure) =
            report.progress.as_mut().map(|progress| (&mut progress.detail, &mut progress.failure)).unzip();
        let message = failure.and_then(|failure| Some(&mut failure.as_mut()?.message));
        let texts = [Some(&mut report.flavor), report.version_lock.as_mut(), report.check_error.as_mut(), message];
        texts.into_iter().chain(detail.map(Option::as_mut)).flatten().for_each(|text| *text = one_line(text));
    }
    Ok(status)
}
