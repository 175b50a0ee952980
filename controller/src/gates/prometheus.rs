//! Reads a Prometheus gate. Its query goes to the server, and the first series or warning comes out.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use models::{policy::PrometheusGate, text::one_line};
use reqwest::Method;
use serde::Deserialize;

use crate::monitoring::{Answer, Server};

/// The body that Prometheus returns for a query.
#[derive(Deserialize)]
struct Body {
    error: Option<String>,
    data: Option<Data>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Matrix(Vec<Series>),
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
}

/// A gate is open only if its query returns no series and no warning.
pub(super) async fn why_closed(secrets: &Api<Secret>, gate: &PrometheusGate) -> Result<Option<String>> {
    let server = Server::connect(secrets, &gate.url, gate.secret_name.as_deref()).await?;
    let request = server.request(Method::GET, "/api/v1/query").query(&[("query", gate.query.as_str()), ("limit", "1")]);
    let Answer { code, body } = Answer::to(request).await?;
    match serde_json::from_slice(&body) {
        Ok(Body { error: Some(error), .. }) => bail!("{error}"),
        Ok(Body { data: Some(Data::Vector(series) | Data::Matrix(series)), warnings, .. }) if code.is_success() => {
            if let Some(first) = series.first() {
                return Ok(Some(one_line(&format!("the query returns {:?}", first.metric))));
            }
            // Thanos answers with what it has when a store is down, and says so only in a warning.
            if let Some(warning) = warnings.first() {
                return Ok(Some(one_line(&format!("the empty answer may be incomplete: {warning}"))));
            }
            Ok(None)
        }
        _ => bail!("the server answered {code}, and not with a list of series"),
    }
}
