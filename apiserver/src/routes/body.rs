//! Reads the bodies of requests, within limits of size and time. A payload goes in, and its bytes or value come out.

use std::{fmt::Display, time::Duration};

use actix_web::{
    HttpRequest,
    http::header::CONTENT_LENGTH,
    web::{self, Payload},
};
use futures::StreamExt;
use models::text::one_line;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::buffers::Buffer;
use crate::{Error, fair_share::source_of};

/// This limit is ample: a status with two hundred versions on offer is under 10 KiB.
const MAX_AGENT_BODY_BYTES: usize = 64 << 10;
/// A body must arrive within this time, since Kubernetes gives a conversion thirty seconds in all.
const BODY_TIMEOUT: Duration = Duration::from_secs(20);

/// Reads the body of a caller with no token. A body that declares itself too large is refused before any of it is read.
pub(super) async fn read_anonymous(request: &HttpRequest, payload: Payload, limit: usize) -> Result<Buffer, Error> {
    let declared_length = content_length(request);
    if declared_length.is_some_and(|length| length > limit) {
        return Err(Error::TooLarge(limit));
    }
    let buffer = Buffer::new(source_of(request), declared_length.unwrap_or(limit));
    let read = read_into(buffer, payload);
    timeout(BODY_TIMEOUT, read).await.map_err(|_| too_slow())?
}

fn content_length(request: &HttpRequest) -> Option<usize> {
    let value = request.headers().get(CONTENT_LENGTH)?;
    value.to_str().ok()?.parse().ok()
}

async fn read_into(buffer: Buffer, mut payload: Payload) -> Result<Buffer, Error> {
    while let Some(chunk) = payload.next().await {
        let chunk = chunk.map_err(unreadable)?;
        buffer.append(&chunk)?;
    }
    Ok(buffer)
}

/// Reads the JSON body of an agent that has shown its token. It takes none of the memory that anonymous callers share.
pub(super) async fn read_agent_json<T: DeserializeOwned>(payload: Payload) -> Result<T, Error> {
    let read = payload.to_bytes_limited(MAX_AGENT_BODY_BYTES);
    let in_time = timeout(BODY_TIMEOUT, read).await.map_err(|_| too_slow())?;
    let within_limit = in_time.map_err(|_| Error::TooLarge(MAX_AGENT_BODY_BYTES))?;
    let bytes = within_limit.map_err(unreadable)?;
    serde_json::from_slice(&bytes).map_err(malformed)
}

/// Runs slow work on a body on a blocking thread, so that probes are answered meanwhile.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    web::block(work).await.map_err(|_| Error::Overloaded)?
}

pub(super) fn malformed(error: serde_json::Error) -> Error {
    Error::Malformed(one_line(&format!("the body is malformed: {error}")))
}

fn too_slow() -> Error {
    Error::Malformed("the body did not arrive in time".into())
}

fn unreadable(error: impl Display) -> Error {
    Error::Malformed(format!("the body cannot be read: {error}"))
}
