//! Prometheus gates: the gates that nodes wait behind go in, and a reading of each comes out for the cache.
//!
//! Prometheus cannot be watched, so a gate is polled, but only while a node waits behind it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail};
use futures::{Stream, StreamExt, future::join_all, stream};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use models::{policy::PrometheusGate, text::one_line};
use planner::cluster::GateReading;
use reqwest::{Certificate, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use service::{client::with_timeout, describe, now};
use tokio::sync::watch;

use crate::cache::Change;

const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The size of an answer is limited: the query asks for one series, but not every server honours that.
const MAX_ANSWER_BYTES: usize = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

type Readings = BTreeMap<PrometheusGate, GateReading>;

/// The body that Prometheus returns for a query.
#[derive(Deserialize)]
struct Answer {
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

/// What a gate's Secret holds.
#[derive(Default)]
struct Credentials {
    ca_bundle: Option<Vec<u8>>,
    token: Option<Vec<u8>>,
}

/// Polls the gates that are `wanted`, in a task of its own so that a slow server never holds up a write.
pub(crate) fn poll(secrets: Api<Secret>, wanted: watch::Receiver<Vec<PrometheusGate>>) -> impl Stream<Item = Change> {
    let (sender, receiver) = watch::channel(Readings::new());
    tokio::task::spawn_local(poll_for_ever(secrets, wanted, sender));
    let readings = stream::unfold(receiver, async |mut receiver| {
        receiver.changed().await.ok()?;
        let readings = receiver.borrow_and_update().clone();
        Some((readings, receiver))
    });
    readings.map(store_readings)
}

fn store_readings(readings: Readings) -> Change {
    Box::new(move |cache| {
        let is_changed = cache.cluster.gates != readings;
        cache.cluster.gates = readings;
        is_changed
    })
}

async fn poll_for_ever(
    secrets: Api<Secret>,
    mut wanted: watch::Receiver<Vec<PrometheusGate>>,
    sender: watch::Sender<Readings>,
) {
    loop {
        let gates = wanted.borrow_and_update().clone();
        let readings = join_all(gates.iter().map(|gate| take_reading(&secrets, gate))).await;
        let readings_by_gate: Readings = gates.iter().cloned().zip(readings).collect();
        sender.send_replace(readings_by_gate);
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            () = tokio::time::sleep(POLL_INTERVAL), if !gates.is_empty() => {}
            else => return,
        }
    }
}

/// A gate that cannot be read is closed.
async fn take_reading(secrets: &Api<Secret>, gate: &PrometheusGate) -> GateReading {
    let at = now();
    let closed = match query(secrets, gate).await {
        Ok(closed) => closed,
        Err(error) => Some(format!("it cannot be read: {}", describe(error.as_ref()))),
    };
    GateReading { at, closed }
}

/// Runs the gate's query, and returns why the gate is closed, if it is.
async fn query(secrets: &Api<Secret>, gate: &PrometheusGate) -> anyhow::Result<Option<String>> {
    let credentials = read_credentials(secrets, gate).await?;
    let request = build_request(gate, &credentials)?;
    // The URL may hold a password, and the error ends up in every waiting node's status.
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    let code = response.status();
    let answer = read_answer(response).await?;
    why_closed(code, answer)
}

async fn read_credentials(secrets: &Api<Secret>, gate: &PrometheusGate) -> anyhow::Result<Credentials> {
    let Some(name) = &gate.secret_name else { return Ok(Credentials::default()) };
    let secret = with_timeout(secrets.get(name)).await.context("is its Secret in the chart's gates.secrets?")?;
    let mut data = secret.data.unwrap_or_default();
    Ok(Credentials {
        ca_bundle: data.remove("ca.crt").map(|bytes| bytes.0),
        token: data.remove("token").map(|bytes| bytes.0),
    })
}

fn build_request(gate: &PrometheusGate, credentials: &Credentials) -> anyhow::Result<RequestBuilder> {
    let mut http = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if let Some(bundle) = &credentials.ca_bundle {
        http = http.tls_certs_only(Certificate::from_pem_bundle(bundle).context("bad ca.crt")?);
    } else if gate.url.starts_with("http:") {
        // Plain HTTP needs no certificate authorities, so the system's are not loaded.
        http = http.tls_certs_only([]);
    }
    let url = format!("{}/api/v1/query", gate.url.trim_end_matches('/'));
    let mut request = http.build()?.get(url).query(&[("query", gate.query.as_str()), ("limit", "1")]);
    if let Some(token) = &credentials.token {
        request = request.bearer_auth(String::from_utf8_lossy(token).trim());
    }
    Ok(request)
}

/// The answer in a response, or `None` if the body breaks off or is not what Prometheus returns.
async fn read_answer(response: Response) -> anyhow::Result<Option<Answer>> {
    let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER_BYTES);
    match body.collect().await {
        Ok(body) => Ok(serde_json::from_slice(&body.to_bytes()).ok()),
        Err(error) if error.is::<LengthLimitError>() => bail!("the answer is larger than {MAX_ANSWER_BYTES} bytes"),
        Err(_) => Ok(None),
    }
}

/// A gate is open only if its query returns no series and no warning.
fn why_closed(code: StatusCode, answer: Option<Answer>) -> anyhow::Result<Option<String>> {
    match answer {
        Some(Answer { error: Some(error), .. }) => bail!("{error}"),
        Some(Answer { data: Some(Data::Vector(series) | Data::Matrix(series)), warnings, .. }) if code.is_success() => {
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
