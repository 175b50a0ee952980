//! A simulated controller that always believes that it leads. Its lagging watches go in, and its writes come out.

use std::collections::BTreeSet;

use fastrand::Rng;
use models::{names, time::Time};
use planner::{ClusterState, Write};

use super::{
    request::Request,
    store::{Cursor, Store},
};

/// What a controller keeps in memory. Each of its watches has a cursor, and lags independently of the others.
#[derive(Default)]
pub struct Controller {
    node_cursor: Cursor,
    shadow_cursor: Cursor,
    ledger_cursor: Cursor,
    policy_cursor: Cursor,
    /// The IDs of the slots whose Nodes this controller knows that it has released.
    pub released_slots: BTreeSet<String>,
}

impl Controller {
    /// Forgets what was in memory, and lists everything again.
    pub fn restart(&mut self, store: &Store) {
        self.released_slots.clear();
        self.catch_up(store);
    }

    /// Moves every watch to the latest state.
    pub fn catch_up(&mut self, store: &Store) {
        self.node_cursor = store.nodes.end();
        self.shadow_cursor = store.shadows.end();
        self.ledger_cursor = store.ledger.end();
        self.policy_cursor = store.policy.end();
    }

    /// Runs the planner once, and returns its writes as requests of the controller whose index is `controller`.
    pub fn plan(&mut self, store: &Store, rng: &mut Rng, controller: usize, now: Time) -> Vec<Request> {
        let cluster = self.watch(store, rng);
        let mut requests = Vec::new();
        for write in planner::plan(&cluster, now).writes {
            if let Some(version) = version_read(&cluster, &write) {
                requests.push(Request::Controller { controller, version, write });
            }
        }
        requests
    }

    /// Advances each watch by a random amount, and returns the cluster as the watches show it.
    fn watch(&mut self, store: &Store, rng: &mut Rng) -> ClusterState {
        let nodes = store.nodes.follow(&mut self.node_cursor, Some(rng));
        let shadows = store.shadows.follow(&mut self.shadow_cursor, Some(rng));
        let ledger = store.ledger.follow(&mut self.ledger_cursor, Some(rng));
        let policy = store.policy.follow(&mut self.policy_cursor, Some(rng));
        ClusterState {
            nodes: nodes.iter().map(|(name, node)| (name.clone(), Box::new(node.clone()))).collect(),
            shadows: shadows.iter().map(|(name, shadow)| (name.clone(), shadow.clone().map(Box::new))).collect(),
            ledger: ledger.clone(),
            policies: [("all".into(), policy.clone())].into(),
            released_slots: self.released_slots.clone(),
            ..ClusterState::default()
        }
    }
}

/// The resource version that a write is conditional on, or `None` for a write that the simulation does not model.
fn version_read(cluster: &ClusterState, write: &Write) -> Option<String> {
    let version = match write {
        Write::Ledger(..) => &cluster.ledger.resource_version,
        Write::Marks(node, _) | Write::ReleaseNode { node, .. } => &cluster.nodes[node].resource_version,
        Write::Spec(node, _) | Write::Status(node, _) | Write::DeleteShadow(node) => {
            match &cluster.shadows[&names::shadow_name(node)] {
                Ok(shadow) => &shadow.resource_version,
                // No stored shadow has this as its version, so the write is refused.
                Err(unreadable) => unreadable,
            }
        }
        // A creation has no precondition, so its version is never looked at.
        Write::CreateShadow(node) => node,
        _ => return None,
    };
    Some(version.clone())
}
