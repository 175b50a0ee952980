//! Stores what the controller has polled, because the plugin polls nothing. The readings of gates and of other clusters go
//! in, and the ledger's copy of them comes out. A reading that is missing, as after a restart, keeps its earlier copy.

use models::{ledger_extensions::LedgerExtensions, text::one_line};

use crate::{cluster::ClusterState, eligibility::FleetEligibility};

/// The most readings of either kind that the ledger stores.
const MOST_READINGS: usize = 50;

pub(super) fn record(cluster: &ClusterState, eligibility: &FleetEligibility, extensions: &mut LedgerExtensions) {
    let mut earlier = std::mem::take(&mut extensions.clusters);
    for &spec in eligibility.clusters.iter().take(MOST_READINGS) {
        let key = spec.key();
        let reading = cluster.clusters.get(spec).map(|reading| reading.value.clone());
        if let Some(remote) = reading.or_else(|| earlier.remove(&key)) {
            extensions.clusters.insert(key, remote);
        }
    }

    let mut earlier = std::mem::take(&mut extensions.closed_gates);
    for &gate in &eligibility.gates {
        let key = gate.key();
        let why_closed = match cluster.gates.get(gate) {
            Some(reading) => reading.value.as_deref().map(one_line),
            None => earlier.remove(&key),
        };
        if let Some(why) = why_closed
            && extensions.closed_gates.len() < MOST_READINGS
        {
            extensions.closed_gates.insert(key, why);
        }
    }
}
