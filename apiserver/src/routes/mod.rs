//! The routes.

mod buffers;
mod conversion;
mod node;
mod shadow;
mod shape;
mod validation;
mod warnings;

use actix_web::{
    HttpRequest,
    http::header::CONTENT_LENGTH,
    web::{self, Payload, ServiceConfig},
};
use futures::StreamExt;
use models::protocol;
use serde::de::DeserializeOwned;

use self::buffers::Buffer;
use crate::error::Error;

/// A status with two hundred versions on offer is under 10 KiB.
const AGENT_BODY_LIMIT: usize = 64 << 10;
/// Kubernetes gives a conversion thirty seconds in all.
const BODY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

pub(crate) fn configure(routes: &mut ServiceConfig) {
    routes
        .service(web::resource(protocol::SHADOW).post(shadow::create).put(shadow::report))
        .service(web::resource(protocol::ADVANCE_DRAIN).post(node::advance_drain))
        .service(web::resource(protocol::CORDON_AND_DRAIN).post(node::cordon_and_drain))
        .service(web::resource(protocol::UNCORDON).post(node::uncordon))
        .service(web::resource(protocol::EXCLUDE_FROM_LB).post(node::exclude_from_lb))
        .service(web::resource(protocol::REMOVE_EXCLUSION_FROM_LB).post(node::remove_exclusion_from_lb))
        .service(web::resource(protocol::HOST_SETTINGS).put(node::save_settings).delete(node::forget_settings))
        .service(web::resource(protocol::CONVERT).post(conversion::convert))
        .service(web::resource(protocol::VALIDATE_POLICY).post(validation::validate))
        .service(web::resource("/metrics").get(async |metrics: web::Data<service::metrics::Metrics>| metrics.render()))
        .service(web::resource(protocol::PING).get(async || "pong"));
}

/// Reads a body. One that declares itself too large is refused before any of it is read.
async fn body(request: &HttpRequest, mut payload: Payload, limit: usize) -> Result<Buffer, Error> {
    let declared = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|length| length > limit) {
        return Err(Error::TooLarge(limit));
    }
    let read = async {
        let buffer = Buffer::new(Vec::new());
        while let Some(chunk) = payload.next().await {
            buffer.append(&chunk.map_err(unreadable)?, declared.unwrap_or(limit))?;
        }
        Ok(buffer)
    };
    let read = tokio::time::timeout(BODY_TIMEOUT, read).await;
    read.map_err(|_| too_slow())?
}

/// Reads the body of an agent that has shown its token. It takes no part of the memory that anonymous callers share.
async fn json<T: DeserializeOwned>(payload: Payload) -> Result<T, Error> {
    let read = tokio::time::timeout(BODY_TIMEOUT, payload.to_bytes_limited(AGENT_BODY_LIMIT)).await;
    let body = read.map_err(|_| too_slow())?.map_err(|_| Error::TooLarge(AGENT_BODY_LIMIT))?.map_err(unreadable)?;
    serde_json::from_slice(&body).map_err(malformed)
}

fn too_slow() -> Error {
    Error::Malformed("the body did not arrive in time".into())
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("the body cannot be read: {error}"))
}

/// Runs work that may take long on a thread of its own, so that probes are answered meanwhile.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    web::block(work).await.map_err(|_| Error::Overloaded)?
}

fn malformed(error: serde_json::Error) -> Error {
    Error::Malformed(models::text::one_line(&format!("the body is malformed: {error}")))
}
