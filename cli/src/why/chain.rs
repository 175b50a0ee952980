//! Follows a wait to its root. A node's name goes in, and the nodes that it waits for come out, each behind the next.

use std::collections::BTreeMap;

use models::{
    clock::Clock,
    shadow::{BottlerocketShadowStatus, Reason},
    time::Time,
};
use planner::{
    ClusterState,
    cluster::Operation,
    forecast::{self, Awaited, Next, OperationOutlook, OperationOutlooks, Outlook, Wait},
};

/// The cluster, with the planner's view of each node.
pub(super) struct Waits {
    state: ClusterState,
    outlooks: BTreeMap<String, Outlook>,
    operations: OperationOutlooks,
}

impl Waits {
    pub fn new(state: ClusterState) -> Self {
        let outlooks = forecast::outlook(&state, service::now());
        let operations = forecast::operation_outlooks(&state, service::now());
        Self { state, outlooks, operations }
    }

    pub fn into_state(self) -> ClusterState {
        self.state
    }

    pub fn status(&self, node: &str) -> Option<&BottlerocketShadowStatus> {
        self.state.status(node)
    }

    pub fn state(&self) -> &ClusterState {
        &self.state
    }

    pub fn is_linux(&self, node: &str) -> bool {
        self.state.nodes.get(node).is_some_and(|node| node.is_linux)
    }

    pub fn outlook(&self, node: &str) -> Option<&Outlook> {
        self.outlooks.get(node)
    }

    /// The node's operation, unless it has finished.
    pub fn operation(&self, node: &str) -> Option<&Operation> {
        self.state.operation(node).filter(|operation| !operation.is_finished())
    }

    pub fn operation_outlook(&self, node: &str) -> Option<&OperationOutlook> {
        self.operations.get(node)
    }

    /// The message of the node's failure on the version that it runs, while that failure stands.
    pub fn failure_on(&self, node: &str) -> Option<&str> {
        let running = self.outlooks.get(node)?.running.as_ref()?;
        let blame = self.state.ledger.ledger.releases.get(running)?.failures.get(node)?;
        Some(&blame.failure.message)
    }

    /// Shows times in the zone of the node's policy.
    pub fn clock(&self, node: &str, now: Time) -> Option<Clock> {
        let policy = self.outlooks.get(node)?.policy.as_ref()?;
        Some(self.state.policies.get(policy)?.clock(now))
    }

    /// What holds a node back, if that is what the controller says too.
    pub fn of(&self, node: &str) -> Option<&Wait> {
        let Next::Waits(wait) = &self.outlooks.get(node)?.next else { return None };
        (self.status(node)?.reason == Some(wait.reason)).then_some(wait)
    }

    /// The nodes that `node` waits for. The last one is the root.
    pub fn chain<'s>(&'s self, node: &'s str) -> Vec<&'s str> {
        let mut chain = vec![node];
        let mut last = node;
        // Policies can wait for each other in a circle.
        while let Some(next) = self.awaited_node(last).filter(|next| !chain.contains(next)) {
            chain.push(next);
            last = next;
        }
        chain.split_off(1)
    }

    fn awaited_node(&self, node: &str) -> Option<&str> {
        let is_request_queued =
            self.operation(node).is_some_and(|operation| operation.status.reason.as_deref() == Some("Queued"));
        if self.status(node)?.reason == Some(Reason::Queued) || is_request_queued {
            return self.stuck_slot_holder(self.outlooks.get(node)?.policy.as_deref()?);
        }
        match self.of(node)?.awaited.as_ref()? {
            Awaited::Node(name) => self.status(name).is_some().then_some(name.as_str()),
            Awaited::Policy(policy) => self.furthest_behind(policy),
        }
    }

    /// A node of the policy that keeps its slot, and makes no progress in it. Such a node is `Unavailable` only in
    /// maintenance.
    fn stuck_slot_holder(&self, policy: &str) -> Option<&str> {
        let slots = self.state.ledger.ledger.slots.iter();
        let mut holders = slots.filter(|(_, slot)| slot.policy == policy).map(|(name, _)| name.as_str());
        holders
            .find(|name| matches!(self.reason(name), Some(Reason::Unhealthy | Reason::Blocked | Reason::Unavailable)))
    }

    /// The node that most keeps a policy from finishing.
    fn furthest_behind(&self, policy: &str) -> Option<&str> {
        let members = self.outlooks.iter().filter(|(_, outlook)| outlook.policy.as_deref() == Some(policy));
        let ranked = members.filter_map(|(name, _)| Some((rank(self.reason(name)?)?, name.as_str())));
        ranked.min().map(|(_, name)| name)
    }

    fn reason(&self, node: &str) -> Option<Reason> {
        self.status(node)?.reason
    }
}

/// The lower the rank, the more a node with this reason is worth naming. A node that is done has none.
fn rank(reason: Reason) -> Option<u8> {
    match reason {
        Reason::UpToDate => None,
        Reason::Unhealthy => Some(0),
        _ if reason.needs_attention() => Some(1),
        Reason::Updating | Reason::Downloading => Some(3),
        Reason::Queued => Some(4),
        _ => Some(2),
    }
}
