//! Tells the control plane's large conversions from a flood. The start of a ConversionReview goes in, and its connection
//! is marked as the control plane's if the review's first shadow exists.
//!
//! kube-apiserver shows a webhook no token, and its address may be that of a proxy which others use too. But only
//! somebody who may read shadows knows the UID of one.

use std::time::Duration;

use kube::{Api, ResourceExt};
use models::{names, shadow::BottlerocketShadow};
use serde::Deserialize;
use tokio::time::timeout;

use super::{AppState, body::AnonymousBody};
use crate::{Error, connections::Connection, fair_share::Source};

/// A shorter body needs no proof. It is less than any caller's equal share of the memory.
const BYTES_WITHOUT_PROOF: usize = 32 << 10;
/// A shadow has about 6 KiB, but Kubernetes allows it 256 KiB of annotations.
const LARGEST_SHADOW_BYTES: usize = 320 << 10;
/// If Kubernetes is slower than this, the conversion goes on with no proof.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// What comes before the first object, as kube-apiserver writes a review.
const START_OF_OBJECTS: &[u8] = br#""objects":["#;

#[derive(Deserialize)]
struct Object {
    metadata: Identity,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Identity {
    name: String,
    uid: String,
}

/// Reads the start of `body`. If that proves the caller to be the control plane, marks the connection and the body.
pub(super) async fn recognize(
    state: &AppState,
    connection: &Connection,
    body: &mut AnonymousBody,
) -> Result<(), Error> {
    if connection.source() == Source::ControlPlane || !body.read_at_least(BYTES_WITHOUT_PROOF).await? {
        return Ok(());
    }
    let mut claimed = body.buffer.inspect(first_identity)?;
    if claimed.is_none() {
        body.read_at_least(LARGEST_SHADOW_BYTES).await?;
        claimed = body.buffer.inspect(first_identity)?;
    }
    let Some(claimed) = claimed else { return Ok(()) };
    if exists(state, &claimed).await {
        tracing::debug!("this connection is the control plane's");
        connection.set_control_plane();
        body.buffer.set_source(Source::ControlPlane);
    }
    Ok(())
}

/// The name and the UID of the first object of a review, of which only the start has arrived.
fn first_identity(start: &[u8]) -> Option<Identity> {
    let position = start.windows(START_OF_OBJECTS.len()).position(|bytes| bytes == START_OF_OBJECTS)?;
    let objects = start.get(position + START_OF_OBJECTS.len()..)?;
    let first = Object::deserialize(&mut serde_json::Deserializer::from_slice(objects)).ok()?;
    Some(first.metadata)
}

/// Whether there is such a shadow. It is read in the version that is stored, which needs no conversion.
async fn exists(state: &AppState, claimed: &Identity) -> bool {
    // The name becomes part of a URL.
    let Ok(name) = names::check(&claimed.name) else { return false };
    let shadows = Api::<BottlerocketShadow>::namespaced(state.client.clone(), &state.namespace);
    let shadow = timeout(LOOKUP_TIMEOUT, shadows.get_metadata(&name)).await;
    matches!(shadow, Ok(Ok(shadow)) if shadow.uid().as_ref() == Some(&claimed.uid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_object_is_known_as_soon_as_it_is_whole() {
        let whole = r#"{"request":{"uid":"r","objects":[{"metadata":{"name":"brs-a","uid":"u"},"spec":{}}"#;
        let review = format!(r#"{whole},{{"metadata":{{"name":"brs-b","uid":"v"}}}}]}}}}"#);
        for length in 0..=review.len() {
            let expected = (length >= whole.len()).then(|| Identity { name: "brs-a".into(), uid: "u".into() });
            assert_eq!(first_identity(&review.as_bytes()[..length]), expected, "{length}");
        }
    }
}
