//! The conversion webhook for shadows. A ConversionReview goes in, and its objects come out in the API version that it
//! asks for.
//!
//! A whole list comes as one request, and a parsed tree of all its objects would be ten times the size of their text.
//! So the request and the answer both stay text, and the objects are parsed one at a time.

use actix_web::{HttpRequest, HttpResponse, web::Payload};
use models::{shadow, text::one_line};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::Semaphore;

use super::{
    body::{malformed, read_anonymous, run_blocking},
    buffers::{Buffer, MAX_SMALL_BYTES, Reservation},
    json_limits,
};
use crate::Error;

/// The body must hold a list of all shadows. A shadow with a full history and its field managers is about 6 KiB.
const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_ANSWER_BYTES: usize = 72 << 20;
/// The objects are inside three brackets: the review, its request and a list.
const OBJECT_DEPTH: usize = 3;

/// One small and one large conversion run at a time, so a small one never waits for a large one.
static SMALL_CONVERSIONS: Semaphore = Semaphore::const_new(1);
static LARGE_CONVERSIONS: Semaphore = Semaphore::const_new(1);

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

pub(super) async fn convert(request: HttpRequest, payload: Payload) -> Result<HttpResponse, Error> {
    let body = read_anonymous(&request, payload, MAX_BODY_BYTES).await?;
    let conversions = if body.is_small() { &SMALL_CONVERSIONS } else { &LARGE_CONVERSIONS };
    let running = conversions.acquire().await;
    let answer = run_blocking(move || {
        // The blocking thread holds the semaphore, since it goes on even if the caller hangs up.
        let _running = running;
        let answer = answer_review(body.into_bytes()?)?;
        Ok(Buffer::new(answer))
    })
    .await?;
    Ok(answer.into_response())
}

fn answer_review(body: Vec<u8>) -> Result<Vec<u8>, Error> {
    let is_large = body.len() > MAX_SMALL_BYTES;
    let reservation = if is_large { Some(Reservation::new(body.len())) } else { None };
    json_limits::check(&body, OBJECT_DEPTH)?;
    let Review { request } = serde_json::from_slice(&body).map_err(malformed)?;
    tracing::debug!(objects = request.objects.len(), to = request.desired_api_version, "converting");

    let head = format!(
        r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{{"uid":{}"#,
        json!(request.uid)
    );
    let mut answer = format!(r#"{head},"result":{{"status":"Success"}},"convertedObjects":["#).into_bytes();
    if is_large {
        answer.try_reserve_exact(MAX_ANSWER_BYTES).map_err(|_| Error::Overloaded)?;
    }
    for (index, object) in request.objects.iter().enumerate() {
        if index > 0 {
            answer.push(b',');
        }
        if let Err(error) = append_converted(object, &request.desired_api_version, &mut answer) {
            let message = one_line(&format!("cannot convert {}: {error}", object_name(object, index)));
            let result = json!({"status": "Failure", "message": message});
            return Ok(format!(r#"{head},"result":{result},"convertedObjects":[]}}}}"#).into_bytes());
        }
        if let Some(reservation) = &reservation {
            reservation.resize(body.len() + answer.len());
        }
    }
    answer.extend(b"]}}");
    Ok(answer)
}

fn append_converted(object: &RawValue, api_version: &str, answer: &mut Vec<u8>) -> anyhow::Result<()> {
    let parsed = serde_json::from_str(object.get())?;
    let converted = shadow::convert(parsed, api_version)?;
    let text = serde_json::to_vec(&converted)?;
    if answer.len() + text.len() >= MAX_ANSWER_BYTES {
        anyhow::bail!("the answer would be larger than {MAX_ANSWER_BYTES} bytes");
    }
    answer.extend(text);
    Ok(())
}

/// What an error message calls an object: its name, or else its position in the request.
fn object_name(object: &RawValue, index: usize) -> String {
    let object: Value = serde_json::from_str(object.get()).unwrap_or_default();
    match object["metadata"]["name"].as_str() {
        Some(name) => name.to_owned(),
        None => format!("object {index} of the request"),
    }
}
