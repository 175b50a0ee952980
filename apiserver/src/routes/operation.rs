//! The route by which an agent answers the NodeOperation of its node. An authenticated request goes in, and a write to the
//! operation's status comes out.
//!
//! The request names no node. The operation is the one with the name of the caller's own, and an agent can create none.

use hyper::body::Incoming;
use kube::ResourceExt;
use models::protocol::OperationAnswer;

use super::{
    AppState,
    body::read_agent_json,
    response::{self, Response},
};
use crate::{Error, caller::Caller, node_client::retry_on_conflict};

/// Stores that the caller's agent knows operations, so that the controller may give its node a slot.
pub(super) async fn answer(caller: Caller, state: &AppState, body: Incoming) -> Result<Response, Error> {
    let answer: OperationAnswer = read_agent_json(body).await?;
    let node_client = state.node_client(caller);
    let node = node_client.node().await?;
    retry_on_conflict(async || {
        let operation =
            node_client.operation().await?.filter(|operation| operation.uid().as_ref() == Some(&answer.uid));
        let operation = operation.ok_or(Error::NotFound("the node has no such NodeOperation"))?;
        if !operation.awaits_answer(&node.uid, &node.boot_id) {
            return Ok(());
        }
        let mut status = operation.status.clone().unwrap_or_default();
        status.node_uid = Some(node.uid.clone());
        node_client.write_operation_status(&operation, &status).await
    })
    .await?;
    Ok(response::json(&answer))
}
