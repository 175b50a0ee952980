//! Keeps up the silences of the nodes that are out of service. The silences that the plan wants go in, and requests to
//! Alertmanager come out, from a task of its own, so that no update waits for them.
//!
//! A silence is short, and is renewed for as long as it is wanted. It therefore ends by itself if the controller dies.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use models::time::{Span, Time};
use planner::Silence;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use service::{RetryBackoff, describe, now};
use tokio::sync::watch;

use crate::{
    monitoring::{Answer, Server},
    poller::set_if_changed,
};

/// How long a silence lasts from its last renewal.
const LIFETIME: Span = Span::minutes(10);
/// How long a silence lasts once it is no longer wanted. The alerts of a reboot take a moment to resolve.
const TAIL: Span = Span::minutes(2);
/// A renewal comes well within the tail, which a former leader may have given to a silence that is still wanted.
const RENEWAL_INTERVAL: Span = Span::minutes(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const CONCURRENT_REQUESTS: usize = 8;

pub(crate) struct Silences {
    wanted: watch::Sender<Vec<Silence>>,
}

/// A silence as Alertmanager lists it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    id: String,
    created_by: String,
    starts_at: String,
    ends_at: Time,
    matchers: Value,
}

struct Sender {
    secrets: Api<Secret>,
    /// The `createdBy` of this cluster's silences.
    author: String,
}

impl Silences {
    pub fn start(secrets: Api<Secret>, cluster_name: &str) -> Self {
        let author = if cluster_name.is_empty() { "brupop".into() } else { format!("brupop ({cluster_name})") };
        let (wanted, receiver) = watch::channel(Vec::new());
        tokio::task::spawn_local(keep_up(Sender { secrets, author }, receiver));
        Self { wanted }
    }

    pub fn set_wanted(&self, silences: Vec<Silence>) {
        set_if_changed(&self.wanted, silences);
    }
}

async fn keep_up(sender: Sender, mut wanted: watch::Receiver<Vec<Silence>>) {
    let mut failures = RetryBackoff::new("silence a node in Alertmanager");
    // When each silence that may still last its whole lifetime was last renewed.
    let mut renewed = BTreeMap::<Silence, Time>::new();
    loop {
        let due = due_changes(&wanted.borrow_and_update(), &renewed, now());
        let requests = stream::iter(due).map(async |(silence, lasts)| {
            let result = sender.set(&silence, lasts).await;
            (silence, lasts, result)
        });
        for (silence, lasts, result) in requests.buffer_unordered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await {
            match &result {
                Ok(()) => failures.succeeded(),
                Err(error) => {
                    failures.failed(&format!("{}: {}", silence.node, describe(error.as_ref())));
                }
            }
            // A silence that could not be shortened is not tried again, since it ends by itself.
            if lasts == TAIL {
                renewed.remove(&silence);
            } else if result.is_ok() {
                renewed.insert(silence, now());
            }
        }
        let has_work = !renewed.is_empty() || !wanted.borrow().is_empty();
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            () = tokio::time::sleep(RETRY_INTERVAL), if has_work => {}
            else => return,
        }
    }
}

/// The silences to send now, each with how long it is to last.
fn due_changes(wanted: &[Silence], renewed: &BTreeMap<Silence, Time>, now: Time) -> Vec<(Silence, Span)> {
    let mut due = Vec::new();
    for silence in wanted {
        if renewed.get(silence).is_none_or(|at| *at + RENEWAL_INTERVAL <= now) {
            due.push((silence.clone(), LIFETIME));
        }
    }
    for silence in renewed.keys().filter(|silence| !wanted.contains(silence)) {
        due.push((silence.clone(), TAIL));
    }
    due
}

impl Sender {
    /// Makes a node's silence end after `lasts`. Alertmanager is asked for the silence first, because a second `POST` would
    /// make a second one, and an earlier leader may have made the first.
    async fn set(&self, silence: &Silence, lasts: Span) -> Result<()> {
        let Silence { node, spec } = silence;
        let server = Server::connect(&self.secrets, &spec.url, spec.secret_name.as_deref()).await?;
        let filter = format!(r#"{}="{node}""#, spec.node_label());
        let answer = Answer::to(server.request(Method::GET, "/api/v2/silences").query(&[("filter", filter)])).await?;
        let stored: Vec<Stored> = answer.of_alertmanager("a list of silences")?;

        let now = now();
        let mut body = json!({
            "matchers": [{"name": spec.node_label(), "value": node, "isRegex": false}],
            "startsAt": now,
            "endsAt": now + lasts,
            "createdBy": self.author,
            "comment": format!("{node} is out of service for an update, a reboot or maintenance. `kubectl brs why {node}` says which."),
        });
        match stored.into_iter().find(|stored| stored.created_by == self.author && now < stored.ends_at) {
            // A silence keeps its ID only if its start and its matchers stay as they are stored.
            Some(stored) => {
                body["id"] = json!(stored.id);
                body["startsAt"] = json!(stored.starts_at);
                body["matchers"] = stored.matchers;
            }
            None if lasts == TAIL => return Ok(()),
            None => {}
        }
        let answer = Answer::to(server.request(Method::POST, "/api/v2/silences").json(&body)).await?;
        answer.of_alertmanager::<Value>("the ID of a silence").map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silence_is_renewed_every_minute_and_shortened_when_it_is_no_longer_wanted() {
        let spec = serde_json::from_value(json!({"url": "http://alertmanager"})).unwrap();
        let wanted = [Silence { node: "a".into(), spec }];
        let start = Time::UNIX_EPOCH;
        let renewed = BTreeMap::from([(wanted[0].clone(), start)]);
        assert_eq!(due_changes(&wanted, &BTreeMap::new(), start), [(wanted[0].clone(), LIFETIME)]);
        assert_eq!(due_changes(&wanted, &renewed, start + Span::seconds(59)), []);
        assert_eq!(due_changes(&wanted, &renewed, start + Span::seconds(60)), [(wanted[0].clone(), LIFETIME)]);
        assert_eq!(due_changes(&[], &renewed, start), [(wanted[0].clone(), TAIL)]);
    }
}
