//! The agent's watches of its Node, its shadow and its NodeOperation: watch events go in, and an up-to-date [`View`] comes out.

use futures::{
    FutureExt, StreamExt,
    stream::{self, LocalBoxStream},
};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};
use models::{names, operation::NodeOperation, shadow::BottlerocketShadow, time::Time};
use service::Checked;

use crate::view::View;

/// The new state of a watched object, which is `None` if the object does not exist.
enum Change {
    Node(Option<Box<Node>>),
    Shadow(Option<Box<Checked<BottlerocketShadow>>>),
    Operation(Option<Box<Checked<NodeOperation>>>),
}

pub(crate) struct Watches {
    changes: LocalBoxStream<'static, Change>,
    pub view: View,
}

impl Watches {
    pub fn start(client: &Client, namespace: &str, node_name: &str) -> Self {
        let node_api: Api<Node> = Api::all(client.clone());
        let nodes = service::watch_one(node_api, node_name, "this agent's Node");
        let node_changes = nodes.map(|node| Change::Node(node.map(Box::new)));

        let shadow_api: Api<BottlerocketShadow> = Api::namespaced(client.clone(), namespace);
        let shadow_name = names::shadow_name(node_name);
        let shadows = service::watch_one_checked(shadow_api, &shadow_name, "this node's BottlerocketShadow");
        let shadow_changes = shadows.map(|shadow| Change::Shadow(shadow.map(Box::new)));

        let operation_api: Api<NodeOperation> = Api::all(client.clone());
        let operations = service::watch_one_optional(operation_api, node_name, "this node's NodeOperation");
        let operation_changes = operations.map(|operation| Change::Operation(operation.map(Box::new)));

        let changes = stream::select(stream::select(node_changes, shadow_changes), operation_changes).boxed_local();
        Self { changes, view: View::default() }
    }

    /// Applies the events that have already arrived, without waiting.
    pub fn catch_up(&mut self) {
        while let Some(Some(change)) = self.changes.next().now_or_never() {
            self.apply(change);
        }
    }

    /// Waits until the view has changed.
    pub async fn changed(&mut self) {
        let before = self.view.clone();
        while self.view == before {
            match self.changes.next().await {
                Some(change) => self.apply(change),
                None => std::future::pending().await,
            }
        }
    }

    /// Waits until the view has changed, but not beyond `deadline`.
    pub async fn changed_or_deadline(&mut self, deadline: Time) {
        tokio::select! {
            () = self.changed() => {}
            () = service::sleep_until(Some(deadline)) => {}
        }
    }

    /// Waits until the shadow's spec or the operation's admission has changed.
    pub async fn spec_changed(&mut self) {
        let specs = |view: &View| {
            let orders = view.orders_for_this_node();
            [orders.spec, orders.operation.spec]
        };
        let before = specs(&self.view);
        while specs(&self.view) == before {
            self.changed().await;
        }
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Node(node) => self.view.set_node(node.as_deref()),
            Change::Shadow(shadow) => self.view.set_shadow(shadow.map(|boxed| *boxed)),
            Change::Operation(operation) => self.view.set_operation(operation.map(|boxed| *boxed)),
        }
    }
}
