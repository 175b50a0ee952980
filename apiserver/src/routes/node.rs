//! What an agent may have done to its Node.

use actix_web::{
    HttpResponse,
    web::{Data, Json, Payload},
};
use models::{
    marks::{DrainRecord, Mark, Marks},
    protocol::{DrainProgress, DrainRequest, SavedSettings},
    version,
};

use super::json;
use crate::{
    auth::Caller,
    cluster::{Cluster, OwnNode, retry_on_conflict},
    drain::{self, Leave, Live},
    error::Error,
};

const NOT_ADMITTED: &str = "the controller has not admitted this node to a drain";

pub(super) async fn advance_drain(
    caller: Caller,
    cluster: Data<Cluster>,
    payload: Payload,
) -> Result<Json<DrainProgress>, Error> {
    let DrainRequest { attempt } = json(payload).await?;
    drain::advance(&Live { cluster: &cluster, caller: &caller }, Some(&attempt)).await.map(Json)
}

/// Brupop's agent reboots on any success, so this does not answer until the drain is over, one way or the other.
pub(super) async fn cordon_and_drain(caller: Caller, cluster: Data<Cluster>) -> Result<HttpResponse, Error> {
    loop {
        match drain::advance(&Live { cluster: &cluster, caller: &caller }, None).await? {
            DrainProgress::Waiting { .. } => {}
            DrainProgress::Committed(_) => return Ok(HttpResponse::Ok().finish()),
            DrainProgress::Failed(failure) => return Err(Error::Refused(failure.message)),
            DrainProgress::NotAdmitted => return Err(Error::Forbidden(NOT_ADMITTED.into())),
        }
    }
}

pub(super) async fn exclude_from_lb(caller: Caller, cluster: Data<Cluster>) -> Result<HttpResponse, Error> {
    edit_marks(&cluster, &caller, async |_, marks| {
        let shadow = cluster.shadow(&caller).await?;
        let leave = Leave::of(&shadow.spec, shadow.status.as_ref(), marks, None)
            .ok_or(Error::Forbidden(NOT_ADMITTED.into()))?;
        marks.add(Mark::LoadBalancerExclusion);
        marks.record.drain.get_or_insert(DrainRecord { attempt: leave.attempt, ..DrainRecord::default() });
        Ok(())
    })
    .await?;
    Ok(HttpResponse::Ok().finish())
}

pub(super) async fn uncordon(caller: Caller, cluster: Data<Cluster>) -> Result<HttpResponse, Error> {
    remove(&cluster, &caller, Mark::Cordon).await
}

pub(super) async fn remove_exclusion_from_lb(caller: Caller, cluster: Data<Cluster>) -> Result<HttpResponse, Error> {
    remove(&cluster, &caller, Mark::LoadBalancerExclusion).await
}

async fn remove(cluster: &Cluster, caller: &Caller, mark: Mark) -> Result<HttpResponse, Error> {
    edit_marks(cluster, caller, async |node, marks| {
        let shadow = match cluster.shadow(caller).await {
            Err(Error::NotFound(_)) => None,
            shadow => Some(shadow?),
        };
        if shadow.as_ref().is_some_and(|shadow| shadow.may_reboot(&node.boot_id)) {
            return Err(Error::Refused("the node is committed to a reboot that has not happened yet".into()));
        }
        if shadow.is_some_and(|shadow| shadow.spec.may_have_brupops_cordon()) {
            marks.inherit(mark);
        }
        marks.remove(mark);
        if marks.record.claim.is_none() && !Mark::OUT_OF_SERVICE.into_iter().any(|mark| marks.owns(mark)) {
            marks.record.drain = None;
        }
        Ok(())
    })
    .await?;
    Ok(HttpResponse::Ok().finish())
}

pub(super) async fn save_settings(
    caller: Caller,
    cluster: Data<Cluster>,
    payload: Payload,
) -> Result<Json<Option<SavedSettings>>, Error> {
    let saved: SavedSettings = json(payload).await?;
    for lock in [&saved.theirs.version_lock, &saved.ours.version_lock].into_iter().filter(|lock| *lock != "latest") {
        version::parse(lock).map_err(|bad| Error::Malformed(format!("version_lock: {bad}")))?;
    }
    // What is there stays: after a crash the agent might take its own pin for the owner's setting.
    let marks = edit_marks(&cluster, &caller, async |_, marks| {
        if marks.record.host_settings.is_none() {
            // An agent whose watch lags must not pin its host after the operator has been found ready to remove.
            let spec = cluster.shadow(&caller).await?.spec;
            if spec.order().is_none() && !spec.look_past_waves {
                return Err(Error::Refused("no order needs the host's settings changed".into()));
            }
            marks.record.host_settings = Some(saved.clone());
        }
        Ok(())
    });
    Ok(Json(marks.await?.record.host_settings))
}

pub(super) async fn forget_settings(
    caller: Caller,
    cluster: Data<Cluster>,
    payload: Payload,
) -> Result<Json<Option<SavedSettings>>, Error> {
    let done_with: SavedSettings = json(payload).await?;
    let marks = edit_marks(&cluster, &caller, async |_, marks| {
        marks.record.host_settings.take_if(|saved| *saved == done_with);
        Ok(())
    });
    Ok(Json(marks.await?.record.host_settings))
}

async fn edit_marks(
    cluster: &Cluster,
    caller: &Caller,
    edit: impl AsyncFn(&OwnNode, &mut Marks) -> Result<(), Error>,
) -> Result<Marks, Error> {
    retry_on_conflict(async || {
        let node = cluster.node(caller).await?;
        let mut marks = node.marks.clone();
        edit(&node, &mut marks).await?;
        if marks != node.marks {
            cluster.write_marks(&node, &marks).await?;
        }
        Ok(marks)
    })
    .await
}
