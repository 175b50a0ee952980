//! The conversion webhook.

use actix_web::{HttpRequest, HttpResponse, web::Payload};
use models::shadow;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::Semaphore;

use super::{
    body,
    buffers::{Buffer, InUse, SMALL},
    malformed, off_thread, shape,
};
use crate::error::Error;

/// A whole list comes as one request. A shadow with a full history and its field managers is about 6 KiB.
const BODY_LIMIT: usize = 64 << 20;
const ANSWER_LIMIT: usize = 72 << 20;
/// The objects are inside the review, its request and a list.
const OBJECT_DEPTH: usize = 3;
/// One small and one large conversion run at a time, so a small one never waits for a large one.
static SMALL_TURN: Semaphore = Semaphore::const_new(1);
static LARGE_TURN: Semaphore = Semaphore::const_new(1);

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

/// The objects stay text, and are parsed one at a time: a tree of all of them would be ten times the size.
#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

pub(super) async fn convert(request: HttpRequest, payload: Payload) -> Result<HttpResponse, Error> {
    let body = body(&request, payload, BODY_LIMIT).await?;
    let turn = if body.is_small() { &SMALL_TURN } else { &LARGE_TURN }.acquire().await;
    let answer = off_thread(move || {
        let _turn = turn;
        Ok(Buffer::new(answer(body.take()?)?))
    });
    Ok(answer.await?.into_response())
}

fn answer(body: Vec<u8>) -> Result<Vec<u8>, Error> {
    let in_use = if body.len() > SMALL { Some(InUse) } else { None };
    let note_memory = |answer: usize| in_use.iter().for_each(|in_use| in_use.set(body.len() + answer));
    note_memory(0);
    shape::check(&body, OBJECT_DEPTH)?;
    let Review { request } = serde_json::from_slice(&body).map_err(malformed)?;
    tracing::debug!(objects = request.objects.len(), to = request.desired, "converting");

    // The answer is written as text, one object at a time, for the same reason as the request is read so.
    let head = format!(
        r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{{"uid":{}"#,
        json!(request.uid)
    );
    let mut answer = format!(r#"{head},"result":{{"status":"Success"}},"convertedObjects":["#).into_bytes();
    if in_use.is_some() {
        answer.try_reserve_exact(ANSWER_LIMIT).map_err(|_| Error::Overloaded)?;
    }
    for (index, object) in request.objects.iter().enumerate() {
        if index > 0 {
            answer.push(b',');
        }
        if let Err(error) = convert_one(object, &request.desired, &mut answer) {
            let message = models::text::one_line(&format!("cannot convert {}: {error}", name(object, index)));
            let result = json!({"status": "Failure", "message": message});
            return Ok(format!(r#"{head},"result":{result},"convertedObjects":[]}}}}"#).into_bytes());
        }
        note_memory(answer.len());
    }
    answer.extend(b"]}}");
    Ok(answer)
}

fn convert_one(object: &RawValue, desired: &str, answer: &mut Vec<u8>) -> anyhow::Result<()> {
    let converted = serde_json::to_vec(&shadow::convert(serde_json::from_str(object.get())?, desired)?)?;
    anyhow::ensure!(
        answer.len() + converted.len() < ANSWER_LIMIT,
        "the answer would be larger than {ANSWER_LIMIT} bytes"
    );
    answer.extend(converted);
    Ok(())
}

fn name(object: &RawValue, index: usize) -> String {
    let object: Value = serde_json::from_str(object.get()).unwrap_or_default();
    object["metadata"]["name"].as_str().map_or_else(|| format!("object {index} of the request"), str::to_owned)
}
