//! Builds responses. Text, a value or an [`Error`] goes in, and an HTTP response comes out.

use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    body::Bytes,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::Serialize;

use crate::Error;

pub(super) const JSON: &str = "application/json";

pub(crate) type Response = hyper::Response<UnsyncBoxBody<Bytes, Error>>;

/// A response with the status 200 and this body.
pub(super) fn with_body(content_type: &'static str, body: UnsyncBoxBody<Bytes, Error>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn empty() -> Response {
    Response::default()
}

pub(super) fn text(text: String) -> Response {
    with_body("text/plain; charset=utf-8", whole(text))
}

pub(super) fn json(value: &impl Serialize) -> Response {
    with_body(JSON, whole(serde_json::json!(value).to_string()))
}

pub(super) fn error(error: &Error) -> Response {
    let mut response = text(error.to_string());
    *response.status_mut() = error.status_code();
    response
}

fn whole(text: String) -> UnsyncBoxBody<Bytes, Error> {
    Full::from(text).map_err(|never| match never {}).boxed_unsync()
}
