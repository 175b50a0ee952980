//! A gauge whose series come and go: counts by label values go in, and each scrape reads them.
//!
//! A series that is not set any more reads 0 for a while, so that a scrape sees it end, and is then dropped.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use models::time::{Span, Time};
use opentelemetry::KeyValue;
use service::metrics::Metrics;

/// How long an unused series reads 0.
const KEEP_UNUSED_FOR: Span = Span::minutes(10);
/// How many unused series are kept at most. The oldest go first.
const MAX_UNUSED_SERIES: usize = 100;

/// The values of a series's labels, in the order of the gauge's label names.
type LabelValues = Vec<String>;

#[derive(Clone, Default)]
pub(super) struct CountGauge {
    series: Arc<Mutex<BTreeMap<LabelValues, Series>>>,
}

#[derive(Clone, Copy)]
enum Series {
    InUse { count: u64 },
    Unused { since: Time },
}

impl CountGauge {
    pub fn new(
        metrics: &Metrics,
        name: &'static str,
        description: &'static str,
        label_names: &'static [&'static str],
    ) -> Self {
        let gauge = Self::default();
        let scraped = gauge.clone();
        metrics
            .meter()
            .u64_observable_gauge(name)
            .with_description(description)
            .with_callback(move |observer| {
                for (values, count) in scraped.read(service::now()) {
                    observer.observe(count, &labels(label_names, values));
                }
            })
            .build();
        gauge
    }

    /// Replaces all counts. A series that `counts` lacks becomes unused.
    pub fn set(&self, counts: impl IntoIterator<Item = (LabelValues, u64)>) {
        let mut all = self.series.lock().unwrap_or_else(PoisonError::into_inner);
        let now = service::now();
        for series in all.values_mut() {
            if matches!(series, Series::InUse { .. }) {
                *series = Series::Unused { since: now };
            }
        }
        for (values, count) in counts {
            all.insert(values, Series::InUse { count });
        }
        drop_oldest_unused(&mut all);
    }

    /// Replaces all counts, for a gauge whose 0 says something that a missing series does not. Such a series ends at once.
    pub fn set_exactly(&self, counts: impl IntoIterator<Item = (LabelValues, u64)>) {
        let in_use = counts.into_iter().map(|(values, count)| (values, Series::InUse { count })).collect();
        *self.series.lock().unwrap_or_else(PoisonError::into_inner) = in_use;
    }

    /// Drops the series that have been unused for too long, and returns the others.
    fn read(&self, now: Time) -> Vec<(LabelValues, u64)> {
        let mut all = self.series.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, series| match *series {
            Series::InUse { .. } => true,
            Series::Unused { since } => now < since + KEEP_UNUSED_FOR,
        });
        all.iter().map(|(values, series)| (values.clone(), series.count())).collect()
    }
}

impl Series {
    fn count(self) -> u64 {
        match self {
            Self::InUse { count } => count,
            Self::Unused { .. } => 0,
        }
    }
}

fn labels(names: &[&'static str], values: LabelValues) -> Vec<KeyValue> {
    names.iter().zip(values).map(|(name, value)| KeyValue::new(*name, value)).collect()
}

fn drop_oldest_unused(all: &mut BTreeMap<LabelValues, Series>) {
    let mut unused = Vec::new();
    for (values, series) in all.iter() {
        if let Series::Unused { since } = *series {
            unused.push((since, values.clone()));
        }
    }
    unused.sort();
    let excess = unused.len().saturating_sub(MAX_UNUSED_SERIES);
    for (_, values) in &unused[..excess] {
        all.remove(values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_that_is_no_longer_used_reads_zero_and_then_goes() {
        let metrics = Metrics::new().unwrap();
        let gauge = CountGauge::new(&metrics, "nodes", "", &["version"]);
        for version in 0..500 {
            gauge.set([(vec![version.to_string()], 1)]);
            metrics.render();
        }
        assert_eq!(metrics.render().lines().filter(|line| line.ends_with(" 0")).count(), MAX_UNUSED_SERIES);
        assert_eq!(gauge.read(service::now() + KEEP_UNUSED_FOR), [(vec!["499".to_owned()], 1)]);
        assert_eq!(metrics.render().lines().filter(|line| line.starts_with("nodes")).count(), 1);
    }
}
