//! Listening, and the plain HTTP port for probes and metrics.

use std::{
    convert::Infallible,
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    rc::Rc,
    time::Duration,
};

use anyhow::Context;
use hyper::{Response, StatusCode, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;

use crate::RetryBackoff;

const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);

/// Listens on `address`, or without one on every address that the pod has.
pub fn listen(address: Option<IpAddr>, port: u16) -> anyhow::Result<TcpListener> {
    // On Linux an IPv6 socket takes IPv4 too, but a host may have IPv6 turned off.
    let listener = match TcpListener::bind((address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port)) {
        Err(error) if address.is_none() && error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        }
        other => other,
    };
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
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
pub fn serve(listener: TcpListener, page: impl Fn(&str) -> Page + 'static) -> anyhow::Result<()> {
    let (listener, page) = (tokio::net::TcpListener::from_std(listener)?, Rc::new(page));
    tokio::task::spawn_local(async move {
        let mut trouble = RetryBackoff::new("accept connections");
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    trouble.pause(&error.to_string()).await;
                    continue;
                }
            };
            trouble.succeeded();
            let page = page.clone();
            let service =
                service_fn(move |request| std::future::ready(Ok::<_, Infallible>(respond(page(request.uri().path())))));
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            tokio::task::spawn_local(tokio::time::timeout(CONNECTION_LIFETIME, connection));
        }
    });
    Ok(())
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
