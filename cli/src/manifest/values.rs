//! Finds the bad values in a policy. Its JSON goes in, and its rules or its mistakes come out, one for each field or list.
//!
//! The webhook's validation stops at the first mistake. So each bad field is taken out, and the rest is validated again.

use models::policy::{PolicyExtensions, Rules, UpdatePolicy};
use serde::Deserialize;
use serde_json::{Value, json};
use service::policy::ReadPolicy;

use super::shape::FieldError;

pub(super) struct ValidPolicy {
    pub policy: ReadPolicy,
    pub rules: Rules,
}

/// Checks the values of an object as the webhook does. `errors` has the mistakes in its shape, and gains the others.
pub(super) fn check_values(object: &Value, errors: &mut Vec<FieldError>) -> Option<ValidPolicy> {
    let metadata = &object["metadata"];
    let mut rest = json!({
        "metadata": {"name": metadata["name"], "annotations": metadata["annotations"]},
        "spec": object["spec"],
    });
    for error in errors.iter() {
        take_out(&mut rest, &error.path);
    }
    loop {
        let policy = match parse(&rest) {
            Ok(policy) => policy,
            Err(error) => {
                if errors.is_empty() {
                    errors.push(FieldError::new("metadata", error.to_string()));
                }
                return None;
            }
        };
        let invalid =
            match policy.policy.effective_spec().rules().and_then(|rules| policy.extensions.rules().and(Ok(rules))) {
                Ok(rules) => return errors.is_empty().then_some(ValidPolicy { policy, rules }),
                Err(invalid) => invalid,
            };
        let path = format!("spec.{}", invalid.field);
        let was_there = take_out(&mut rest, &path);
        errors.push(FieldError::new(path, invalid.bad.to_string()));
        if !was_there {
            return None;
        }
    }
}

fn parse(object: &Value) -> serde_json::Result<ReadPolicy> {
    let policy = UpdatePolicy::deserialize(object)?;
    let extensions = PolicyExtensions::deserialize(&object["spec"])?;
    Ok(ReadPolicy { policy, extensions, fault: None })
}

/// Removes the field at `path`, and returns whether there was one. A list goes as a whole, so that no item changes its
/// index, and so does `expedite`, which needs all of its fields.
fn take_out(object: &mut Value, path: &str) -> bool {
    let (field, _) = path.split_once('[').unwrap_or((path, ""));
    let field = if field.starts_with("spec.expedite") { "spec.expedite" } else { field };
    let Some((parent, name)) = field.strip_prefix("spec.").and(field.rsplit_once('.')) else { return false };
    let parent = object.pointer_mut(&format!("/{}", parent.replace('.', "/"))).and_then(Value::as_object_mut);
    parent.is_some_and(|fields| fields.remove(name).is_some())
}
