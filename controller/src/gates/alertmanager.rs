//! Reads an Alertmanager gate. Its matchers go to the server, and the name of an alert that fires comes out.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use models::{policy::AlertmanagerGate, text::one_line};
use reqwest::Method;
use serde::Deserialize;

use crate::monitoring::{Answer, Server};

#[derive(Deserialize)]
struct Alert {
    labels: Labels,
}

#[derive(Deserialize)]
struct Labels {
    alertname: Option<String>,
}

pub(super) async fn why_closed(secrets: &Api<Secret>, gate: &AlertmanagerGate) -> Result<Option<String>> {
    let server = Server::connect(secrets, &gate.url, gate.secret_name.as_deref()).await?;
    let mut query = vec![("silenced", "false"), ("inhibited", "false")];
    query.extend(gate.matchers.iter().flatten().map(|matcher| ("filter", matcher.trim())));
    let answer = Answer::to(server.request(Method::GET, "/api/v2/alerts").query(&query)).await?;
    let alerts: Vec<Alert> = answer.of_alertmanager("a list of alerts")?;

    // The message goes to every waiting node's status, so it must not change with the order or the number of alerts.
    let first_name = alerts.iter().map(|alert| alert.labels.alertname.as_deref().unwrap_or("with no name")).min();
    Ok(first_name.map(|name| one_line(&format!("the alert {name} is firing"))))
}
