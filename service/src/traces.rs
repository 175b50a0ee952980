//! One trace for each node's update, across all of the programs. Finished steps go in, and spans go out over OTLP.
//!
//! No request carries a trace context from one program to the next: the programs meet only in Kubernetes objects, and
//! restart during an update. So each program computes the trace's ID for itself, from the node and the version.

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
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

thread_local! {
    /// The IDs of the root span that is being recorded. The SDK lets them be chosen only through its generator.
    static ROOT_IDS: Cell<Option<RootIds>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct RootIds {
    trace: TraceId,
    span: SpanId,
}

/// Gives out [`ROOT_IDS`] while they are set, and random IDs otherwise.
#[derive(Debug)]
struct RootIdGenerator;

impl IdGenerator for RootIdGenerator {
    fn new_trace_id(&self) -> TraceId {
        match ROOT_IDS.get() {
            Some(root) => root.trace,
            None => RandomIdGenerator::default().new_trace_id(),
        }
    }

    fn new_span_id(&self) -> SpanId {
        match ROOT_IDS.get() {
            Some(root) => root.span,
            None => RandomIdGenerator::default().new_span_id(),
        }
    }
}

/// Starts exporting, if the standard `OTEL_*` variables ask for it.
pub(crate) fn start(program: &str) -> anyhow::Result<()> {
    if is_disabled() {
        return Ok(());
    }
    let Some(endpoint) = exporter_variable("ENDPOINT") else { return Ok(()) };
    let exporter = build_exporter(&endpoint)?;
    let service_name = otel_variable("SERVICE_NAME").unwrap_or_else(|| program.into());
    let resource = Resource::builder().with_service_name(service_name).build();
    PROVIDER.get_or_init(|| {
        SdkTracerProvider::builder()
            .with_id_generator(RootIdGenerator)
            .with_resource(resource)
            .with_batch_exporter(exporter)
            .build()
    });
    Ok(())
}

/// The variable `OTEL_{name}`, unless it is empty.
fn otel_variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty())
}

/// A setting of the exporter. The variable for traces wins over the one for all signals.
fn exporter_variable(name: &str) -> Option<String> {
    otel_variable(&format!("EXPORTER_OTLP_TRACES_{name}")).or_else(|| otel_variable(&format!("EXPORTER_OTLP_{name}")))
}

fn is_disabled() -> bool {
    let is_sdk_disabled = otel_variable("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let has_no_exporter = otel_variable("TRACES_EXPORTER").is_some_and(|value| value == "none");
    is_sdk_disabled || has_no_exporter
}

fn build_exporter(endpoint: &str) -> anyhow::Result<SpanExporter> {
    let protocol = exporter_variable("PROTOCOL").unwrap_or_else(|| "http/protobuf".into());
    ensure!(
        protocol == "http/protobuf",
        "OTEL_EXPORTER_OTLP_PROTOCOL: {protocol:?} is not supported; for example: http/protobuf"
    );

    let mut http = reqwest::blocking::Client::builder().timeout(EXPORT_TIMEOUT);
    if let Some(path) = exporter_variable("CERTIFICATE") {
        let bundle = std::fs::read(path).context("cannot read OTEL_EXPORTER_OTLP_CERTIFICATE")?;
        http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(&bundle)?);
    } else if endpoint.starts_with("http:") {
        // Plain HTTP needs no certificate authorities, so the system's are not loaded.
        http = http.tls_certs_only([]);
    }
    let exporter = SpanExporter::builder().with_http().with_http_client(http.build()?).build();
    exporter.with_context(|| {
        format!("OTEL_EXPORTER_OTLP_ENDPOINT: {endpoint:?} cannot be used; for example: http://collector:4318")
    })
}

/// Sends the spans that are waiting, and stops exporting. Spans that cannot be sent in time are lost.
pub(crate) fn stop() {
    if let Some(provider) = PROVIDER.get() {
        let _ = provider.shutdown_with_timeout(FLUSH_TIMEOUT);
    }
}

/// Sends the spans that are waiting, if the collector takes them in time.
pub async fn flush() {
    if let Some(provider) = PROVIDER.get() {
        let flushed = tokio::task::spawn_blocking(|| provider.force_flush());
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed).await;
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
        let hash = |part: &str| fingerprint(&[part, node_uid, &version]);
        let trace_id = TraceId::from((u128::from(hash("high")) << 64) | u128::from(hash("low")));
        let span_id = SpanId::from(hash("span"));
        let is_remote = true;
        Self {
            root: SpanContext::new(trace_id, span_id, TraceFlags::SAMPLED, is_remote, TraceState::default()),
            attributes: [KeyValue::new("k8s.node.name", node.to_owned()), KeyValue::new("os.version", version)],
        }
    }

    /// Records a step that has ended, as a child of the root span.
    pub fn span(&self, name: &str, start: Time, end: Time, error: Option<&str>) {
        let parent = Context::new().with_remote_span_context(self.root.clone());
        self.record(&parent, name, start, end, error);
    }

    /// Records the root span, which all others belong to.
    pub fn finish(&self, start: Time, end: Time) {
        ROOT_IDS.set(Some(RootIds { trace: self.root.trace_id(), span: self.root.span_id() }));
        self.record(&Context::new(), "update", start, end, None);
        ROOT_IDS.set(None);
    }

    fn record(&self, parent: &Context, name: &str, start: Time, end: Time, error: Option<&str>) {
        let Some(provider) = PROVIDER.get() else { return };
        let tracer = provider.tracer("brupop");
        let builder =
            tracer.span_builder(name.to_owned()).with_start_time(start).with_attributes(self.attributes.clone());
        let mut span = builder.start_with_context(&tracer, parent);
        if let Some(error) = error {
            span.set_status(Status::error(error.to_owned()));
        }
        span.end_with_timestamp(end.into());
    }
}
