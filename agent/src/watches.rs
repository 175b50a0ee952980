//! The agent's view of the cluster: its own Node, and its own shadow.

use futures::{
    FutureExt, StreamExt,
    stream::{self, LocalBoxStream},
};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use models::{
    marks::{Mark, Marks},
    names,
    protocol::SavedSettings,
    shadow::{self, BottlerocketShadow, BottlerocketShadowStatus},
    version::{self, Version},
};
use service::Checked;

use crate::machine::Orders;

enum Change {
    Node(Option<Box<Node>>),
    Shadow(Option<Box<Checked<BottlerocketShadow>>>),
}

pub(crate) struct Watches {
    changes: LocalBoxStream<'static, Change>,
    pub view: View,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct View {
    pub orders: Orders,
    pub node: Option<OwnNode>,
    /// Whether the shadow has been looked for yet.
    pub shadow_known: bool,
    /// The agent's part of the status. The controller's part changes often, and is nothing to act on.
    pub status: Option<BottlerocketShadowStatus>,
    shadow_owner: Option<String>,
    /// Why the shadow cannot be read. The rest of the view is then as it was before.
    shadow_fault: Option<String>,
    /// Why the Node's marks cannot be read.
    marks_fault: Option<String>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct OwnNode {
    pub uid: String,
    pub managed: bool,
    pub version: Option<Version>,
    pub saved: Option<SavedSettings>,
}

impl Watches {
    pub fn start(client: &Client, namespace: &str, node: &str) -> Self {
        let nodes = service::watch_one(Api::all(client.clone()), node, "this agent's Node");
        let shadows = Api::namespaced(client.clone(), namespace);
        let shadows = service::watch_one_checked(shadows, &names::shadow_name(node), "this node's BottlerocketShadow");
        let nodes = nodes.map(|node| Change::Node(node.map(Box::new)));
        let changes = stream::select(nodes, shadows.map(|shadow| Change::Shadow(shadow.map(Box::new))));
        Self { changes: changes.boxed_local(), view: View::default() }
    }

    /// Waits until the view has changed.
    pub async fn changed(&mut self) {
        let before = self.view.clone();
        while self.view == before {
            match self.changes.next().await {
                Some(change) => self.view.apply(change),
                None => std::future::pending().await,
            }
        }
    }

    /// Takes in whatever has arrived.
    pub fn catch_up(&mut self) {
        while let Some(Some(change)) = self.changes.next().now_or_never() {
            self.view.apply(change);
        }
    }
}

impl View {
    /// Why the agent cannot tell what it is to do. It must then do nothing: an empty shadow would mean "undo the update".
    pub fn fault(&self) -> Option<&str> {
        self.shadow_fault.as_deref().or(self.marks_fault.as_deref())
    }

    /// The orders, unless the shadow is that of an earlier node of the same name.
    pub fn own_orders(&self) -> Orders {
        let foreign =
            self.shadow_owner.as_ref().zip(self.node.as_ref()).is_some_and(|(owner, node)| *owner != node.uid);
        if foreign { Orders { spec: None, commit: None, ..self.orders.clone() } } else { self.orders.clone() }
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Node(node) => self.node = node.map(|node| self.read_node(&node)),
            Change::Shadow(shadow) => {
                let shadow = shadow.map(|shadow| shadow.whole()).transpose();
                self.shadow_fault = shadow.as_ref().err().map(|fault| format!("its shadow cannot be read: {fault}"));
                let Ok(shadow) = shadow else { return };
                self.shadow_known = true;
                self.shadow_owner =
                    shadow.as_ref().and_then(|s| shadow::owner(&s.metadata)).map(|owner| owner.uid.clone());
                let (spec, status) = shadow.map(|shadow| (shadow.spec, shadow.status)).unzip();
                self.orders.spec = spec;
                self.status = status.flatten().map(|status| {
                    let mut own = BottlerocketShadowStatus { commit: status.commit.clone(), ..Default::default() };
                    own.take_report(status);
                    own
                });
                self.orders.commit = self.status.as_ref().and_then(|status| status.commit.clone());
            }
        }
    }

    fn read_node(&mut self, node: &Node) -> OwnNode {
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        let marks = Marks::of(node);
        self.marks_fault = marks.as_ref().err().map(ToString::to_string);
        let marks = marks.unwrap_or_default();
        let lifted =
            marks.record.drain.as_ref().filter(|drain| drain.cordoned_at.is_some() && !marks.has(Mark::Cordon));
        self.orders.uncordoned = lifted.map(|drain| drain.attempt.clone());
        self.orders.boot_id = info.map(|info| info.boot_id.clone()).unwrap_or_default();
        OwnNode {
            uid: node.uid().unwrap_or_default(),
            managed: names::is_managed(node.labels()),
            version: info.and_then(|info| version::of_os_image(&info.os_image)),
            saved: marks.record.host_settings,
        }
    }
}
