//! Why a request fails, and the HTTP status that says so.

use actix_web::{ResponseError, http::StatusCode};

/// Why a request fails.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the variants are named after HTTP statuses")]
pub enum Error {
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Malformed(String),
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    /// Other requests needed the memory.
    #[error("the apiserver is short of memory for request bodies; try again")]
    Overloaded,
    #[error("{0}")]
    NotFound(&'static str),
    /// The request is fine, but the node is in no state for it.
    #[error("{0}")]
    Refused(String),
    #[error("Kubernetes: {}", service::describe(.0))]
    Kubernetes(#[from] kube::Error),
}

impl Error {
    /// Whether another writer came first, so that reading again will help.
    pub fn is_lost_race(&self) -> bool {
        matches!(self, Self::Kubernetes(error) if service::client::has_code(error, 409))
    }
}

impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Refused(_) => StatusCode::CONFLICT,
            Self::Overloaded | Self::Kubernetes(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
