//! The routes. A request goes in, and its handler's response comes out.
//!
//! Agents call the routes of `shadow.rs`, `node.rs` and `operation.rs`, which need a token. kube-apiserver calls the webhooks of
//! `conversion.rs` and `validation.rs`. The webhooks take no token, so `buffers.rs` and `json_limits.rs` bound the
//! memory that a caller can make them use, and `fair_queue.rs` makes callers take turns. `control_plane.rs` lets
//! kube-apiserver go first.

mod audit;
mod body;
mod buffers;
mod control_plane;
mod conversion;
mod fair_queue;
mod json_limits;
mod node;
mod operation;
mod report_patch;
mod response;
mod shadow;
mod state;
mod validation;
mod warnings;

use hyper::{Method, Request, body::Incoming};
use models::protocol;
use opentelemetry::KeyValue;
pub(crate) use state::AppState;

use self::response::Response;
use crate::{Error, connections::Connection};

const METRICS: &str = "/metrics";
const PATHS: [&str; 14] = [
    protocol::SHADOW,
    protocol::ADVANCE_DRAIN,
    protocol::CORDON_AND_DRAIN,
    protocol::UNCORDON,
    protocol::EXCLUDE_FROM_LB,
    protocol::REMOVE_EXCLUSION_FROM_LB,
    protocol::HOST_SETTINGS,
    protocol::ANSWER_OPERATION,
    protocol::EMPTY_NODE,
    protocol::LINUX_REPORT,
    protocol::CONVERT,
    protocol::VALIDATE_POLICY,
    protocol::PING,
    METRICS,
];

/// Answers a request, and counts it by route and status code.
pub(crate) async fn answer(state: &AppState, connection: &Connection, request: Request<Incoming>) -> Response {
    let route = PATHS.into_iter().find(|path| *path == request.uri().path());
    let result = match route {
        Some(path) => dispatch(state, connection, path, request).await,
        None => Err(Error::NotFound("no such route")),
    };
    let response = result.unwrap_or_else(|error| response::error(&error));
    // Unknown paths share one label, since callers could make them up without end.
    let route = KeyValue::new("route", route.unwrap_or("other"));
    let code = KeyValue::new("code", response.status().as_str().to_owned());
    state.requests.add(1, &[route, code]);
    response
}

async fn dispatch(
    state: &AppState,
    connection: &Connection,
    path: &str,
    request: Request<Incoming>,
) -> Result<Response, Error> {
    let (head, body) = request.into_parts();
    let caller = async || {
        let caller = state.authenticator.authenticate(&head.headers).await?;
        connection.set_authenticated();
        Ok::<_, Error>(caller)
    };
    match (&head.method, path) {
        (&Method::POST, protocol::SHADOW) => shadow::create(caller().await?, state).await,
        (&Method::PUT, protocol::SHADOW) => shadow::report(caller().await?, state, body).await,
        (&Method::POST, protocol::ADVANCE_DRAIN) => node::advance_drain(caller().await?, state, body).await,
        (&Method::POST, protocol::CORDON_AND_DRAIN) => node::cordon_and_drain(caller().await?, state).await,
        (&Method::POST, protocol::UNCORDON) => node::uncordon(caller().await?, state).await,
        (&Method::POST, protocol::EXCLUDE_FROM_LB) => node::exclude_from_lb(caller().await?, state).await,
        (&Method::POST, protocol::REMOVE_EXCLUSION_FROM_LB) => {
            node::remove_exclusion_from_lb(caller().await?, state).await
        }
        (&Method::PUT, protocol::HOST_SETTINGS) => node::save_settings(caller().await?, state, body).await,
        (&Method::DELETE, protocol::HOST_SETTINGS) => node::forget_settings(caller().await?, state, body).await,
        (&Method::POST, protocol::ANSWER_OPERATION) => operation::answer(caller().await?, state, body).await,
        (&Method::POST, protocol::EMPTY_NODE) => node::empty(caller().await?, state, body).await,
        (&Method::PUT, protocol::LINUX_REPORT) => shadow::report_linux_host(caller().await?, state, body).await,
        (&Method::POST, protocol::CONVERT) => conversion::convert(state, connection, body).await,
        (&Method::POST, protocol::VALIDATE_POLICY) => validation::validate(state, connection.source(), body).await,
        (&Method::GET, protocol::PING) => Ok(response::text("pong".into())),
        (&Method::GET, METRICS) => Ok(response::text(state.metrics.render())),
        _ => Err(Error::WrongMethod),
    }
}
