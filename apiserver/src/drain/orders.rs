//! The object that admits a drain: the shadow for an update, and the NodeOperation for other work. An attempt goes in. Its
//! admission and its commit come out, and a new commit goes back to the same object.

use models::{
    operation::{NodeOperation, OperationType},
    shadow::{BottlerocketShadow, BottlerocketShadowSpec, Commit},
};

use super::DrainApi;
use crate::{AgentNode, Error};

pub(super) struct Orders {
    /// The admission, in the form of a shadow's spec.
    pub spec: BottlerocketShadowSpec,
    /// The shadow has the agent's progress for every kind of work.
    pub shadow: BottlerocketShadow,
    operation: Option<NodeOperation>,
}

impl Orders {
    /// Reads the orders for `attempt`. The Node must have been read first; `DrainPermit::of` says why.
    pub async fn read(api: &impl DrainApi, node: &AgentNode, attempt: Option<&str>) -> Result<Self, Error> {
        let shadow = api.shadow().await?;
        if attempt.and_then(OperationType::of_attempt).is_none() {
            return Ok(Self { spec: shadow.spec.clone(), shadow, operation: None });
        }
        // A request that is deleted or changed admits nothing more, even if no controller runs to cancel its attempt.
        let operation = api.operation().await?.filter(|operation| operation.is_wanted(&node.boot_id));
        let spec = operation.as_ref().and_then(|operation| operation.orders(&node.uid)).unwrap_or_default();
        Ok(Self { spec, shadow, operation })
    }

    /// The stored commit of `attempt`.
    pub fn commit(&self, attempt: &str) -> Option<&Commit> {
        let stored = match &self.operation {
            Some(operation) => &operation.status.as_ref()?.commit,
            None => &self.shadow.status.as_ref()?.commit,
        };
        stored.as_ref().filter(|commit| commit.attempt == attempt)
    }

    /// Stores a commit. The write is conditional on the object that admits the drain, so either it or a cancellation wins.
    pub async fn write_commit(&self, api: &impl DrainApi, commit: &Commit) -> Result<(), Error> {
        if let Some(operation) = &self.operation {
            let mut status = operation.status.clone().unwrap_or_default();
            status.commit = Some(commit.clone());
            return api.write_operation_status(operation, &status).await;
        }
        // Brupop 1.4's controller writes no admission and never cancels, so under it there is no race to decide.
        if self.spec.admission.is_some()
            && let Some(mut status) = self.shadow.status.clone()
        {
            status.commit = Some(commit.clone());
            api.write_status(&self.shadow, &status).await?;
        }
        Ok(())
    }

    /// The version that the node is being updated to. It is empty under Brupop 1.4's controller, which gives no orders.
    pub fn version(&self) -> String {
        self.spec.order().map(|order| order.version.to_string()).unwrap_or_default()
    }
}
