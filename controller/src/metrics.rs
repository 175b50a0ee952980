//! The controller's metrics.

use std::collections::BTreeMap;

use models::{names, shadow::State};
use opentelemetry::{KeyValue, metrics::Gauge};
use planner::World;
use service::metrics::Metrics;

/// A gauge that counts nodes. A set of labels that no node has any more reads 0.
struct Census {
    gauge: Gauge<u64>,
    keys: &'static [&'static str],
    counts: BTreeMap<Vec<String>, u64>,
}

pub(crate) struct Gauges {
    versions: Census,
    states: Census,
}

impl Gauges {
    pub fn new(metrics: &Metrics) -> Self {
        let census = |name, description, keys| Census {
            gauge: metrics.meter().u64_gauge(name).with_description(description).build(),
            keys,
            counts: BTreeMap::new(),
        };
        let mut states = census("brupop_hosts_state", "Nodes by the state of their update", &["state"]);
        states.counts.extend(State::ALL.map(|state| (vec![format!("{state:?}")], 0)));
        Self {
            versions: census("brupop_hosts_version", "Nodes by the version that they run", &["bottlerocket_version"]),
            states,
        }
    }

    pub fn update(&mut self, world: &World) {
        let (mut versions, mut states) = (BTreeMap::<String, u64>::new(), BTreeMap::<State, u64>::new());
        for (name, node) in &world.nodes {
            let status =
                world.shadows.get(&names::shadow_name(name)).and_then(|shadow| shadow.as_ref().ok()?.status.as_ref());
            if node.managed || status.is_some() {
                let version = status
                    .map(|status| status.current_version.clone())
                    .or_else(|| Some(node.version.as_ref()?.to_string()));
                *versions.entry(version.unwrap_or_else(|| "unknown".into())).or_default() += 1;
                *states.entry(status.map(|status| status.current_state).unwrap_or_default()).or_default() += 1;
            }
        }
        self.versions.set(versions.into_iter().map(|(version, count)| (vec![version], count)));
        self.states.set(states.into_iter().map(|(state, count)| (vec![format!("{state:?}")], count)));
    }
}

impl Census {
    fn set(&mut self, counts: impl Iterator<Item = (Vec<String>, u64)>) {
        self.counts.values_mut().for_each(|count| *count = 0);
        self.counts.extend(counts);
        for (values, count) in &self.counts {
            let labels: Vec<_> =
                self.keys.iter().zip(values).map(|(key, value)| KeyValue::new(*key, value.clone())).collect();
            self.gauge.record(*count, &labels);
        }
    }
}
