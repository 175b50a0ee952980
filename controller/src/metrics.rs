//! The controller's metrics.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use models::{
    shadow::{Reason, State},
    time::{Span, Time},
};
use opentelemetry::KeyValue;
use planner::ClusterState;
use service::metrics::Metrics;

/// A series that no node has any more reads 0 for this long, so that a scrape sees it end. Then it goes.
const AT_ZERO: Span = Span::minutes(10);
const MOST_AT_ZERO: usize = 100;

/// A gauge that counts nodes.
#[derive(Clone, Default)]
struct CountGauge(Arc<Mutex<BTreeMap<Vec<String>, Series>>>);

struct Series {
    count: u64,
    /// Since when it has not been in use.
    unused_since: Option<Time>,
}

pub(crate) struct Gauges {
    versions: CountGauge,
    states: CountGauge,
    nodes: CountGauge,
    halts: CountGauge,
    blocked: CountGauge,
    /// Since when the update that has waited longest has, as a Unix time, or zero.
    oldest_due: Arc<AtomicI64>,
}

impl Gauges {
    pub fn new(metrics: &Metrics) -> Self {
        let census = |name, description, keys| CountGauge::new(metrics, name, description, keys);
        let states = census("brupop_hosts_state", "Nodes by the state of their update", &["state"]);
        states.set(State::ALL.into_iter().map(|state| (vec![format!("{state:?}")], 0)));
        let oldest_due = Arc::new(AtomicI64::new(0));
        let since = oldest_due.clone();
        // It grows while nothing changes, so it is worked out at each scrape.
        let meter = metrics.meter();
        let wait = meter.i64_observable_gauge("brupop_oldest_update_wait_seconds");
        wait.with_description("How long the update that is most overdue has waited")
            .with_callback(move |gauge| {
                let since = since.load(Relaxed);
                gauge.observe(if since == 0 { 0 } else { (service::now().timestamp() - since).max(0) }, &[]);
            })
            .build();
        Self {
            versions: census("brupop_hosts_version", "Nodes by the version that they run", &["bottlerocket_version"]),
            nodes: census("brupop_nodes", "Nodes by policy, version and reason", &["policy", "version", "reason"]),
            halts: census("brupop_halted", "Whether a release that some node runs or is due is halted", &["version"]),
            blocked: census("brupop_blocked_drains", "Nodes with a pod that cannot be evicted", &[]),
            states,
            oldest_due,
        }
    }

    pub fn update(&mut self, world: &ClusterState) {
        let (mut versions, mut states) =
            (BTreeMap::<String, u64>::new(), BTreeMap::from(State::ALL.map(|state| (state, 0))));
        let (mut nodes, mut oldest_due) = (BTreeMap::<(&str, &str, Reason), u64>::new(), None);
        for (_, node, shadow) in world.nodes_with_shadows() {
            let status = shadow.and_then(|shadow| shadow.status.as_ref());
            if let Some((status, reason)) = status.and_then(|status| Some((status, status.reason?))) {
                *nodes
                    .entry((status.policy.as_deref().unwrap_or_default(), &status.current_version, reason))
                    .or_default() += 1;
                oldest_due = status.due.iter().map(|due| due.since.timestamp()).chain(oldest_due).min();
            }
            if node.managed || status.is_some() {
                let version = status
                    .map(|status| status.current_version.clone())
                    .or_else(|| Some(node.version.as_ref()?.to_string()));
                *versions.entry(version.unwrap_or_else(|| "unknown".into())).or_default() += 1;
                *states.entry(status.map(|status| status.current_state).unwrap_or_default()).or_default() += 1;
            }
        }
        self.oldest_due.store(oldest_due.unwrap_or(0), Relaxed);
        let blocked = nodes.iter().filter(|((.., reason), _)| *reason == Reason::Blocked).map(|(_, count)| count).sum();
        self.blocked.set([(Vec::new(), blocked)].into_iter());
        let releases = world
            .ledger
            .ledger
            .releases
            .iter()
            .filter(|(_, release)| !release.rollouts.is_empty() || release.halt.is_some());
        let is_in_use = |version| world.statuses().any(|status| status.runs_or_awaits(version));
        // A halt that every node has moved past still bans its version, but needs nobody.
        self.halts.set(releases.map(|(version, release)| {
            (vec![version.to_string()], (release.halt.is_some() && is_in_use(version)).into())
        }));
        self.nodes.set(nodes.into_iter().map(|((policy, version, reason), count)| {
            (vec![policy.into(), version.into(), format!("{reason:?}")], count)
        }));
        self.versions.set(versions.into_iter().map(|(version, count)| (vec![version], count)));
        self.states.set(states.into_iter().map(|(state, count)| (vec![format!("{state:?}")], count)));
    }
}

impl CountGauge {
    fn new(metrics: &Metrics, name: &'static str, description: &'static str, keys: &'static [&'static str]) -> Self {
        let census = Self::default();
        let shared = census.clone();
        let meter = metrics.meter();
        let gauge = meter.u64_observable_gauge(name).with_description(description).with_callback(move |gauge| {
            for (values, count) in shared.read(service::now()) {
                let labels = Vec::from_iter(keys.iter().zip(values).map(|(key, value)| KeyValue::new(*key, value)));
                gauge.observe(count, &labels);
            }
        });
        gauge.build();
        census
    }

    fn read(&self, now: Time) -> Vec<(Vec<String>, u64)> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, series| series.unused_since.is_none_or(|since| now < since + AT_ZERO));
        all.iter().map(|(values, series)| (values.clone(), series.count)).collect()
    }

    fn set(&self, counts: impl Iterator<Item = (Vec<String>, u64)>) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = service::now();
        for series in all.values_mut() {
            series.count = 0;
            series.unused_since.get_or_insert(now);
        }
        all.extend(counts.map(|(values, count)| (values, Series { count, unused_since: None })));
        let mut unused =
            Vec::from_iter(all.iter().filter_map(|(values, series)| Some((series.unused_since?, values.clone()))));
        unused.sort();
        for (_, values) in unused.into_iter().rev().skip(MOST_AT_ZERO) {
            all.remove(&values);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_that_is_no_longer_used_reads_zero_and_then_goes() {
        let metrics = Metrics::new().unwrap();
        let census = CountGauge::new(&metrics, "nodes", "", &["version"]);
        for version in 0..500 {
            census.set([(vec![version.to_string()], 1)].into_iter());
            metrics.render();
        }
        assert_eq!(metrics.render().lines().filter(|line| line.ends_with(" 0")).count(), MOST_AT_ZERO);
        assert_eq!(census.read(service::now() + AT_ZERO), [(vec!["499".to_owned()], 1)]);
        assert_eq!(metrics.render().lines().filter(|line| line.starts_with("nodes")).count(), 1);
    }
}
