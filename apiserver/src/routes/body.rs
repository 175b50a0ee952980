//! Reads the bodies of requests, within limits of size and time. A body goes in, and its bytes or value come out.

use std::{fmt::Display, net::IpAddr, time::Duration};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use models::text::one_line;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::buffers::Buffer;
use crate::Error;

/// This limit is ample: a status with two hundred versions on offer is under 10 KiB.
const MAX_AGENT_BODY_BYTES: usize = 64 << 10;
/// A body must arrive within this time, since Kubernetes gives a conversion thirty seconds in all.
const BODY_TIMEOUT: Duration = Duration::from_secs(20);

/// Reads the body of a caller with no token. A body that declares itself too large is refused before any of it is read.
pub(super) async fn read_anonymous(source: IpAddr, body: Incoming, limit: usize) -> Result<Buffer, Error> {
    let declared_length = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    if declared_length.is_some_and(|length| length > limit) {
        return Err(Error::TooLarge(limit));
    }
    let buffer = Buffer::new(source, declared_length.unwrap_or(limit));
    timeout(BODY_TIMEOUT, read_into(buffer, body)).await.map_err(|_| too_slow())?
}

async fn read_into(buffer: Buffer, mut body: Incoming) -> Result<Buffer, Error> {
    while let Some(frame) = body.frame().await {
        if let Some(chunk) = frame.map_err(unreadable)?.data_ref() {
            buffer.append(chunk)?;
        }
    }
    Ok(buffer)
}

/// Reads the JSON body of an agent that has shown its token. It takes none of the memory that anonymous callers share.
pub(super) async fn read_agent_json<T: DeserializeOwned>(body: Incoming) -> Result<T, Error> {
    let read = Limited::new(body, MAX_AGENT_BODY_BYTES).collect();
    match timeout(BODY_TIMEOUT, read).await.map_err(|_| too_slow())? {
        Ok(collected) => serde_json::from_slice(&collected.to_bytes()).map_err(malformed),
        Err(error) if error.is::<LengthLimitError>() => Err(Error::TooLarge(MAX_AGENT_BODY_BYTES)),
        Err(error) => Err(unreadable(error)),
    }
}

/// Runs slow work on a body on a blocking thread, so that probes are answered meanwhile.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Overloaded)?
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
