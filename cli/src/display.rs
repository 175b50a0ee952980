//! Values that several commands show. A name, a duration or an attempt goes in, and its text or JSON comes out.

use kube::Resource;
use models::{
    operation::OperationType,
    shadow::{Failure, Past},
    time::Span,
};
use serde_json::{Value, json};

pub(crate) const NO_CONTROLLER: &str =
    "No controller is running, so nothing is updated and what follows may be out of date. Run `kubectl brs doctor`.";
pub(crate) const DRY_RUN: &str = "Nothing was changed, because of --dry-run.";

/// A reference to an object. The kind comes from the type, because the items of a Kubernetes list do not carry one.
pub(crate) fn object_reference<K: Resource<DynamicType = ()>>(name: &str) -> Value {
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "name": name})
}

/// A duration to the second, or from an hour up to the minute.
pub(crate) fn rounded(span: Span) -> String {
    let seconds = span.duration().as_secs_f64().round() as u64;
    let rounded = if seconds < 3600 { Span::seconds(seconds) } else { Span::minutes(seconds / 60) };
    rounded.to_string()
}

/// The cause and the message of a failed attempt.
pub(crate) fn describe_failure(failure: &Failure) -> String {
    format!("{:?}: {}", failure.cause, failure.message)
}

/// The first few names, and how many more there are.
pub(crate) fn some_names(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 3;
    let shown: Vec<&str> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// What an attempt was for: the version of an update, or the kind of operation.
pub(crate) fn describe_work(attempt: &Past) -> String {
    attempt.operation().map_or_else(|| attempt.to.to_string(), |type_| type_.noun().to_owned())
}

/// The name of a kind of work in JSON and in reports.
pub(crate) fn work_name(operation: Option<OperationType>) -> String {
    operation.map_or_else(|| "Update".to_owned(), |type_| type_.to_string())
}
