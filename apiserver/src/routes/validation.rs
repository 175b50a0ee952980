//! The validating webhook for policies. An AdmissionReview goes in, and the decision comes out, with warnings and audit
//! annotations.
//!
//! The webhook is a courtesy, not a guard: the controller checks every policy again.

use std::time::Duration;

use hyper::body::Incoming;
use kube::{
    ResourceExt,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use models::{names, policy::UpdatePolicy, text::one_line};
use serde_json::{Value, json};
use service::policy::{ReadPolicy, StoredPolicy};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    AppState, audit,
    body::{AnonymousBody, malformed, run_blocking},
    buffers::Buffer,
    fair_queue::FairQueue,
    json_limits,
    response::Response,
    warnings,
};
use crate::{Error, fair_share::Source};

/// A review holds two versions of an object, each of which etcd limits to 1.5 MiB.
const MAX_BODY_BYTES: usize = 4 << 20;
/// The warnings that need a look at the cluster are worth no longer a wait than this.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_WARNINGS: usize = 20;

/// One review is parsed at a time.
static PARSING: FairQueue = FairQueue::new();
/// Two reviews at most are held in memory while the cluster is looked at. Others are answered without those warnings.
static LOOKUPS: Semaphore = Semaphore::const_new(2);

/// A review that has been decided. Only the warnings that need a look at the cluster are still to be added.
struct Review {
    /// The policy before the change, unless it is being created.
    old: Option<UpdatePolicy>,
    /// The policy after the change, unless it is being deleted.
    new: Option<ReadPolicy>,
    /// Whether the new policy has been checked, and is valid.
    is_valid_edit: bool,
    response: AdmissionResponse,
    warnings: Vec<String>,
}

pub(super) async fn validate(state: &AppState, source: Source, body: Incoming) -> Result<Response, Error> {
    let body = AnonymousBody::new(source, body, MAX_BODY_BYTES)?.read_to_end().await?;
    let parsing = PARSING.acquire(source).await;
    // The blocking thread holds the permit, since it goes on even if the caller hangs up. It returns the permit
    // with the review, so that no other review is parsed until this one has asked for its place in `LOOKUPS`.
    let (mut review, parsing) = run_blocking(move || {
        let review = body.consume(decide)?;
        Ok((review, parsing))
    })
    .await?;
    let lookup = LOOKUPS.try_acquire();
    drop(parsing);

    if lookup.is_ok() {
        add_cluster_warnings(state, &mut review).await;
    }
    let mut response = review.response;
    let shown_warnings = review.warnings.iter().take(MAX_WARNINGS);
    response.warnings = Some(shown_warnings.map(|warning| one_line(warning)).collect());
    let answer = json!(response.into_review()).to_string();
    Buffer::with_text(source, &answer)?.into_response()
}

/// Parses a review, and allows or denies it. This needs no look at the cluster.
fn decide(body: &[u8]) -> Result<Review, Error> {
    json_limits::check(body, 0)?;
    let review: AdmissionReview<StoredPolicy> = serde_json::from_slice(body).map_err(malformed)?;
    let request: AdmissionRequest<StoredPolicy> =
        review.try_into().map_err(|_| Error::Malformed("the review has no request".into()))?;
    let stored_old = request.old_object.as_ref();
    let stored_new = request.object.as_ref();
    // A change that leaves the validated fields alone is never denied, so that an invalid policy can still be paused.
    let is_edit = stored_old.map(ValidatedFields::of) != stored_new.map(ValidatedFields::of);
    let old = stored_old.map(StoredPolicy::read);
    let new = stored_new.map(StoredPolicy::read);

    let mut response = AdmissionResponse::from(&request);
    let mut warnings = Vec::new();
    let mut is_valid_edit = false;
    if is_edit && let Some(new) = &new {
        match new.rules() {
            Ok(rules) => {
                is_valid_edit = true;
                for (_path, warning) in service::policy::warnings(new, &rules, service::now()) {
                    warnings.push(warning);
                }
            }
            Err(mistake) => response = response.deny(mistake),
        }
    }

    let decision = if response.allowed { "allowed" } else { "refused" };
    response.audit_annotations = audit::annotations(old.as_ref(), new.as_ref());
    response.audit_annotations.insert("decision".into(), decision.into());
    let old = old.map(|old| old.policy);
    Ok(Review { old, new, is_valid_edit, response, warnings })
}

/// Adds the warnings that need a look at the cluster. A lookup that fails or takes too long adds none.
async fn add_cluster_warnings(state: &AppState, review: &mut Review) {
    if review.is_valid_edit
        && let Some(new) = &review.new
    {
        let lookup = warnings::for_policy(&state.client, &state.namespace, new);
        if let Ok(Ok(found)) = timeout(LOOKUP_TIMEOUT, lookup).await {
            review.warnings.extend(found);
        }
    }

    let Some(old) = &review.old else { return };
    let new = review.new.as_ref().map(|new| &new.policy);
    let may_lose_nodes = new.is_none_or(|new| new.spec.node_selector != old.spec.node_selector);
    if may_lose_nodes && review.response.allowed {
        let lookup = warnings::for_nodes_left_to_default(&state.client, old, new);
        if let Ok(Ok(Some(warning))) = timeout(LOOKUP_TIMEOUT, lookup).await {
            review.warnings.insert(0, warning);
        }
    }
}

/// All that decides whether a policy is valid.
#[derive(PartialEq)]
struct ValidatedFields<'a> {
    spec_without_pause: Vec<(&'a String, &'a Value)>,
    expedite_annotation: Option<&'a String>,
}

impl<'a> ValidatedFields<'a> {
    fn of(policy: &'a StoredPolicy) -> Self {
        let spec_fields = policy.spec.as_object().into_iter().flatten();
        Self {
            spec_without_pause: spec_fields.filter(|(name, _)| *name != "paused").collect(),
            expedite_annotation: policy.annotations().get(names::EXPEDITE_ANNOTATION),
        }
    }
}
