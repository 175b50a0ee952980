//! Deserializing as much as possible: a JSON tree goes in, and a value comes out that lacks the unreadable fields.

use models::text::one_line;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

/// Kubernetes accepts times up to the end of the year 9999, and the client's library ends a day sooner.
pub(crate) const LATEST_TIME: &str = "9999-12-30T00:00:00Z";
/// An object with more unreadable fields than this is not read at all.
const MAX_FAULTS: usize = 64;

/// What could be read of a JSON tree.
pub(crate) struct PartlyRead<T> {
    /// The value without its unreadable fields, or `None` if it cannot do without one of them.
    pub value: Option<T>,
    /// The first field that could not be read, and why.
    pub fault: Option<String>,
}

/// Reads `tree`, leaving out each field that cannot be read.
pub(crate) fn read_leniently<T: DeserializeOwned>(mut tree: Value) -> PartlyRead<T> {
    let mut fault = None;
    for _ in 0..MAX_FAULTS {
        let error = match serde_path_to_error::deserialize(&tree) {
            Ok(value) => return PartlyRead { value: Some(value), fault },
            Err(error) => error,
        };
        if fault.is_none() {
            fault = Some(one_line(&error.to_string()));
        }
        if remove_field(&mut tree, error.path()).is_none() {
            break;
        }
    }
    PartlyRead { value: None, fault }
}

/// Removes the value at `path`, or returns `None` if the path names no field or item.
///
/// A time that is only too late is replaced with [`LATEST_TIME`] instead, since it means "never".
fn remove_field(tree: &mut Value, path: &Path) -> Option<()> {
    let segments = Vec::from_iter(path);
    let (last, ancestors) = segments.split_last()?;
    let mut parent = tree;
    for segment in ancestors {
        parent = child(parent, segment)?;
    }

    let value = child(parent, last)?;
    let is_too_late = value.as_str().is_some_and(|text| text.starts_with("9999-12-3") && text != LATEST_TIME);
    if is_too_late {
        *value = LATEST_TIME.into();
        return Some(());
    }
    match last {
        Segment::Seq { index } => {
            parent.as_array_mut()?.remove(*index);
        }
        Segment::Map { key } => {
            parent.as_object_mut()?.remove(key);
        }
        _ => return None,
    }
    Some(())
}

fn child<'v>(parent: &'v mut Value, segment: &Segment) -> Option<&'v mut Value> {
    match segment {
        Segment::Seq { index } => parent.get_mut(index),
        Segment::Map { key } => parent.get_mut(key),
        _ => None,
    }
}
