//! Authenticates agents. A request's headers go in, and a [`Caller`] comes out. An agent may act on the node that its
//! pod runs on, and on no other.
//!
//! A route that takes a `Caller` as an argument cannot be called without authentication.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use hyper::HeaderMap;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus, UserInfo},
    core::v1::Pod,
};
use kube::{Api, Client};
use models::{names, protocol};
use service::client::{self, post_params, with_timeout};

use crate::{Error, caller::Caller, node_client::NodeClient};

/// A ServiceAccount's token is about 1 KiB, so this limit leaves ample room.
const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How long a successful TokenReview is cached. The token of a deleted pod can still act on its node for this long.
const REVIEW_LIFETIME: Duration = Duration::from_secs(30);

/// Checks the tokens of agents.
pub(crate) struct Authenticator {
    client: Client,
    /// The operator's namespace, in which the agents run.
    namespace: String,
    reviews: ReviewCache,
}

/// What Kubernetes says of an agent's token.
#[derive(Clone, Debug, PartialEq)]
struct Identity {
    pod_name: String,
    pod_uid: String,
    node_name: Option<String>,
    node_uid: Option<String>,
}

impl Authenticator {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into(), reviews: ReviewCache::default() }
    }

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Error> {
        let Some(token) = header(headers, protocol::TOKEN_HEADER) else {
            return Err(Error::Unauthenticated("the header BrupopK8sAuthToken is missing"));
        };
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Error::Unauthenticated("the token is longer than 16 KiB"));
        }
        let identity = match self.reviews.get(token, Instant::now()) {
            Some(identity) => identity,
            None => self.review(token).await?,
        };

        let caller = Caller {
            node_name: required_header(headers, protocol::NODE_NAME_HEADER)?,
            node_uid: required_header(headers, protocol::NODE_UID_HEADER)?,
        };
        self.check_node(&identity, &caller).await?;
        Ok(caller)
    }

    /// Asks Kubernetes whose token this is, and caches the answer if it is an agent's.
    async fn review(&self, token: &str) -> Result<Identity, Error> {
        let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: Some(vec![names::APISERVER.into()]) };
        let request = TokenReview { spec, ..TokenReview::default() };
        let requested_at = Instant::now();
        let token_reviews = Api::<TokenReview>::all(self.client.clone());
        let review = with_timeout(token_reviews.create(&post_params(), &request)).await?;

        let identity = agent_identity(review.status.unwrap_or_default(), &self.namespace)?;
        self.reviews.insert(token, identity.clone(), requested_at);
        Ok(identity)
    }

    /// Checks that the token's pod runs on the node that the caller names.
    async fn check_node(&self, identity: &Identity, caller: &Caller) -> Result<(), Error> {
        // When a Node is created anew under a running pod, the pod's token names the old Node until it is renewed.
        let token_has_another_uid = identity.node_uid.as_ref().is_some_and(|uid| *uid != caller.node_uid);
        // Before Kubernetes 1.30, a token does not name the node at all.
        let node_name = if identity.node_name.is_none() || token_has_another_uid {
            self.node_of_pod(identity).await?
        } else {
            identity.node_name.clone()
        };
        if node_name.as_ref() != Some(&caller.node_name) {
            return Err(caller.wrong_node_error());
        }
        if token_has_another_uid {
            // Reading the Node checks that it has the UID which the caller names.
            let node_client = NodeClient::new(self.client.clone(), &self.namespace, caller.clone());
            node_client.node().await?;
        }
        Ok(())
    }

    /// The node that the token's pod runs on, or `None` if that pod is gone.
    async fn node_of_pod(&self, identity: &Identity) -> Result<Option<String>, Error> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let Some(pod) = client::get(&pods, &identity.pod_name).await? else { return Ok(None) };
        if pod.metadata.uid.as_ref() != Some(&identity.pod_uid) {
            return Ok(None);
        }
        Ok(pod.spec.and_then(|spec| spec.node_name))
    }
}

/// The value of a header, unless it is missing, empty or not text.
fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let value = headers.get(name)?;
    value.to_str().ok().filter(|text| !text.is_empty())
}

fn required_header(headers: &HeaderMap, name: &str) -> Result<String, Error> {
    match header(headers, name) {
        Some(value) => Ok(value.to_owned()),
        None => Err(Error::Malformed(format!("the header {name} is missing"))),
    }
}

/// The identity in the result of a TokenReview, or an error if the token is not that of an agent's pod.
fn agent_identity(review: TokenReviewStatus, namespace: &str) -> Result<Identity, Error> {
    let is_for_apiserver = review.audiences.iter().flatten().any(|audience| audience == names::APISERVER);
    if review.authenticated != Some(true) || !is_for_apiserver {
        return Err(Error::Unauthenticated("the token is not valid for the audience brupop-apiserver"));
    }

    // Any pod can get a token for any audience, so it is the ServiceAccount that counts.
    let user = review.user.unwrap_or_default();
    let username = user.username.as_deref().unwrap_or_default();
    let agent_username = format!("system:serviceaccount:{namespace}:{}", names::AGENT_ACCOUNT);
    if username != agent_username {
        return Err(Error::Forbidden(format!("{username:?} is not the agents' ServiceAccount")));
    }

    let not_bound = || Error::Forbidden("the token is not bound to a pod".into());
    Ok(Identity {
        pod_name: extra_field(&user, "pod-name").ok_or_else(not_bound)?,
        pod_uid: extra_field(&user, "pod-uid").ok_or_else(not_bound)?,
        node_name: extra_field(&user, "node-name"),
        node_uid: extra_field(&user, "node-uid"),
    })
}

/// One of the facts that Kubernetes adds to the user of a token that is bound to a pod.
fn extra_field(user: &UserInfo, key: &str) -> Option<String> {
    let extra = user.extra.as_ref()?;
    let values = extra.get(&format!("authentication.kubernetes.io/{key}"))?;
    values.first().cloned()
}

/// The agents' tokens that were reviewed lately. An update is a burst of requests, and one review does for them all.
#[derive(Default)]
struct ReviewCache {
    by_token: Mutex<HashMap<String, CachedReview>>,
}

struct CachedReview {
    identity: Identity,
    expires_at: Instant,
}

impl ReviewCache {
    fn get(&self, token: &str, now: Instant) -> Option<Identity> {
        let by_token = self.by_token.lock().ok()?;
        let review = by_token.get(token)?;
        if now < review.expires_at { Some(review.identity.clone()) } else { None }
    }

    /// Adds a review, and drops those that have expired.
    fn insert(&self, token: &str, identity: Identity, now: Instant) {
        if let Ok(mut by_token) = self.by_token.lock() {
            by_token.retain(|_, review| now < review.expires_at);
            by_token.insert(token.into(), CachedReview { identity, expires_at: now + REVIEW_LIFETIME });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_review_holds_for_its_own_token_and_for_half_a_minute() {
        let identity = Identity { pod_name: "agent".into(), pod_uid: "1".into(), node_name: None, node_uid: None };
        let reviews = ReviewCache::default();
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);

        reviews.insert("token", identity.clone(), start);
        assert_eq!(reviews.get("token", after(29)), Some(identity.clone()));
        assert_eq!(reviews.get("token2", start), None);
        assert_eq!(reviews.get("token", after(30)), None);

        reviews.insert("token2", identity, after(30));
        assert_eq!(reviews.by_token.lock().unwrap().len(), 1);
    }
}
