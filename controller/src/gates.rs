//! Prometheus gates. They have no events, so they are polled, but only while a node waits behind one.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail};
use futures::{Stream, StreamExt, future::join_all, stream};
use http_body_util::{BodyExt, Collected, LengthLimitError, Limited};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use models::policy::PrometheusGate;
use planner::cluster::GateReading;
use reqwest::Certificate;
use serde::Deserialize;
use service::{client::with_timeout, describe, now};
use tokio::sync::watch;

use crate::cache::Change;

const POLL: Duration = Duration::from_secs(5);
/// One series is asked for, but not every server honours that.
const LARGEST_ANSWER: usize = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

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

/// The readings of the gates that are `wanted`. They are taken in a task of their own, so that a slow server never
/// holds up a write.
pub(crate) fn readings(
    secrets: Api<Secret>,
    mut wanted: watch::Receiver<Vec<PrometheusGate>>,
) -> impl Stream<Item = Change> {
    let (sender, receiver) = watch::channel(BTreeMap::new());
    tokio::task::spawn_local(async move {
        loop {
            let gates = wanted.borrow_and_update().clone();
            let readings = join_all(gates.iter().map(async |gate| {
                let at = now();
                let closed = read(&secrets, gate)
                    .await
                    .unwrap_or_else(|error| Some(format!("it cannot be read: {}", describe(error.as_ref()))));
                (gate.clone(), GateReading { at, closed })
            }));
            sender.send_replace(readings.await.into_iter().collect());
            tokio::select! {
                Ok(()) = wanted.changed() => {}
                () = tokio::time::sleep(POLL), if !gates.is_empty() => {}
                else => return,
            }
        }
    });
    let readings = stream::unfold(receiver, async |mut receiver| {
        receiver.changed().await.ok()?;
        let readings = receiver.borrow_and_update().clone();
        Some((readings, receiver))
    });
    readings.map(|readings| -> Change {
        Box::new(move |cache| std::mem::replace(&mut cache.world.gates, readings) != cache.world.gates)
    })
}

/// Why the gate is closed, if it is.
async fn read(secrets: &Api<Secret>, gate: &PrometheusGate) -> anyhow::Result<Option<String>> {
    let secret = match &gate.secret_name {
        Some(name) => {
            with_timeout(secrets.get(name)).await.context("is its Secret in the chart's gates.secrets?")?.data
        }
        None => None,
    };
    let field = |key: &str| secret.as_ref()?.get(key).map(|bytes| bytes.0.as_slice());
    let mut http = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if field("ca.crt").is_some() || gate.url.starts_with("http:") {
        http = http
            .tls_certs_only(Certificate::from_pem_bundle(field("ca.crt").unwrap_or_default()).context("bad ca.crt")?);
    }
    let url = format!("{}/api/v1/query", gate.url.trim_end_matches('/'));
    let mut request = http.build()?.get(url).query(&[("query", gate.query.as_str()), ("limit", "1")]);
    if let Some(token) = field("token") {
        request = request.bearer_auth(String::from_utf8_lossy(token).trim());
    }

    // The URL may hold a password, and this text ends up in every waiting node's status.
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    let code = response.status();
    let body = Limited::new(reqwest::Body::from(response), LARGEST_ANSWER).collect().await;
    let body = match body {
        Err(error) if error.is::<LengthLimitError>() => bail!("the answer is larger than {LARGEST_ANSWER} bytes"),
        body => body.map(Collected::to_bytes).unwrap_or_default(),
    };
    match serde_json::from_slice(&body) {
        Ok(Answer { data: Some(Data::Vector(series) | Data::Matrix(series)), error: None, warnings })
            if code.is_success() =>
        {
            let returned = series.first().map(|series| format!("the query returns {:?}", series.metric));
            // Thanos answers with what it has when a store is down, and says so only in a warning.
            let incomplete = warnings.first().map(|warning| format!("the empty answer may be incomplete: {warning}"));
            Ok(returned.or(incomplete).map(|why| models::text::one_line(&why)))
        }
        Ok(Answer { error: Some(error), .. }) => bail!("{error}"),
        _ => bail!("the server answered {code}, and not with a list of series"),
    }
}
