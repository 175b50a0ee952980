//! The admission webhook for policies. It is a courtesy, not a guard: the controller checks every policy again.

use std::collections::{BTreeSet, HashMap};

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload},
};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::ListParams,
    core::{
        DynamicObject, PartialObjectMeta,
        admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
    },
};
use models::{
    names,
    policy::{Limit, Rules, UpdatePolicy},
    schedule::Opening,
    selector::{Labels, Selector},
    text::one_line,
    time::{Span, Time},
};
use serde_json::{Value, json};

use crate::{cluster::Cluster, error::Error};

/// Two versions of an object, each of which etcd limits to 1.5 MiB.
const BODY_LIMIT: usize = 4 << 20;
/// Warnings are worth no more of a wait than this.
const LOOKUP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

pub(super) async fn validate(
    cluster: Data<Cluster>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<AdmissionReview<DynamicObject>>, Error> {
    let review: AdmissionReview<UpdatePolicy> = super::json(&request, payload, BODY_LIMIT).await?;
    let request: AdmissionRequest<_> =
        review.try_into().map_err(|_| Error::Malformed("the review has no request".into()))?;
    let (old, new) = (request.old_object.as_ref(), request.object.as_ref());
    let mut response = AdmissionResponse::from(&request);

    // An edit that leaves the rest of the spec alone is never refused, so that an invalid policy can still be paused.
    let unpaused = |policy: &UpdatePolicy| models::policy::UpdatePolicySpec { paused: None, ..policy.effective_spec() };
    if let Some(policy) = new.filter(|new| old.is_none_or(|old| unpaused(old) != unpaused(new))) {
        match policy.effective_spec().rules() {
            Err(invalid) => response = response.deny(invalid),
            Ok(rules) => {
                let mut warnings = doubts(&rules, service::now());
                let neighbours = tokio::time::timeout(LOOKUP_TIMEOUT, among_others(&cluster, policy)).await;
                warnings.extend(neighbours.ok().and_then(Result::ok).unwrap_or_default());
                response.warnings = Some(warnings);
            }
        }
    }
    if let Some(old) =
        old.filter(|old| response.allowed && new.is_none_or(|new| new.spec.node_selector != old.spec.node_selector))
    {
        let fallen = tokio::time::timeout(LOOKUP_TIMEOUT, left_to_default(&cluster, old, new)).await;
        response.warnings.get_or_insert_default().extend(fallen.ok().and_then(Result::ok).flatten());
    }
    response.audit_annotations = changes(old, new);
    response.audit_annotations.insert("decision".into(), if response.allowed { "allowed" } else { "refused" }.into());
    Ok(Json(response.into_review()))
}

/// What is legal, but probably not meant.
fn doubts(rules: &Rules, now: Time) -> Vec<String> {
    let never = matches!(
        rules.schedule.opening(now, now),
        Opening::Closed { opens: None } | Opening::Frozen { opens: None, .. }
    );
    let all_at_once = matches!(rules.max_unavailable, Limit::Unlimited | Limit::Percent(100));
    let doubts = [
        (never, "spec.schedule never opens again, so nothing will be updated"),
        (
            all_at_once && rules.drain.load_balancer_wait > Span::ZERO,
            "with no limit and drain.loadBalancerWait, every node leaves its load balancers at once",
        ),
        (
            rules.expedite.as_ref().is_some_and(|expedite| expedite.until <= now),
            "spec.expedite has lapsed, and does nothing",
        ),
    ];
    doubts.into_iter().filter(|(holds, _)| *holds).map(|(_, doubt)| doubt.to_owned()).collect()
}

fn selector(policy: &UpdatePolicy) -> Selector {
    policy.spec.node_selector.as_ref().map(Selector::widest).unwrap_or_default()
}

/// The labels of the managed nodes that `policy` selects.
async fn nodes_of(cluster: &Cluster, policy: &UpdatePolicy) -> kube::Result<Vec<Labels>> {
    let managed = ListParams::default().labels(&format!("{}={}", names::INTERFACE_LABEL, names::INTERFACE_VERSION));
    let nodes = Api::<PartialObjectMeta<Node>>::all(cluster.client.clone()).list(&managed.match_any()).await?;
    let own = selector(policy);
    Ok(nodes.iter().map(|node| Labels::from(node.labels())).filter(|labels| own.matches(labels)).collect())
}

/// A warning if deleting `old`, or replacing it with `new`, leaves any of its nodes with no policy of a user.
async fn left_to_default(
    cluster: &Cluster,
    old: &UpdatePolicy,
    new: Option<&UpdatePolicy>,
) -> kube::Result<Option<String>> {
    if old.is_generated() {
        return Ok(None);
    }
    let all = Api::<UpdatePolicy>::all(cluster.client.clone()).list(&ListParams::default()).await?;
    let others = all.iter().filter(|other| other.name_any() != old.name_any() && !other.is_generated());
    let selectors = Vec::from_iter(others.chain(new).map(selector));
    let mut nodes = nodes_of(cluster, old).await?;
    nodes.retain(|labels| !selectors.iter().any(|selector| selector.matches(labels)));
    let nodes = match nodes.len() {
        0 => return Ok(None),
        1 => "1 node".to_owned(),
        count => format!("{count} nodes"),
    };
    Ok(Some(format!(
        "this leaves {nodes} with no policy of yours; the generated policy default, if it is enabled, takes over after the chart's defaultPolicy.adoptAfter"
    )))
}

async fn among_others(cluster: &Cluster, policy: &UpdatePolicy) -> kube::Result<Vec<String>> {
    if policy.is_generated() {
        return Ok(vec!["this policy follows the chart's values, and any edit but a pause is undone".into()]);
    }
    let nodes = nodes_of(cluster, policy).await?;
    let mut warnings = Vec::from_iter(
        nodes.is_empty().then(|| "spec.nodeSelector matches no node that is labelled for updates".to_owned()),
    );
    let others = Api::<UpdatePolicy>::all(cluster.client.clone()).list(&ListParams::default()).await?;
    if waits_for_itself(policy, &others.items) {
        warnings.push("spec.version.after leads back to this policy, so it will wait for ever".into());
    }
    for other in others.iter().filter(|other| other.name_any() != policy.name_any() && !other.is_generated()) {
        let theirs = selector(other);
        let shared = nodes.iter().filter(|labels| theirs.matches(labels)).count();
        let rank =
            |policy: &UpdatePolicy| (std::cmp::Reverse(policy.spec.priority.unwrap_or_default()), policy.name_any());
        if shared > 0 {
            let (_, winner) = rank(policy).min(rank(other));
            warnings.push(format!("overlaps with policy {} on {shared} nodes; {winner} wins", other.name_any()));
        }
    }
    Ok(warnings)
}

fn waits_for_itself(policy: &UpdatePolicy, others: &[UpdatePolicy]) -> bool {
    let after =
        |policy: &UpdatePolicy| policy.spec.version.clone().and_then(|version| version.after).unwrap_or_default();
    let (mut open, mut seen) = (after(policy), BTreeSet::new());
    while let Some(name) = open.pop() {
        if name != policy.name_any() && !seen.contains(&name) {
            open.extend(others.iter().filter(|other| other.name_any() == name).flat_map(after));
        }
        seen.insert(name);
    }
    seen.contains(&policy.name_any())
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
