//! A limit on a number of nodes. A count, a percentage or `unlimited` goes in, and a number of nodes comes out.

use std::{fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::text::BadValue;

/// A number or a string, such as a [`Limit`] as a user wrote it.
///
/// Unlike the type of the same name in Kubernetes, this one holds every number that the CRD's schema accepts. A policy
/// that could not be deserialized would stop the watch of all the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    /// A value that was written as a number.
    Int(serde_json::Number),
    /// A value that was written as a string.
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

/// A limit on a number of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// A fixed number of nodes.
    Count(u32),
    /// A percentage of the nodes. The result is rounded down, but only 0% gives no node.
    Percent(u8),
    /// Any number of nodes.
    Unlimited,
}

impl Limit {
    /// The limit as a number of nodes, where `total` is how many there are.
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
        let bad = || BadValue::new(text, "is not a count, a percentage or unlimited", "3, 10% or unlimited");
        let trimmed = text.trim();
        if trimmed.eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        if let Some(number) = trimmed.strip_suffix('%') {
            return match number.trim().parse::<u8>() {
                Ok(percent) if percent <= 100 => Ok(Self::Percent(percent)),
                _ => Err(bad()),
            };
        }
        let count = trimmed.parse::<u32>().map_err(|_| bad())?;
        Ok(Self::Count(count))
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
    fn a_percentage_rounds_down_but_not_to_zero() {
        let nodes = |text: &str, total| text.parse::<Limit>().unwrap().of(total);
        assert_eq!(nodes("10%", 29), 2);
        assert_eq!(nodes("10%", 3), 1);
        assert_eq!(nodes("0%", 3), 0);
        assert_eq!(nodes(" 3 ", 1), 3);
        assert_eq!(nodes("0", 9), 0);
        assert_eq!(nodes("UnLimited", 9), usize::MAX);
        for text in ["-1", "101%", "1.5", "", "many"] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }
}
