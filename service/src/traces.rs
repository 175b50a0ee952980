//! One trace for each node's update, across all three programs, over OTLP.
//!
//! No request carries a context from one program to the next: they meet only in objects, and die on the way. So the
//! trace's ID is computed, by each for itself, from the node and the version.

use std::{cell::Cell, sync::OnceLock, time::Duration};

use anyhow::{Context as _, ensure};
use models::{text::fingerprint, time::Time, version::Version};
use opentelemetry::{
    Context, KeyValue,
    trace::{
        Span, SpanContext, SpanId, Status, TraceContextExt, TraceFlags, TraceId, TraceState, Tracer, TracerProvider,
    },
};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{IdGenerator, RandomIdGenerator, SdkTracerProvider},
};

/// A collector that is down must not hold up a reboot or a shutdown.
const PATIENCE: Duration = Duration::from_secs(1);

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

thread_local! {
    /// The SDK lets a root span's IDs be chosen only through its generator.
    static ROOT: Cell<Option<(TraceId, SpanId)>> = const { Cell::new(None) };
}

#[derive(Debug)]
struct Ids;

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        ROOT.get().map_or_else(|| RandomIdGenerator::default().new_trace_id(), |(trace, _)| trace)
    }

    fn new_span_id(&self) -> SpanId {
        ROOT.get().map_or_else(|| RandomIdGenerator::default().new_span_id(), |(_, span)| span)
    }
}

/// Starts exporting, if the standard `OTEL_*` variables ask for it.
pub(crate) fn start(program: &str) -> anyhow::Result<()> {
    let variable = |name: &str| std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty());
    let exporter_setting =
        |name| variable(&format!("EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("EXPORTER_OTLP_{name}")));
    let disabled = variable("SDK_DISABLED").is_some_and(|v| v.eq_ignore_ascii_case("true"))
        || variable("TRACES_EXPORTER").is_some_and(|v| v == "none");
    let Some(endpoint) = exporter_setting("ENDPOINT").filter(|_| !disabled) else { return Ok(()) };
    let protocol = exporter_setting("PROTOCOL").unwrap_or_else(|| "http/protobuf".into());
    ensure!(
        protocol == "http/protobuf",
        "OTEL_EXPORTER_OTLP_PROTOCOL: {protocol:?} is not supported; for example: http/protobuf"
    );

    let mut http = reqwest::blocking::Client::builder().timeout(Duration::from_secs(10));
    let authority = exporter_setting("CERTIFICATE")
        .map(std::fs::read)
        .transpose()
        .context("cannot read OTEL_EXPORTER_OTLP_CERTIFICATE")?;
    if authority.is_some() || endpoint.starts_with("http:") {
        http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(&authority.unwrap_or_default())?);
    }
    let exporter = SpanExporter::builder().with_http().with_http_client(http.build()?).build();
    let exporter = exporter.with_context(|| {
        format!("OTEL_EXPORTER_OTLP_ENDPOINT: {endpoint:?} cannot be used; for example: http://collector:4318")
    })?;
    let resource =
        Resource::builder().with_service_name(variable("SERVICE_NAME").unwrap_or_else(|| program.into())).build();
    PROVIDER.get_or_init(|| {
        SdkTracerProvider::builder()
            .with_id_generator(Ids)
            .with_resource(resource)
            .with_batch_exporter(exporter)
            .build()
    });
    Ok(())
}

pub(crate) fn stop() {
    PROVIDER.get().map(|provider| provider.shutdown_with_timeout(PATIENCE));
}

/// Sends the spans that are waiting.
pub async fn flush() {
    if let Some(provider) = PROVIDER.get() {
        let _ = tokio::time::timeout(PATIENCE, tokio::task::spawn_blocking(|| provider.force_flush())).await;
    }
}

/// The trace of one node's way to one version, its download and every attempt included.
pub struct Trace {
    root: SpanContext,
    attributes: [KeyValue; 2],
}

impl Trace {
    /// The trace of this node and version.
    pub fn of(node: &str, node_uid: &str, version: &Version) -> Self {
        let version = version.to_string();
        let [high, low, span] = ["high", "low", "span"].map(|part| fingerprint(&[part, node_uid, &version]));
        let trace = TraceId::from(u128::from(high) << 64 | u128::from(low));
        Self {
            root: SpanContext::new(trace, span.into(), TraceFlags::SAMPLED, true, TraceState::default()),
            attributes: [KeyValue::new("k8s.node.name", node.to_owned()), KeyValue::new("os.version", version)],
        }
    }

    /// Records something that is over.
    pub fn span(&self, name: &str, start: Time, end: Time, error: Option<&str>) {
        self.record(&Context::new().with_remote_span_context(self.root.clone()), name, start, end, error);
    }

    /// Records the span that all others belong to.
    pub fn finish(&self, start: Time, end: Time) {
        ROOT.set(Some((self.root.trace_id(), self.root.span_id())));
        self.record(&Context::new(), "update", start, end, None);
        ROOT.set(None);
    }

    fn record(&self, parent: &Context, name: &str, start: Time, end: Time, error: Option<&str>) {
        let Some(tracer) = PROVIDER.get().map(|provider| provider.tracer("brupop")) else { return };
        let builder =
            tracer.span_builder(name.to_owned()).with_start_time(start).with_attributes(self.attributes.clone());
        let mut span = builder.start_with_context(&tracer, parent);
        error.inspect(|error| span.set_status(Status::error((*error).to_owned())));
        span.end_with_timestamp(end.into());
    }
}
