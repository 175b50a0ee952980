//! Listening on a port, and the plain HTTP server for probes and metrics: a request's path goes in, and the [`Page`]
//! that the program gives for it comes out.

use std::{
    convert::Infallible,
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    rc::Rc,
    time::Duration,
};

use anyhow::Context;
use hyper::{Request, Response, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::retry::RetryBackoff;

const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);

/// Listens on `address`, or without one on every address that the pod has.
pub fn listen(address: Option<IpAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let bound = match address {
        Some(address) => TcpListener::bind((address, port)),
        None => bind_every_address(port),
    };
    let listener = bound.with_context(|| format!("cannot listen on port {port}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// On Linux an IPv6 socket takes IPv4 too, but a host may have IPv6 turned off.
fn bind_every_address(port: u16) -> std::io::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)) {
        Err(error) if error.kind() != ErrorKind::AddrInUse => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
        bound => bound,
    }
}

/// The answer to a `GET`.
pub enum Page {
    /// 200, with this text.
    Text(String),
    /// A probe: 200 if true, and else 503.
    Probe(bool),
    /// 404.
    Missing,
}

/// Answers requests by their path, in the background.
pub fn serve(listener: TcpListener, page: impl AsyncFn(&str) -> Page + 'static) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let page = Rc::new(page);
    tokio::task::spawn_local(async move {
        let mut backoff = RetryBackoff::new("accept connections");
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    backoff.succeeded();
                    spawn_connection(stream, page.clone());
                }
                Err(error) => backoff.pause(&error.to_string()).await,
            }
        }
    });
    Ok(())
}

/// Answers one request in a task of its own, which ends after [`CONNECTION_LIFETIME`] at the latest.
fn spawn_connection(stream: TcpStream, page: Rc<impl AsyncFn(&str) -> Page + 'static>) {
    let service = service_fn(move |request: Request<Incoming>| {
        let page = page.clone();
        async move { Ok::<_, Infallible>(respond(page(request.uri().path()).await)) }
    });
    let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    tokio::task::spawn_local(tokio::time::timeout(CONNECTION_LIFETIME, connection));
}

fn respond(page: Page) -> Response<String> {
    let (status, text) = match page {
        Page::Text(text) => (StatusCode::OK, text),
        Page::Probe(true) => (StatusCode::OK, "ok\n".into()),
        Page::Probe(false) => (StatusCode::SERVICE_UNAVAILABLE, "not ok; the log says why\n".into()),
        Page::Missing => (StatusCode::NOT_FOUND, "no such page\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let plain = header::HeaderValue::from_static(prometheus::TEXT_FORMAT);
    response.headers_mut().insert(header::CONTENT_TYPE, plain);
    response
}
