//! Why a request fails. A route returns an [`Error`], and the HTTP status and body of the response come out.

use hyper::StatusCode;

/// Why a request fails.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The token is missing or not valid.
    #[error("{0}")]
    Unauthenticated(&'static str),
    /// The token is valid, but its bearer may not do this to this node.
    #[error("{0}")]
    Forbidden(String),
    /// A header or the body is missing or cannot be read.
    #[error("{0}")]
    Malformed(String),
    /// The body exceeds the route's limit, which is given in bytes.
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    /// Other requests needed the memory.
    #[error("the apiserver is short of memory for request bodies; try again")]
    Overloaded,
    /// The route or the node's shadow does not exist.
    #[error("{0}")]
    NotFound(&'static str),
    /// The route exists, but not for the request's method.
    #[error("the route does not take this method")]
    WrongMethod,
    /// The request is fine, but the node is in no state for it.
    #[error("{0}")]
    Refused(String),
    /// A request to kube-apiserver failed.
    #[error("Kubernetes: {}", service::describe(.0))]
    Kubernetes(#[from] kube::Error),
}

impl Error {
    /// Whether a conditional write lost to another writer, so that reading again will help.
    pub fn is_write_conflict(&self) -> bool {
        matches!(self, Self::Kubernetes(error) if service::client::has_code(error, 409))
    }

    pub(crate) fn status_code(&self) -> StatusCode {
        match self {
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::Refused(_) => StatusCode::CONFLICT,
            Self::Overloaded | Self::Kubernetes(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
