//! Speaks HTTP on one connection to a host's socket. Each request goes to a handler, whose reply is sent back.

use std::io;

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use super::Reply;

/// Calls `handler` with each request's method, target, content type and body. If the handler gives no reply, the
/// connection is cut.
pub(crate) async fn serve_connection(
    stream: UnixStream,
    handler: impl Fn(&str, &str, Option<&str>, &[u8]) -> Option<Reply>,
) {
    let respond = async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let content_type = head.headers.get("Content-Type").and_then(|value| value.to_str().ok());
        let reply = handler(head.method.as_str(), target, content_type, &body).ok_or(io::ErrorKind::ConnectionReset)?;

        let mut response = Response::builder().status(reply.code);
        if let Some(content_type) = reply.content_type {
            response = response.header("Content-Type", content_type);
        }
        response.body(reply.body).map_err(io::Error::other)
    };
    // A broken connection is no failure: agents are killed, and replies are lost on purpose.
    http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(&respond)).await.ok();
}
