//! The apiserver: it authenticates agents, cordons and drains for them, and serves the webhooks. All that a drain
//! depends on is in the cluster, so any replica can carry on what another began.
//!
//! This crate is internal; its Rust interface may change in any release.

mod auth;
mod cluster;
mod connections;
pub mod drain;
mod error;
mod routes;
mod settings;
mod tls;

use std::time::Duration;

use actix_web::{App, HttpServer, dev::Service, web::Data};
use anyhow::Context;
pub use cluster::OwnNode;
pub use error::Error;
use futures::TryFutureExt;
use opentelemetry::KeyValue;
use service::metrics::Metrics;
pub use settings::Settings;

/// A Service goes on sending connections for a moment after its pod is told to stop.
const ENDPOINT_REMOVAL: Duration = Duration::from_secs(1);
/// An eviction's request has a shorter timeout, and the pod a longer grace period.
const LAST_EVICTIONS: Duration = Duration::from_secs(25);
/// Longer than kube-apiserver keeps an idle connection, so that none is closed just as a webhook call is sent on it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// Runs the apiserver until it is asked to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    tokio::select! {
        failed = serve(settings) => failed,
        // Every request is safe to repeat, so those still under way are left to the other replica.
        stopped = async {
            service::terminated().await?;
            tokio::time::sleep(ENDPOINT_REMOVAL).await;
            drain::finish_evictions(LAST_EVICTIONS).await;
            Ok(())
        } => stopped,
    }
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    let client = service::client::connect(settings.common.kubeconfig.as_deref()).await?;
    let metrics = Metrics::new()?;
    let tls = tls::start(&settings, client.clone(), &metrics).await?;
    let cluster = Data::new(cluster::Cluster::new(client, &settings.common.namespace));
    let listener = service::http::listen(settings.common.bind_address, settings.port)?;
    let requests =
        metrics.meter().u64_counter("brupop_apiserver_requests_total").with_description("Requests answered").build();
    let app = move || {
        let requests = requests.clone();
        let app =
            App::new().app_data(cluster.clone()).app_data(Data::new(metrics.clone())).configure(routes::configure);
        app.wrap_fn(move |request, next| {
            // By pattern, since callers could make up paths without end.
            let (route, requests) = (request.match_pattern().unwrap_or_else(|| "other".into()), requests.clone());
            next.call(request).inspect_ok(move |response| {
                requests.add(
                    1,
                    &[KeyValue::new("route", route), KeyValue::new("code", response.status().as_str().to_owned())],
                );
            })
        })
    };
    let server = HttpServer::new(app)
        // The work is all waiting. A worker for each core of a large node would only cost memory.
        .workers(2)
        // Each thread keeps the memory that it has used. A large conversion takes one, and leaves the other to small work.
        .worker_max_blocking_threads(2)
        .keep_alive(KEEP_ALIVE)
        .disable_signals()
        .on_connect(connections::admit)
        // A drain that its agent has walked away from must stop evicting.
        .h1_allow_half_closed(false)
        .listen_rustls_0_23(listener, tls)
        .context("cannot serve")?;
    tracing::info!(port = settings.port, "started");
    server.run().await.context("cannot serve")
}
