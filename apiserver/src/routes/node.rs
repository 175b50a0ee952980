//! The routes by which an agent changes its Node. An authenticated request goes in, and a drain or a change to the
//! Node's marks comes out.

use hyper::body::Incoming;
use models::{
    marks::{DrainRecord, Mark, Marks},
    operation::OperationType,
    protocol::{DrainProgress, DrainRequest, SavedSettings},
    version,
};

use super::{
    AppState,
    body::read_agent_json,
    response::{self, Response},
};
use crate::{
    AgentNode, Error,
    caller::Caller,
    drain::{self, DrainPermit, KubeDrainApi},
    node_client::{NodeClient, retry_on_conflict},
};

/// Carries the node's drain forward, and answers with how far it has come. The agent asks again until it is over.
pub(super) async fn advance_drain(caller: Caller, state: &AppState, body: Incoming) -> Result<Response, Error> {
    let DrainRequest { attempt } = read_agent_json(body).await?;
    let node_client = state.node_client(caller);
    let api = KubeDrainApi::new(&node_client, &state.eviction_limiter);
    let progress = drain::advance(&api, Some(&attempt)).await?;
    Ok(response::json(&progress))
}

/// Carries the node's drain forward, but not to its commit.
pub(super) async fn empty(caller: Caller, state: &AppState, body: Incoming) -> Result<Response, Error> {
    let DrainRequest { attempt } = read_agent_json(body).await?;
    let node_client = state.node_client(caller);
    let api = KubeDrainApi::new(&node_client, &state.eviction_limiter);
    Ok(response::json(&drain::advance_until_empty(&api, &attempt).await?))
}

/// Drains for Brupop 1.4's agent. That agent reboots on any success, so there is no answer until the drain is over.
pub(super) async fn cordon_and_drain(caller: Caller, state: &AppState) -> Result<Response, Error> {
    let node_client = state.node_client(caller);
    let api = KubeDrainApi::new(&node_client, &state.eviction_limiter);
    loop {
        match drain::advance(&api, None).await? {
            DrainProgress::Waiting { .. } => {}
            DrainProgress::Committed(_) => return Ok(response::empty()),
            DrainProgress::Failed(failure) => return Err(Error::Refused(failure.message)),
            DrainProgress::NotAdmitted => return Err(not_admitted()),
        }
    }
}

/// Takes the node out of load balancers for Brupop 1.4's agent, if the node may be drained.
pub(super) async fn exclude_from_lb(caller: Caller, state: &AppState) -> Result<Response, Error> {
    let node_client = state.node_client(caller);
    edit_marks(&node_client, async |_, marks| {
        let shadow = node_client.shadow().await?;
        let permit = DrainPermit::of(&shadow.spec, shadow.status.as_ref(), marks, None).ok_or_else(not_admitted)?;
        marks.add(Mark::LoadBalancerExclusion);
        if marks.record.drain.is_none() {
            marks.record.drain = Some(DrainRecord { attempt: permit.attempt, ..DrainRecord::default() });
        }
        Ok(())
    })
    .await?;
    Ok(response::empty())
}

fn not_admitted() -> Error {
    Error::Forbidden("the controller has not admitted this node to a drain".into())
}

pub(super) async fn uncordon(caller: Caller, state: &AppState) -> Result<Response, Error> {
    remove_mark(&state.node_client(caller), Mark::Cordon).await
}

pub(super) async fn remove_exclusion_from_lb(caller: Caller, state: &AppState) -> Result<Response, Error> {
    remove_mark(&state.node_client(caller), Mark::LoadBalancerExclusion).await
}

/// Removes a mark that takes the node out of service, unless somebody else put it there or a reboot is still to come.
async fn remove_mark(node_client: &NodeClient, mark: Mark) -> Result<Response, Error> {
    edit_marks(node_client, async |node, marks| {
        // Only the agent of Brupop 1.4 asks for this, and it cannot have been admitted for an operation.
        if marks.record.claim.as_deref().and_then(OperationType::of_attempt).is_some() {
            return Err(Error::Refused("the node is out of service for a NodeOperation".into()));
        }
        match node_client.shadow().await {
            Ok(shadow) => {
                if shadow.may_reboot(&node.boot_id) {
                    return Err(Error::Refused("the node is committed to a reboot that has not happened yet".into()));
                }
                if shadow.spec.may_have_brupops_cordon() {
                    marks.inherit(mark);
                }
            }
            // A node with no shadow is committed to nothing.
            Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        marks.remove(mark);

        let is_out_of_service = Mark::OUT_OF_SERVICE.into_iter().any(|mark| marks.owns(mark));
        if marks.record.claim.is_none() && !is_out_of_service {
            marks.record.drain = None;
        }
        Ok(())
    })
    .await?;
    Ok(response::empty())
}

/// Saves the host's update settings on the Node before the agent pins a version. Answers with what is saved there.
pub(super) async fn save_settings(caller: Caller, state: &AppState, body: Incoming) -> Result<Response, Error> {
    let settings: SavedSettings = read_agent_json(body).await?;
    check_version_lock(&settings.theirs.version_lock)?;
    check_version_lock(&settings.ours.version_lock)?;

    let node_client = state.node_client(caller);
    let marks = edit_marks(&node_client, async |_, marks| {
        // Settings that are saved already stay: after a crash the agent might take its own pin for the owner's setting.
        if marks.record.host_settings.is_some() {
            return Ok(());
        }
        // An agent whose watch lags must not pin its host after the operator has been found ready to remove.
        let spec = node_client.shadow().await?.spec;
        if spec.order().is_none() && !spec.look_past_waves {
            return Err(Error::Refused("no order needs the host's settings changed".into()));
        }
        marks.record.host_settings = Some(settings.clone());
        Ok(())
    })
    .await?;
    Ok(response::json(&marks.record.host_settings))
}

fn check_version_lock(version_lock: &str) -> Result<(), Error> {
    if version_lock != "latest"
        && let Err(bad_value) = version::parse(version_lock)
    {
        return Err(Error::Malformed(format!("version_lock: {bad_value}")));
    }
    Ok(())
}

/// Removes the saved settings from the Node, if they are those that the agent has restored. Answers with what is left.
pub(super) async fn forget_settings(caller: Caller, state: &AppState, body: Incoming) -> Result<Response, Error> {
    let restored: SavedSettings = read_agent_json(body).await?;
    let node_client = state.node_client(caller);
    let marks = edit_marks(&node_client, async |_, marks| {
        if marks.record.host_settings.as_ref() == Some(&restored) {
            marks.record.host_settings = None;
        }
        Ok(())
    })
    .await?;
    Ok(response::json(&marks.record.host_settings))
}

/// Reads the Node, lets `edit` change its marks, and writes them if they differ. After a conflict it starts again.
async fn edit_marks(
    node_client: &NodeClient,
    edit: impl AsyncFn(&AgentNode, &mut Marks) -> Result<(), Error>,
) -> Result<Marks, Error> {
    retry_on_conflict(async || {
        let node = node_client.node().await?;
        let mut marks = node.marks.clone();
        edit(&node, &mut marks).await?;
        if marks != node.marks {
            node_client.write_marks(&node, &marks).await?;
        }
        Ok(marks)
    })
    .await
}
