//! How large the parts of a policy may be. A spec goes in, and the first part that is too large comes out.

use serde::Serialize;
use serde_json::{Value, json};

use super::invalid::Invalid;
use crate::{stored, text::BadValue};

const KIB: usize = 1024;

/// Checks the size of every string, list and map in `spec`.
pub(super) fn check(spec: &impl Serialize) -> Result<(), Invalid> {
    let spec = json!(spec);
    for (path, value) in stored::paths(&spec) {
        let field_name = path.rsplit('.').next().unwrap_or_default();
        if let Err(bad) = check_size(field_name, value) {
            return Err(Invalid { field: path, bad });
        }
    }
    Ok(())
}

fn check_size(field_name: &str, value: &Value) -> Result<(), BadValue> {
    match value {
        Value::String(text) => check_length(text, max_bytes(field_name)),
        Value::Array(items) => check_count(items.len(), max_entries(field_name)),
        Value::Object(fields) => check_count(fields.len(), max_entries(field_name)),
        _ => Ok(()),
    }
}

fn max_bytes(field_name: &str) -> usize {
    match field_name {
        // A freeze's reason needs no limit, because it is only shown, and is shortened for that.
        "reason" => usize::MAX,
        "query" => 16 * KIB,
        _ => 4 * KIB,
    }
}

fn max_entries(field_name: &str) -> usize {
    match field_name {
        "values" => 5000,
        "skip" | "approved" => 1000,
        "freezes" => 200,
        _ => 100,
    }
}

fn check_length(text: &str, limit: usize) -> Result<(), BadValue> {
    if text.len() > limit {
        return Err(BadValue::new(text, format!("is longer than {limit} bytes"), "a shorter value"));
    }
    Ok(())
}

fn check_count(count: usize, limit: usize) -> Result<(), BadValue> {
    if count > limit {
        let problem = format!("are more than the limit of {limit}");
        return Err(BadValue::new(&format!("{count} entries"), problem, "fewer entries"));
    }
    Ok(())
}
