//! Validation of one field of a policy.
//!
//! The field's path, its value as written and its default go in. The parsed value comes out, or an [`Invalid`] that
//! names the path.

use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{
    policy::{
        invalid::Invalid,
        limit::{IntOrString, Limit},
    },
    selector::Selector,
    text::BadValue,
    time::Span,
};

/// A function for `map_err` that attributes a bad value to the field at `path`.
pub(super) fn invalid_at(path: &str) -> impl Fn(BadValue) -> Invalid {
    move |bad| Invalid { field: path.to_owned(), bad }
}

/// Parses an optional field that is written as text.
pub(super) fn parse<T: FromStr<Err = BadValue>>(path: &str, text: &Option<String>, default: T) -> Result<T, Invalid> {
    let Some(text) = text else { return Ok(default) };
    text.parse::<T>().map_err(invalid_at(path))
}

/// Parses an optional duration that must be longer than zero.
pub(super) fn nonzero_duration(path: &str, text: &Option<String>) -> Result<Option<Span>, Invalid> {
    let Some(text) = text else { return Ok(None) };
    let duration = text.parse::<Span>().map_err(invalid_at(path))?;
    if duration == Span::ZERO {
        let bad = BadValue::new(text, "must be longer than zero", "10m");
        return Err(Invalid { field: path.to_owned(), bad });
    }
    Ok(Some(duration))
}

/// Parses an optional count or percentage of nodes.
pub(super) fn limit(path: &str, value: &Option<IntOrString>, default: Limit) -> Result<Limit, Invalid> {
    let Some(value) = value else { return Ok(default) };
    Limit::try_from(value).map_err(invalid_at(path))
}

/// Checks that an optional label selector is valid.
pub(super) fn check_selector(path: &str, selector: &Option<LabelSelector>) -> Result<(), Invalid> {
    if let Some(selector) = selector {
        Selector::try_from(selector).map_err(invalid_at(path))?;
    }
    Ok(())
}

/// Parses each item of an optional list. An error names the item by its index.
pub(super) fn list<Raw, Parsed>(
    path: &str,
    items: &Option<Vec<Raw>>,
    parse_item: impl Fn(&Raw) -> Result<Parsed, BadValue>,
) -> Result<Vec<Parsed>, Invalid> {
    let mut parsed_items = Vec::new();
    for (index, item) in items.iter().flatten().enumerate() {
        let item_path = format!("{path}[{index}]");
        let parsed = parse_item(item).map_err(invalid_at(&item_path))?;
        parsed_items.push(parsed);
    }
    Ok(parsed_items)
}
