//! A number of nodes, given as a count or as a share.

use std::{fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::text::BadValue;

/// A [`Limit`] as it is written. Unlike Kubernetes' own type it holds every number that the schema lets through: a
/// policy that could not be read at all would stop the watch of all the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    /// A number.
    Int(serde_json::Number),
    /// Text.
    String(String),
}

impl JsonSchema for IntOrString {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

/// A number of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// So many.
    Count(u32),
    /// A share, rounded down, but at least one node unless it is zero.
    Percent(u8),
    /// All of them.
    Unlimited,
}

impl Limit {
    /// The number of nodes that this is, out of `total`.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (total * usize::from(percent) / 100).max(1),
            Self::Unlimited => usize::MAX,
        }
    }
}

impl FromStr for Limit {
    type Err = BadValue;
    fn from_str(text: &str) -> Result<Self, BadValue> {
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None if text.trim().eq_ignore_ascii_case("unlimited") => Some(Self::Unlimited),
            None => text.trim().parse().ok().map(Self::Count),
        };
        limit.ok_or_else(|| BadValue::new(text, "is not a count, a percentage or unlimited", "3, 10% or unlimited"))
    }
}

impl TryFrom<&IntOrString> for Limit {
    type Error = BadValue;
    fn try_from(value: &IntOrString) -> Result<Self, BadValue> {
        match value {
            IntOrString::Int(count) => count.to_string().parse(),
            IntOrString::String(text) => text.parse(),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Unlimited => f.write_str("unlimited"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_rounds_down_but_not_to_nothing() {
        let of = |text: &str, total| text.parse::<Limit>().unwrap().of(total);
        assert_eq!([of("10%", 29), of("10%", 3), of("0%", 3), of(" 3 ", 1), of("0", 9)], [2, 1, 0, 3, 0]);
        assert_eq!(of("UnLimited", 9), usize::MAX);
        assert!(["-1", "101%", "1.5", "", "many"].iter().all(|text| text.parse::<Limit>().is_err()));
    }
}
