//! A controller that always believes that it leads.

use std::collections::BTreeSet;

use fastrand::Rng;
use models::{names, time::Time};
use planner::{ClusterState, Write};

use super::{
    request::Request,
    store::{Cursor, Store},
};

#[derive(Default)]
pub struct Controller {
    /// Its watches of Nodes, shadows, the ledger and the policy, each of which lags by itself.
    cursors: [Cursor; 4],
    pub released_slots: BTreeSet<String>,
}

impl Controller {
    pub fn restart(&mut self, store: &Store) {
        self.released_slots.clear();
        self.catch_up(store);
    }

    pub fn catch_up(&mut self, store: &Store) {
        self.cursors = [store.nodes.end(), store.shadows.end(), store.ledger.end(), store.policy.end()];
    }

    pub fn plan(&mut self, store: &Store, rng: &mut Rng, requests: &mut Vec<Request>, controller: usize, now: Time) {
        let [nodes, shadows, ledger, policy] = &mut self.cursors;
        let world = ClusterState {
            nodes: store.nodes.follow(nodes, Some(rng)).clone(),
            shadows: store.shadows.follow(shadows, Some(rng)).clone(),
            ledger: store.ledger.follow(ledger, Some(rng)).clone(),
            policies: [("all".into(), store.policy.follow(policy, Some(rng)).clone())].into(),
            released_slots: self.released_slots.clone(),
            ..ClusterState::default()
        };
        for write in planner::plan(&world, now).writes {
            let version = match &write {
                Write::Ledger(..) => &world.ledger.resource_version,
                Write::Marks(node, _) | Write::ReleaseNode { node, .. } => &world.nodes[node].resource_version,
                Write::Spec(node, _) | Write::Status(node, _) | Write::DeleteShadow(node) => world.shadows
                    [&names::shadow_name(node)]
                    .as_ref()
                    .map_or_else(|error| error, |shadow| &shadow.resource_version),
                Write::CreateShadow(node) => node,
                _ => continue,
            };
            requests.push(Request::Controller { controller, version: version.clone(), write });
        }
    }
}
