//! Starts and stops the HTTPS server. The settings go in, and it serves until the process is told to stop.

use std::time::Duration;

use actix_http::HttpService;
use actix_server::Server;
use actix_service::{ServiceFactoryExt, apply_fn_factory, map_config};
use actix_web::{
    App,
    dev::{AppConfig, Service, ServiceResponse},
    web::Data,
};
use anyhow::Context;
use opentelemetry::{KeyValue, metrics::Counter};
use service::metrics::Metrics;
use tokio::net::TcpStream;

use crate::{
    Settings,
    auth::Authenticator,
    connections, drain,
    routes::{self, AppState},
    tls,
};

/// A Service goes on sending connections for about this long after its pod is told to stop.
const ENDPOINT_REMOVAL_DELAY: Duration = Duration::from_secs(1);
/// How long a stopping replica waits for its evictions. An eviction's request has a shorter timeout, and the
/// apiserver's pod has a longer grace period.
const FINISH_EVICTIONS_TIMEOUT: Duration = Duration::from_secs(25);
/// An idle connection is kept for longer than kube-apiserver keeps one, so that none is closed just as a webhook call
/// is sent on it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// How long a connection that is being closed waits for its client to close it too.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs the apiserver until it is asked to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    tokio::select! {
        failed = serve(settings) => failed,
        stopped = wait_for_shutdown() => stopped,
    }
}

/// Returns when the process may exit. Only evictions are waited for: every request is safe to repeat, so the others
/// that are still under way are left to the other replica.
async fn wait_for_shutdown() -> anyhow::Result<()> {
    service::terminated().await?;
    tokio::time::sleep(ENDPOINT_REMOVAL_DELAY).await;
    drain::finish_evictions(FINISH_EVICTIONS_TIMEOUT).await;
    Ok(())
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    let client = service::client::connect(settings.common.kubeconfig.as_deref()).await?;
    let metrics = Metrics::new()?;
    let tls_config = tls::start(&settings, client.clone(), &metrics).await?;
    let authenticator = Data::new(Authenticator::new(client.clone(), &settings.common.namespace));
    let state = Data::new(AppState::new(client, &settings.common.namespace));
    let listener = service::http::listen(settings.common.bind_address, settings.port)?;
    let request_counter =
        metrics.meter().u64_counter("brupop_apiserver_requests_total").with_description("Requests answered").build();

    let build_app = move || {
        let request_counter = request_counter.clone();
        App::new()
            .app_data(authenticator.clone())
            .app_data(state.clone())
            .app_data(Data::new(metrics.clone()))
            .configure(routes::configure)
            .wrap_fn(move |request, next| {
                // The label is the route's pattern and not the path, since callers could make up paths without end.
                let route = request.match_pattern().unwrap_or_else(|| "other".into());
                count_request(request_counter.clone(), route, next.call(request))
            })
    };
    // `HttpServer` would show a connection only after its TLS handshake, so the server is put together from its parts.
    let build_service = move || {
        let https = HttpService::build()
            .secure()
            .keep_alive(KEEP_ALIVE)
            .client_disconnect_timeout(DISCONNECT_TIMEOUT)
            // A drain whose agent has hung up must stop evicting.
            .h1_allow_half_closed(false)
            .finish(map_config(build_app(), |()| AppConfig::default()))
            .rustls_0_23(tls_config.clone())
            // A connection that fails is the client's concern.
            .map_err(drop);
        apply_fn_factory(https, serve_connection)
    };
    let server = Server::build()
        // The work is all waiting. A worker for each core of a large node would only cost memory.
        .workers(2)
        // Each blocking thread keeps the memory that it has used. A large conversion takes one thread, and leaves the
        // other to small work.
        .worker_max_blocking_threads(2)
        .disable_signals()
        .listen("https", listener, build_service)
        .context("cannot serve")?;
    tracing::info!(port = settings.port, "started");
    server.run().await.context("cannot serve")
}

/// Serves a connection, which counts against the limit on anonymous connections from now on.
fn serve_connection<S>(stream: TcpStream, https: &S) -> impl Future<Output = Result<(), ()>> + use<S>
where
    S: Service<TcpStream, Response = (), Error = ()>,
{
    let tracked = connections::track(&stream);
    let serving = https.call(stream);
    async move {
        let _tracked = tracked.map_err(drop)?;
        serving.await
    }
}

/// Waits for the response to a request, and counts it by route and status code.
async fn count_request(
    counter: Counter<u64>,
    route: String,
    response: impl Future<Output = Result<ServiceResponse, actix_web::Error>>,
) -> Result<ServiceResponse, actix_web::Error> {
    let response = response.await?;
    let code = response.status().as_str().to_owned();
    counter.add(1, &[KeyValue::new("route", route), KeyValue::new("code", code)]);
    Ok(response)
}
