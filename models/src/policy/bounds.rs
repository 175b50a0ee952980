//! How large the parts of a policy may be: a spec goes in, and the first part that is too large comes out.

use serde_json::{Value, json};

use super::{Invalid, UpdatePolicySpec};
use crate::{stored, text::BadValue};

pub(super) fn check(spec: &UpdatePolicySpec) -> Result<(), Invalid> {
    for (field, value) in stored::paths(&json!(spec)) {
        let name = field.rsplit('.').next().unwrap_or_default();
        let bad = match value {
            Value::String(text) if text.len() > longest_text(name) => {
                BadValue::new(text, format!("is longer than {} bytes", longest_text(name)), "a shorter value")
            }
            Value::Array(items) if items.len() > most_items(name) => too_many(items.len(), most_items(name)),
            Value::Object(fields) if fields.len() > most_items(name) => too_many(fields.len(), most_items(name)),
            _ => continue,
        };
        return Err(Invalid { field, bad });
    }
    Ok(())
}

fn longest_text(field: &str) -> usize {
    match field {
        // A freeze's reason is only shown, and is cut short for that.
        "reason" => usize::MAX,
        "query" => 16 << 10,
        _ => 4 << 10,
    }
}

fn most_items(field: &str) -> usize {
    match field {
        "values" => 5000,
        "skip" => 1000,
        "freezes" => 200,
        _ => 100,
    }
}

fn too_many(count: usize, most: usize) -> BadValue {
    BadValue::new(&format!("{count} entries"), format!("are more than the limit of {most}"), "fewer entries")
}
