//! The conversion webhook.

use actix_web::{HttpRequest, HttpResponse, web::Payload};
use models::shadow;
use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use tokio::sync::Semaphore;

use super::{body, malformed};
use crate::error::Error;

/// A whole list comes as one request. A shadow with a full history and its field managers is about 6 KiB.
const BODY_LIMIT: usize = 64 << 20;
/// The route takes no token, so memory must hold however many come at once. Small bodies never wait.
static LARGE_BODIES: Semaphore = Semaphore::const_new(1);
const SMALL: usize = 256 << 10;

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

pub(super) async fn convert(request: HttpRequest, payload: Payload) -> Result<HttpResponse, Error> {
    let small = super::declared_length(&request).is_some_and(|length| length <= SMALL || length > BODY_LIMIT);
    let _turn = if small { None } else { Some(LARGE_BODIES.acquire().await) };
    let body = body(&request, payload, BODY_LIMIT).await?;
    let Review { request } = serde_json::from_slice(&body).map_err(malformed)?;
    tracing::debug!(objects = request.objects.len(), to = request.desired, "converting");

    let converted = request.objects.iter().enumerate().map(|(index, object)| {
        convert_one(object, &request.desired)
            .map_err(|error| format!("cannot convert {}: {error}", name(object, index)))
    });
    let (result, converted_objects) = match converted.collect() {
        Ok(objects) => (json!({"status": "Success"}), objects),
        Err(message) => (json!({"status": "Failure", "message": models::text::one_line(&message)}), Vec::new()),
    };
    let response = Response { uid: request.uid, result, converted_objects };
    Ok(HttpResponse::Ok().json(Answer { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response }))
}

fn convert_one(object: &RawValue, desired: &str) -> anyhow::Result<Box<RawValue>> {
    Ok(to_raw_value(&shadow::convert(serde_json::from_str(object.get())?, desired)?)?)
}

fn name(object: &RawValue, index: usize) -> String {
    let object: Value = serde_json::from_str(object.get()).unwrap_or_default();
    object["metadata"]["name"].as_str().map_or_else(|| format!("object {index} of the request"), str::to_owned)
}
