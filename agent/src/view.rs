//! The agent's view of the cluster: its Node, its shadow and its NodeOperation go in, and the parts that it acts on come out.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use models::{
    linux::{self, LinuxReport},
    marks::{Mark, Marks},
    names,
    operation::NodeOperation,
    protocol::SavedSettings,
    shadow::{self, BottlerocketShadow, BottlerocketShadowStatus},
    version::{self, Version},
};
use service::Checked;

use crate::attempt::{OperationOrders, Orders};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct View {
    /// The orders of the shadow with this node's name. [`View::orders_for_this_node`] also checks the shadow's owner.
    pub orders: Orders,
    pub node: Option<NodeSummary>,
    /// Whether the shadow has been read yet, or found not to exist.
    pub shadow_known: bool,
    /// Whether the operation has been read yet, or found not to exist.
    pub operation_known: bool,
    /// The node's operation. One that cannot be read leaves the last one that could be.
    operation: Option<Box<NodeOperation>>,
    /// The agent's part of the shadow's status. The controller's part changes often, and is nothing to act on.
    pub status: Option<BottlerocketShadowStatus>,
    linux_report: Option<LinuxReport>,
    /// The UID of the Node that owns the shadow.
    shadow_owner: Option<String>,
    /// Why the shadow cannot be read. The rest of the view then shows the last shadow that could be.
    shadow_error: Option<String>,
    /// Why the Node's marks cannot be read.
    marks_error: Option<String>,
}

/// What the agent needs of its Node, apart from the orders.
#[derive(Clone, PartialEq)]
pub(crate) struct NodeSummary {
    pub uid: String,
    /// Whether the agent may create the node's shadow. That of a Linux node is left to the controller, since only it knows
    /// whether such nodes are managed.
    pub needs_shadow: bool,
    pub os_image: String,
    /// The version of Bottlerocket that the kubelet reports.
    pub version: Option<Version>,
    pub saved_settings: Option<SavedSettings>,
}

impl View {
    /// Why the agent cannot tell what its orders are. The agent must then wait: to go on as if the shadow had no order
    /// would revert the update.
    pub fn read_error(&self) -> Option<&str> {
        self.shadow_error.as_deref().or(self.marks_error.as_deref())
    }

    /// The orders, without the spec and the commit if the shadow belongs to an earlier Node of the same name.
    pub fn orders_for_this_node(&self) -> Orders {
        let mut orders = self.orders.clone();
        if self.has_earlier_nodes_shadow() {
            orders.spec = None;
            orders.commit = None;
        }
        if let Some(operation) = &self.operation
            && let Some(node) = &self.node
        {
            orders.operation = OperationOrders::of(operation, &node.uid, &orders.boot_id);
        }
        orders
    }

    /// The report of a Linux host that this node's shadow has.
    pub fn linux_report(&self) -> Option<&LinuxReport> {
        self.linux_report.as_ref().filter(|_| !self.has_earlier_nodes_shadow())
    }

    fn has_earlier_nodes_shadow(&self) -> bool {
        self.shadow_owner.as_ref().zip(self.node.as_ref()).is_some_and(|(owner, node)| *owner != node.uid)
    }

    /// Takes in the Node, or `None` if it does not exist.
    pub fn set_node(&mut self, node: Option<&Node>) {
        let Some(node) = node else {
            self.node = None;
            return;
        };
        let marks = Marks::of(node);
        self.marks_error = marks.as_ref().err().map(ToString::to_string);
        let marks = marks.unwrap_or_default();
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());

        self.orders.uncordoned = uncordoned_attempt(&marks);
        self.orders.boot_id = info.map(|info| info.boot_id.clone()).unwrap_or_default();
        self.node = Some(NodeSummary {
            uid: node.uid().unwrap_or_default(),
            needs_shadow: names::is_managed(node.labels()) && !linux::is_linux_node(node.labels()),
            os_image: info.map(|info| info.os_image.clone()).unwrap_or_default(),
            version: info.and_then(|info| version::of_os_image(&info.os_image)),
            saved_settings: marks.record.host_settings,
        });
    }

    /// Takes in the operation, or `None` if it does not exist.
    pub fn set_operation(&mut self, operation: Option<Checked<NodeOperation>>) {
        match operation.map(Checked::whole) {
            Some(Ok(readable)) => self.operation = Some(readable.into()),
            // An operation that cannot be read must not hold up the node's updates, so the agent does not wait for it.
            Some(Err(_)) => {}
            None => self.operation = None,
        }
        self.operation_known = true;
    }

    /// Takes in the shadow, or `None` if it does not exist.
    pub fn set_shadow(&mut self, shadow: Option<Checked<BottlerocketShadow>>) {
        match shadow.map(|shadow| shadow.whole()) {
            Some(Err(error)) => {
                self.shadow_error = Some(format!("its shadow cannot be read: {error}"));
                return;
            }
            Some(Ok(readable)) => {
                self.shadow_owner = shadow::owner(&readable.metadata).map(|owner| owner.uid.clone());
                self.linux_report = LinuxReport::of(&readable.metadata);
                self.orders.spec = Some(readable.spec);
                self.status = readable.status.map(agent_part);
            }
            None => {
                self.shadow_owner = None;
                self.linux_report = None;
                self.orders.spec = None;
                self.status = None;
            }
        }
        self.orders.commit = self.status.as_ref().and_then(|status| status.commit.clone());
        self.shadow_error = None;
        self.shadow_known = true;
    }
}

/// The ID of the attempt that cordoned the Node, if somebody has removed that cordon.
fn uncordoned_attempt(marks: &Marks) -> Option<String> {
    let drain = marks.record.drain.as_ref()?;
    if drain.cordoned_at.is_some() && !marks.has(Mark::Cordon) { Some(drain.attempt.clone()) } else { None }
}

/// The commit, and the fields of `status` that the agent writes.
fn agent_part(status: BottlerocketShadowStatus) -> BottlerocketShadowStatus {
    let mut part = BottlerocketShadowStatus { commit: status.commit.clone(), ..Default::default() };
    part.take_report(status);
    part
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shadow_in_state(state: &str) -> Checked<BottlerocketShadow> {
        let shadow = json!({
            "apiVersion": "brupop.bottlerocket.aws/v2",
            "kind": "BottlerocketShadow",
            "metadata": {"name": "brs-node-1"},
            "spec": {"state": state},
        });
        serde_json::from_str(&shadow.to_string()).unwrap()
    }

    #[test]
    fn an_unreadable_shadow_makes_the_agent_wait_and_does_not_withdraw_its_orders() {
        let mut view = View::default();
        view.set_shadow(Some(shadow_in_state("RebootedIntoUpdate")));
        let orders = view.orders_for_this_node();
        assert!(orders.spec.is_some());

        view.set_shadow(Some(shadow_in_state("Dreaming")));
        assert!(view.read_error().unwrap().starts_with("its shadow cannot be read"));
        assert_eq!(view.orders_for_this_node(), orders);

        view.set_shadow(None);
        assert_eq!(view.read_error(), None);
        assert_eq!(view.orders_for_this_node().spec, None);
    }

    #[test]
    fn an_agent_that_starts_with_an_unreadable_shadow_does_not_take_it_for_a_missing_one() {
        let mut view = View::default();
        view.set_shadow(Some(shadow_in_state("Dreaming")));
        assert!(!view.shadow_known);
    }
}
