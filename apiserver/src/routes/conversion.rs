//! The conversion webhook for shadows. A ConversionReview goes in, and its objects come out in the API version that it
//! asks for.
//!
//! A whole list comes as one request, and a parsed tree of all its objects would be ten times the size of their text.
//! So the request and the answer both stay text, and the objects are parsed one at a time.

use hyper::body::Incoming;
use models::{shadow, text::one_line};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    AppState,
    body::{AnonymousBody, malformed, run_blocking},
    buffers::Buffer,
    control_plane,
    fair_queue::FairQueue,
    json_limits,
    response::Response,
};
use crate::{Error, connections::Connection, fair_share::Source};

/// The body must hold a list of all shadows. A shadow with a full history and its field managers is about 6 KiB.
const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_ANSWER_BYTES: usize = 72 << 20;
/// The objects are inside three brackets: the review, its request and a list.
const OBJECT_DEPTH: usize = 3;

/// One small and one large conversion run at a time, so a small one never waits for a large one.
static SMALL_CONVERSIONS: FairQueue = FairQueue::new();
static LARGE_CONVERSIONS: FairQueue = FairQueue::new();
/// The control plane's large conversions wait for nobody else's.
static CONTROL_PLANE_CONVERSIONS: FairQueue = FairQueue::new();

// The names of these two types appear in the message for a malformed body.
#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

pub(super) async fn convert(state: &AppState, connection: &Connection, body: Incoming) -> Result<Response, Error> {
    let mut body = AnonymousBody::new(connection.source(), body, MAX_BODY_BYTES)?;
    control_plane::recognize(state, connection, &mut body).await?;
    let body = body.read_to_end().await?;

    let source = connection.source();
    let queue = match source {
        _ if body.is_small() => &SMALL_CONVERSIONS,
        Source::ControlPlane => &CONTROL_PLANE_CONVERSIONS,
        Source::Address(_) => &LARGE_CONVERSIONS,
    };
    let permit = queue.acquire(source).await;
    let answer = run_blocking(move || {
        // The blocking thread holds the permit, since it goes on even if the caller hangs up.
        let _permit = permit;
        body.consume(|body| answer_review(body, source))
    })
    .await?;
    answer.into_response()
}

fn answer_review(body: &[u8], source: Source) -> Result<Buffer, Error> {
    json_limits::check(body, OBJECT_DEPTH)?;
    let Review { request } = serde_json::from_slice(body).map_err(malformed)?;
    tracing::debug!(objects = request.objects.len(), to = request.desired_api_version, "converting");

    let head = format!(
        r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{{"uid":{}"#,
        json!(request.uid)
    );
    let failure = |object: &RawValue, index: usize, cause: &str| {
        let message = one_line(&format!("cannot convert {}: {cause}", object_name(object, index)));
        let result = json!({"status": "Failure", "message": message});
        Buffer::with_text(source, &format!(r#"{head},"result":{result},"convertedObjects":[]}}}}"#))
    };

    let answer = Buffer::new(source, MAX_ANSWER_BYTES);
    answer.set_being_written(true);
    answer.append(format!(r#"{head},"result":{{"status":"Success"}},"convertedObjects":["#).as_bytes())?;
    for (index, object) in request.objects.iter().enumerate() {
        let mut text = match converted_text(object, &request.desired_api_version) {
            Ok(text) => text,
            Err(error) => return failure(object, index, &error.to_string()),
        };
        let is_last = index + 1 == request.objects.len();
        if !is_last {
            text.push(b',');
        }
        match answer.append(&text) {
            Err(Error::TooLarge(limit)) => {
                return failure(object, index, &format!("the answer would be larger than {limit} bytes"));
            }
            appended => appended?,
        }
    }
    answer.append(b"]}}")?;
    answer.set_being_written(false);
    Ok(answer)
}

fn converted_text(object: &RawValue, api_version: &str) -> anyhow::Result<Vec<u8>> {
    let parsed = serde_json::from_str(object.get())?;
    let converted = shadow::convert(parsed, api_version)?;
    Ok(serde_json::to_vec(&converted)?)
}

/// What an error message calls an object: its name, or else its position in the request.
fn object_name(object: &RawValue, index: usize) -> String {
    let object: Value = serde_json::from_str(object.get()).unwrap_or_default();
    match object["metadata"]["name"].as_str() {
        Some(name) => name.to_owned(),
        None => format!("object {index} of the request"),
    }
}
