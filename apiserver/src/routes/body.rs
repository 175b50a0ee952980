//! Reads the bodies of requests, within limits of size and time. A body goes in, and its bytes or value come out.

use std::{fmt::Display, time::Duration};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use models::text::one_line;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use super::buffers::Buffer;
use crate::{Error, fair_share::Source};

/// This limit is ample: a status with two hundred versions on offer is under 10 KiB.
const MAX_AGENT_BODY_BYTES: usize = 64 << 10;
/// A body must arrive within this time, since Kubernetes gives a conversion thirty seconds in all.
const BODY_TIMEOUT: Duration = Duration::from_secs(20);

/// The body of a caller with no token, while it arrives.
pub(super) struct AnonymousBody {
    body: Incoming,
    deadline: Instant,
    /// What has arrived so far.
    pub buffer: Buffer,
}

impl AnonymousBody {
    /// A body that declares itself larger than `limit` is refused before any of it is read.
    pub fn new(source: Source, body: Incoming, limit: usize) -> Result<Self, Error> {
        let declared_length = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if declared_length.is_some_and(|length| length > limit) {
            return Err(Error::TooLarge(limit));
        }
        let buffer = Buffer::new(source, declared_length.unwrap_or(limit));
        Ok(Self { body, deadline: Instant::now() + BODY_TIMEOUT, buffer })
    }

    /// Reads until the buffer has at least `length` bytes. Returns false if the body ends before that.
    pub async fn read_at_least(&mut self, length: usize) -> Result<bool, Error> {
        while self.buffer.length() < length {
            let frame = timeout_at(self.deadline, self.body.frame()).await.map_err(|_| too_slow())?;
            let Some(frame) = frame else { return Ok(false) };
            if let Some(chunk) = frame.map_err(unreadable)?.data_ref() {
                self.buffer.append(chunk)?;
            }
        }
        Ok(true)
    }

    pub async fn read_to_end(mut self) -> Result<Buffer, Error> {
        self.read_at_least(usize::MAX).await?;
        Ok(self.buffer)
    }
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
