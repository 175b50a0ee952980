//! Starts and stops the apiserver. The settings go in, and it serves until the process is told to stop.

use std::{rc::Rc, time::Duration};

use service::metrics::Metrics;

use crate::{Settings, drain, https, routes::AppState, tls};

/// A Service goes on sending connections for about this long after its pod is told to stop.
const ENDPOINT_REMOVAL_DELAY: Duration = Duration::from_secs(1);
/// How long a stopping replica waits for its evictions. An eviction's request has a shorter timeout, and the
/// apiserver's pod has a longer grace period.
const FINISH_EVICTIONS_TIMEOUT: Duration = Duration::from_secs(25);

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
    let state = Rc::new(AppState::new(client, &settings.common.namespace, metrics));
    let listener = service::http::listen(settings.common.bind_address, settings.port)?;
    tracing::info!(port = settings.port, "started");
    https::serve(listener, tls_config, state).await
}
