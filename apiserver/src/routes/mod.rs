//! The routes.

mod conversion;
mod node;
mod shadow;
mod validation;

use actix_web::{
    HttpRequest,
    http::header::CONTENT_LENGTH,
    web::{self, Bytes, Payload, ServiceConfig},
};
use models::protocol;
use serde::de::DeserializeOwned;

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
async fn body(request: &HttpRequest, payload: Payload, limit: usize) -> Result<Bytes, Error> {
    if declared_length(request).is_some_and(|length| length > limit) {
        return Err(Error::TooLarge(limit));
    }
    let bytes = tokio::time::timeout(BODY_TIMEOUT, payload.to_bytes_limited(limit)).await;
    let bytes = bytes
        .map_err(|_| Error::Malformed("the body did not arrive in time".into()))?
        .map_err(|_| Error::TooLarge(limit))?;
    bytes.map_err(|error| Error::Malformed(format!("the body cannot be read: {error}")))
}

fn declared_length(request: &HttpRequest) -> Option<usize> {
    request.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

async fn json<T: DeserializeOwned>(request: &HttpRequest, payload: Payload, limit: usize) -> Result<T, Error> {
    serde_json::from_slice(&body(request, payload, limit).await?).map_err(malformed)
}

fn malformed(error: serde_json::Error) -> Error {
    Error::Malformed(models::text::one_line(&format!("the body is malformed: {error}")))
}
