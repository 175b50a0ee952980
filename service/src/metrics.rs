//! Metrics: measurements go in through OpenTelemetry instruments, and come out in the text format of Prometheus.

use anyhow::Context;
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_sdk::metrics::{Instrument, InstrumentKind, SdkMeterProvider, Stream};

/// The most series of one metric. OpenTelemetry's own limit is 2,000, and a gauge may have one for each node.
const MOST_SERIES: usize = 10_000;

/// A program's metrics.
#[derive(Clone)]
pub struct Metrics {
    provider: SdkMeterProvider,
    registry: prometheus::Registry,
}

impl Metrics {
    /// Metrics that are exported under exactly the names and labels that they are given.
    pub fn new() -> anyhow::Result<Self> {
        let registry = prometheus::Registry::new();
        let exporter = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .without_units()
            .without_counter_suffixes()
            .without_target_info()
            .scope_info_enabled(false)
            .build()
            .context("cannot set up metrics")?;
        let for_each_node = |instrument: &Instrument| {
            let is_gauge = instrument.kind() == InstrumentKind::ObservableGauge;
            Stream::builder().with_cardinality_limit(MOST_SERIES).build().ok().filter(|_| is_gauge)
        };
        let provider = SdkMeterProvider::builder().with_reader(exporter).with_view(for_each_node).build();
        Ok(Self { provider, registry })
    }

    /// The meter with which to make counters, gauges and histograms.
    pub fn meter(&self) -> Meter {
        self.provider.meter("brupop")
    }

    /// The page for a scrape.
    pub fn render(&self) -> String {
        let families = self.registry.gather();
        prometheus::TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::{KeyValue, metrics::AsyncInstrument};

    use super::*;

    #[test]
    fn a_gauge_can_have_a_series_for_each_of_5000_nodes() {
        let metrics = Metrics::new().unwrap();
        let observe = |gauge: &dyn AsyncInstrument<u64>| {
            for node in 0..5000 {
                gauge.observe(1, &[KeyValue::new("node", node)]);
            }
        };
        metrics.meter().u64_observable_gauge("due").with_callback(observe).build();
        assert_eq!(metrics.render().matches("due{node=").count(), 5000);
    }
}
