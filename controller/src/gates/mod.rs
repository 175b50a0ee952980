//! Reads gates. A gate goes in, and why it is closed comes out, if it is.

mod alertmanager;
mod prometheus;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use planner::cluster::Gate;
use service::describe;

use crate::steady_errors::SteadyErrors;

/// A gate that cannot be read is closed.
pub(crate) async fn why_closed(secrets: &Api<Secret>, errors: &SteadyErrors<Gate>, gate: &Gate) -> Option<String> {
    let result = match gate {
        Gate::Prometheus(gate) => prometheus::why_closed(secrets, gate).await,
        Gate::Alertmanager(gate) => alertmanager::why_closed(secrets, gate).await,
    };
    let result = result.map_err(|error| describe(error.as_ref()));
    errors.steady(gate, result).unwrap_or_else(|error| Some(format!("it cannot be read: {error}")))
}
