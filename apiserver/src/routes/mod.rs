//! The routes. A request goes in, and [`configure`] says which handler answers it.
//!
//! Agents call the routes of `shadow.rs` and `node.rs`, which need a token. kube-apiserver calls the webhooks of
//! `conversion.rs` and `validation.rs`. The webhooks take no token, so `buffers.rs` and `json_limits.rs` bound the
//! memory that a caller can make them use, and `fair_queue.rs` makes callers take turns.

mod audit;
mod body;
mod buffers;
mod conversion;
mod fair_queue;
mod json_limits;
mod node;
mod shadow;
mod state;
mod validation;
mod warnings;

use actix_web::web::{Data, ServiceConfig, resource};
use models::protocol;
use service::metrics::Metrics;
pub(crate) use state::AppState;

pub(crate) fn configure(routes: &mut ServiceConfig) {
    routes
        .service(resource(protocol::SHADOW).post(shadow::create).put(shadow::report))
        .service(resource(protocol::ADVANCE_DRAIN).post(node::advance_drain))
        .service(resource(protocol::CORDON_AND_DRAIN).post(node::cordon_and_drain))
        .service(resource(protocol::UNCORDON).post(node::uncordon))
        .service(resource(protocol::EXCLUDE_FROM_LB).post(node::exclude_from_lb))
        .service(resource(protocol::REMOVE_EXCLUSION_FROM_LB).post(node::remove_exclusion_from_lb))
        .service(resource(protocol::HOST_SETTINGS).put(node::save_settings).delete(node::forget_settings))
        .service(resource(protocol::CONVERT).post(conversion::convert))
        .service(resource(protocol::VALIDATE_POLICY).post(validation::validate))
        .service(resource("/metrics").get(async |metrics: Data<Metrics>| metrics.render()))
        .service(resource(protocol::PING).get(async || "pong"));
}
