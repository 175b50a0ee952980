//! Serves HTTP/1.1 over TLS. Connections go in, and each request on them is passed to the routes.
//!
//! A connection has one request at a time, so a caller cannot queue requests in memory. A request whose caller hangs up
//! is dropped, so a drain whose agent has gone stops evicting.

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use service::RetryBackoff;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    connections::{Connection, Connections},
    routes::{self, AppState},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// An idle connection is kept for longer than kube-apiserver keeps one, so that none is closed just as a webhook call
/// is sent on it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// How long a connection that is being closed waits for its client to close it too.
const LINGER: Duration = Duration::from_secs(1);
/// The most bytes in each of a connection's two buffers. A request's headers must fit in one.
const MAX_BUFFER_BYTES: usize = 64 << 10;

/// Accepts connections for ever, and serves each in a task of its own.
pub(crate) async fn serve(
    listener: std::net::TcpListener,
    mut tls_config: ServerConfig,
    state: Rc<AppState>,
) -> anyhow::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    tls_config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(tls_config));
    let connections = Rc::new(Connections::default());
    let mut backoff = RetryBackoff::new("accept connections");
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                backoff.pause(&error.to_string()).await;
                continue;
            }
        };
        backoff.succeeded();
        let connection = connections.add(peer.ip());
        let acceptor = acceptor.clone();
        let state = state.clone();
        tokio::task::spawn_local(async move {
            tokio::select! {
                // A connection that fails is the client's concern.
                _ = serve_connection(stream, &acceptor, &connection, &state) => {}
                () = connection.pushed_out() => {}
            }
        });
        // The connections that are open get a turn before the next one is accepted, and may push one of them out.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(
    stream: TcpStream,
    acceptor: &TlsAcceptor,
    connection: &Connection,
    state: &AppState,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;

    let service =
        service_fn(|request| routes::answer(state, connection, request).map(Ok::<_, Infallible>).boxed_local());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(KEEP_ALIVE).max_buf_size(MAX_BUFFER_BYTES);
    http.serve_connection(TokioIo::new(&mut stream), service).await?;

    // Closing a socket with a body unread resets it, and the client would lose the answer that says why.
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
    Ok(())
}
