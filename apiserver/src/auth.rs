//! Who is calling. An agent may act on the node that its pod runs on, and on no other.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use actix_web::{FromRequest, HttpRequest, dev::Payload, web::Data};
use futures::future::LocalBoxFuture;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus},
    core::v1::Pod,
};
use kube::Api;
use models::{names, protocol};
use service::client::{self, post_params, with_timeout};

use crate::{cluster::Cluster, connections, error::Error};

/// An agent whose token has been checked.
pub(crate) struct Caller {
    pub node: String,
    /// Where the token does not vouch for it, it is checked against the Node or shadow that the request touches.
    pub node_uid: String,
}

/// A ServiceAccount's token is about 1 KiB.
const LONGEST_TOKEN: usize = 16 << 10;
/// How long a good review is believed. It is how long the token of a pod that is gone can still act on its node.
const REVIEW_LIFETIME: Duration = Duration::from_secs(30);

/// The agents' tokens that were reviewed lately. An update is a burst of requests, and one review does for them all.
#[derive(Default)]
pub(crate) struct Reviews(Mutex<HashMap<String, (Instant, Identity)>>);

/// What Kubernetes says of an agent's token.
#[derive(Clone, Debug, PartialEq)]
struct Identity {
    pod: String,
    pod_uid: String,
    node: Option<String>,
    node_uid: Option<String>,
}

impl FromRequest for Caller {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move {
            let cluster = request.app_data::<Data<Cluster>>().ok_or(Error::NotFound("no such route"))?;
            authenticate(cluster, &request).await
        })
    }
}

async fn authenticate(cluster: &Cluster, request: &HttpRequest) -> Result<Caller, Error> {
    let header =
        |name| request.headers().get(name).and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
    let token =
        header(protocol::TOKEN_HEADER).ok_or(Error::Unauthenticated("the header BrupopK8sAuthToken is missing"))?;
    if token.len() > LONGEST_TOKEN {
        return Err(Error::Unauthenticated("the token is longer than 16 KiB"));
    }
    let identity = match cluster.reviews.recall(token, Instant::now()) {
        Some(identity) => identity,
        None => review(cluster, token).await?,
    };

    let required =
        |name| header(name).map(str::to_owned).ok_or_else(|| Error::Malformed(format!("the header {name} is missing")));
    let caller = Caller { node: required(protocol::NODE_NAME_HEADER)?, node_uid: required(protocol::NODE_UID_HEADER)? };
    let is_outdated = identity.node_uid.as_ref().is_some_and(|uid| *uid != caller.node_uid);
    let node = match identity.node.clone() {
        Some(node) if !is_outdated => Some(node),
        // Before Kubernetes 1.30 a token does not name the node. And when a Node is created anew under a running pod,
        // the pod's token names the old one until it is renewed.
        _ => {
            let pods = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
            let pod = client::get(&pods, &identity.pod).await?;
            pod.filter(|pod| pod.metadata.uid.as_ref() == Some(&identity.pod_uid)).and_then(|pod| pod.spec?.node_name)
        }
    };
    if node.as_ref() != Some(&caller.node) {
        return Err(caller.not_its_node());
    }
    if is_outdated {
        cluster.node(&caller).await?;
    }
    connections::trust(request);
    Ok(caller)
}

async fn review(cluster: &Cluster, token: &str) -> Result<Identity, Error> {
    let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: Some(vec![names::APISERVER.into()]) };
    let (review, asked) = (TokenReview { spec, ..TokenReview::default() }, Instant::now());
    let review = with_timeout(Api::all(cluster.client.clone()).create(&post_params(), &review)).await?;
    let identity = identify(review.status.unwrap_or_default(), &cluster.namespace)?;
    cluster.reviews.remember(token, identity.clone(), asked);
    Ok(identity)
}

impl Reviews {
    fn recall(&self, token: &str, now: Instant) -> Option<Identity> {
        let reviews = self.0.lock().ok()?;
        reviews.get(token).filter(|(at, _)| now < *at + REVIEW_LIFETIME).map(|(_, identity)| identity.clone())
    }

    fn remember(&self, token: &str, identity: Identity, now: Instant) {
        if let Ok(mut reviews) = self.0.lock() {
            reviews.retain(|_, (at, _)| now < *at + REVIEW_LIFETIME);
            reviews.insert(token.into(), (now, identity));
        }
    }
}

impl Caller {
    pub fn not_its_node(&self) -> Error {
        Error::Forbidden(format!("the token's pod does not run on node {:?} with UID {:?}", self.node, self.node_uid))
    }
}

fn identify(review: TokenReviewStatus, namespace: &str) -> Result<Identity, Error> {
    let for_us = review.audiences.iter().flatten().any(|audience| audience == names::APISERVER);
    if review.authenticated != Some(true) || !for_us {
        return Err(Error::Unauthenticated("the token is not valid for the audience brupop-apiserver"));
    }
    // Any pod can get a token for any audience, so it is the account that counts.
    let user = review.user.unwrap_or_default();
    if user.username != Some(format!("system:serviceaccount:{namespace}:{}", names::AGENT_ACCOUNT)) {
        return Err(Error::Forbidden(format!(
            "{:?} is not the agents' ServiceAccount",
            user.username.unwrap_or_default()
        )));
    }
    let extra = |key| user.extra.as_ref()?.get(&format!("authentication.kubernetes.io/{key}"))?.first().cloned();
    let (pod, pod_uid) =
        extra("pod-name").zip(extra("pod-uid")).ok_or(Error::Forbidden("the token is not bound to a pod".into()))?;
    Ok(Identity { pod, pod_uid, node: extra("node-name"), node_uid: extra("node-uid") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_review_holds_for_its_own_token_and_for_half_a_minute() {
        let identity = Identity { pod: "agent".into(), pod_uid: "1".into(), node: None, node_uid: None };
        let (reviews, start) = (Reviews::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        reviews.remember("token", identity.clone(), start);
        assert_eq!(reviews.recall("token", after(29)), Some(identity.clone()));
        assert_eq!(reviews.recall("token2", start), None);
        assert_eq!(reviews.recall("token", after(30)), None);
        reviews.remember("token2", identity, after(30));
        assert_eq!(reviews.0.lock().unwrap().len(), 1);
    }
}
