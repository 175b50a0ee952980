//! The admission webhook for policies. It is a courtesy, not a guard: the controller checks every policy again.

use std::collections::HashMap;

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use kube::{
    ResourceExt,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use models::{names, policy::UpdatePolicy, text::one_line};
use serde_json::{Value, json};
use service::policy::{ReadPolicy, StoredPolicy};
use tokio::{sync::Semaphore, time::timeout};

use super::{body, buffers::Buffer, malformed, off_thread, shape, warnings};
use crate::{cluster::Cluster, error::Error};

/// Two versions of an object, each of which etcd limits to 1.5 MiB.
const BODY_LIMIT: usize = 4 << 20;
/// Warnings are worth no more of a wait than this.
const LOOKUP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);
const MOST_WARNINGS: usize = 20;
/// One review is parsed at a time.
static TURN: Semaphore = Semaphore::const_new(1);
/// So many reviews are held in memory while the cluster is looked at. Others are answered without those warnings.
static LOOKUPS: Semaphore = Semaphore::const_new(2);

/// A review, as far as it can be judged without the cluster.
struct Review {
    old: Option<ReadPolicy>,
    new: Option<ReadPolicy>,
    /// Whether the new policy has been checked, and is valid.
    is_valid_edit: bool,
    response: AdmissionResponse,
    warnings: Vec<String>,
}

pub(super) async fn validate(
    cluster: Data<Cluster>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Error> {
    let body = body(&request, payload, BODY_LIMIT).await?;
    let turn = TURN.acquire().await;
    let (review, turn) = off_thread(move || Ok((judge(&body.take()?)?, turn))).await?;
    let lookup = LOOKUPS.try_acquire();
    drop(turn);
    let Review { old, new, is_valid_edit, mut response, mut warnings } = review;
    let (old, new) = (old.as_ref().map(|old| &old.policy), new.as_ref().map(|new| &new.policy));

    if let Some(policy) = new.filter(|_| is_valid_edit && lookup.is_ok())
        && let Ok(Ok(found)) = timeout(LOOKUP_TIMEOUT, warnings::among_others(&cluster, policy)).await
    {
        warnings.extend(found);
    }
    if let Some(old) = old.filter(|old| new.is_none_or(|new| new.spec.node_selector != old.spec.node_selector))
        && response.allowed
        && lookup.is_ok()
        && let Ok(Ok(Some(warning))) = timeout(LOOKUP_TIMEOUT, warnings::left_to_default(&cluster, old, new)).await
    {
        warnings.insert(0, warning);
    }
    response.warnings = Some(warnings.iter().take(MOST_WARNINGS).map(|warning| one_line(warning)).collect());
    Ok(Buffer::new(json!(response.into_review()).to_string().into_bytes()).into_response())
}

fn judge(body: &[u8]) -> Result<Review, Error> {
    shape::check(body, 0)?;
    let review: AdmissionReview<StoredPolicy> = serde_json::from_slice(body).map_err(malformed)?;
    let request: AdmissionRequest<_> =
        review.try_into().map_err(|_| Error::Malformed("the review has no request".into()))?;
    let (old, new) = (request.old_object.as_ref(), request.object.as_ref());
    // An edit that leaves the rest of the spec alone is never refused, so that an invalid policy can still be paused.
    let is_edit = old.map(without_pause) != new.map(without_pause);
    let (old, new) = (old.map(StoredPolicy::read), new.map(StoredPolicy::read));

    let mut response = AdmissionResponse::from(&request);
    let mut warnings = Vec::new();
    let edited = new.as_ref().filter(|_| is_edit);
    match edited.map(|edited| (&edited.policy.spec, edited.rules())) {
        Some((_, Err(mistake))) => response = response.deny(mistake),
        Some((spec, Ok(rules))) => {
            warnings.extend(service::policy::warnings(spec, &rules, service::now()).into_iter().map(|(_, text)| text));
        }
        None => {}
    }
    response.audit_annotations = changes(old.as_ref().map(|old| &old.policy), new.as_ref().map(|new| &new.policy));
    response.audit_annotations.insert("decision".into(), if response.allowed { "allowed" } else { "refused" }.into());
    Ok(Review { is_valid_edit: edited.is_some() && response.allowed, old, new, response, warnings })
}

/// All that decides whether a policy is valid.
fn without_pause(policy: &StoredPolicy) -> (Vec<(&String, &Value)>, Option<&String>) {
    let fields = policy.spec.as_object().into_iter().flatten().filter(|(name, _)| *name != "paused");
    (fields.collect(), policy.annotations().get(names::EXPEDITE_ANNOTATION))
}

/// What the cluster's audit log is to say beside the name of whoever made the change.
fn changes(old: Option<&UpdatePolicy>, new: Option<&UpdatePolicy>) -> HashMap<String, String> {
    let is_paused = |policy: Option<&UpdatePolicy>| {
        policy.is_some_and(|policy| {
            policy.spec.paused == Some(true) || policy.annotations().contains_key(names::PAUSE_ANNOTATION)
        })
    };
    let mut what = Vec::from_iter(match (old, new) {
        (None, _) => Some("created"),
        (_, None) => Some("deleted"),
        _ => None,
    });
    if new.is_some() && is_paused(old) != is_paused(new) {
        what.push(if is_paused(new) { "paused" } else { "resumed" });
    }

    let mut annotations = HashMap::new();
    let (before, after) = (json!(old.map(UpdatePolicy::effective_spec)), json!(new.map(UpdatePolicy::effective_spec)));
    for (name, pointer) in [
        ("version", "/version"),
        ("limit", "/rollout/maxUnavailable"),
        ("expedite", "/expedite"),
        ("schedule", "/schedule"),
    ] {
        let show = |spec: &Value| spec.pointer(pointer).map_or("default".into(), Value::to_string);
        if new.is_some() && before.pointer(pointer) != after.pointer(pointer) {
            what.push(name);
            annotations.insert(name.into(), one_line(&format!("{} -> {}", show(&before), show(&after))));
        }
    }
    let otherwise = if before == after { "nothing" } else { "other" };
    annotations.insert("changed".into(), if what.is_empty() { otherwise.into() } else { what.join(",") });
    annotations
}
