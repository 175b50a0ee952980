//! Bottlerocket versions, and the rules by which a policy allows them.
//!
//! A version or a range goes in, as a user or a host wrote it, and a [`Version`] or an [`Allow`] comes out.

use std::str::FromStr;

pub use semver::Version;
use semver::VersionReq;

use crate::text::BadValue;

/// What is stored in place of a version that nobody knows.
pub const UNKNOWN: Version = Version::new(0, 0, 0);
/// The most bytes that a version may have.
pub const LONGEST: usize = 64;

/// Reads a version. A leading `v` is allowed, and so is the Git commit hash that image names put after the version.
pub fn parse(text: &str) -> Result<Version, BadValue> {
    let normalized = normalize(text);
    match Version::parse(normalized) {
        Ok(version) if normalized.len() <= LONGEST => Ok(version),
        _ => Err(BadValue::new(text, "is not a version of three numbers", "1.21.0")),
    }
}

/// The version in a Node's `osImage`, such as `Bottlerocket OS 1.25.0 (aws-k8s-1.30)`.
pub fn of_os_image(os_image: &str) -> Option<Version> {
    let version_and_variant = os_image.strip_prefix("Bottlerocket OS ")?;
    let version = version_and_variant.split(' ').next()?;
    parse(version).ok()
}

/// Turns `v1.21.0-0a1b2c3d` into `1.21.0`. Semantic versioning would take the Git commit hash for a pre-release.
fn normalize(text: &str) -> &str {
    let text = text.trim();
    let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
    match text.split_once(['-', '+']) {
        Some((version, suffix)) if is_git_hash(suffix.trim_end_matches("-dirty")) => version,
        _ => text,
    }
}

fn is_git_hash(text: &str) -> bool {
    (7..=40).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Which versions a policy allows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Allow {
    /// Whichever version the host would choose.
    #[default]
    Any,
    /// Exactly this version, even if it is older than the one that the node runs.
    Exactly(Version),
    /// The newest version within this range.
    Range(VersionReq),
}

impl Allow {
    /// Whether the rule allows `version`.
    pub fn admits(&self, version: &Version) -> bool {
        match self {
            Self::Any => true,
            Self::Exactly(exact) => exact == version,
            Self::Range(range) => range.matches(version),
        }
    }
}

impl FromStr for Allow {
    type Err = BadValue;
    fn from_str(text: &str) -> Result<Self, BadValue> {
        if text.trim().eq_ignore_ascii_case("latest") {
            return Ok(Self::Any);
        }
        if let Ok(exact) = parse(text.trim().trim_start_matches('=')) {
            return Ok(Self::Exactly(exact));
        }
        let cargo_range = comparators(text).join(", ");
        match VersionReq::parse(&cargo_range) {
            Ok(range) => Ok(Self::Range(range)),
            Err(_) => {
                let examples = r#""1.21.0", "~1.21" or ">=1.20, <1.23""#;
                Err(BadValue::new(text, "is neither a version nor a range", examples))
            }
        }
    }
}

/// Splits a range as npm and Helm users write it, such as `>= v1.20 <1.23`, into comparators in Cargo's syntax, such as
/// `>=1.20` and `<1.23`.
fn comparators(range: &str) -> Vec<String> {
    let mut comparators = Vec::new();
    // An operator may be a word of its own, so it is kept until its number follows.
    let mut operator = String::new();
    for word in range.split([' ', ',']).filter(|word| !word.is_empty()) {
        let number = word.trim_start_matches(['<', '>', '=', '~', '^']);
        let operator_length = word.len() - number.len();
        operator.push_str(&word[..operator_length]);
        if number.is_empty() {
            continue;
        }
        // Cargo reads a bare "1.21" as "1.21 or anything newer", which nobody who writes it here intends.
        let has_wildcard = number.contains(['x', 'X', '*']);
        if operator.is_empty() && !has_wildcard {
            operator.push('=');
        }
        comparators.push(format!("{operator}{}", normalize(number)));
        operator.clear();
    }
    // An operator with no number is passed on, so that parsing the range fails.
    if !operator.is_empty() {
        comparators.push(operator);
    }
    comparators
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn allowed_by(range: &str) -> Vec<&'static str> {
        let allow: Allow = range.parse().unwrap();
        let versions = ["1.19.0", "1.20.0", "1.20.3", "1.21.0"];
        versions.into_iter().filter(|version| allow.admits(&parse(version).unwrap())).collect()
    }

    #[test]
    fn every_spelling_of_a_minor_series_stays_within_it() {
        for range in ["1.20.x", "1.20.*", "~1.20", "1.20", "v1.20", ">=1.20, <1.21", ">= v1.20.0 < 1.21"] {
            assert_eq!(allowed_by(range), ["1.20.0", "1.20.3"], "{range}");
        }
    }

    #[test]
    fn a_bare_version_is_exact() {
        for text in ["1.20.0", "v1.20.0", "=1.20.0", " V1.20.0 "] {
            assert_eq!(text.parse(), Ok(Allow::Exactly(Version::new(1, 20, 0))), "{text}");
        }
    }

    #[test]
    fn the_git_hash_in_an_image_name_is_not_a_pre_release() {
        for text in ["1.20.3-0a1b2c3d", "v1.20.3-01234567", "1.20.3+0a1b2c3d", "1.20.3-0a1b2c3d-dirty"] {
            assert_eq!(parse(text), Ok(Version::new(1, 20, 3)), "{text}");
            assert_eq!(allowed_by(text), ["1.20.3"]);
            assert_eq!(allowed_by(&format!("<={text}")), ["1.19.0", "1.20.0", "1.20.3"]);
        }
        assert_eq!(parse("1.20.3-rc1").unwrap().pre.as_str(), "rc1");
        assert!(parse(&format!("1.20.3-{}", "x".repeat(LONGEST))).is_err());
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", ">=", "1.20 <", "newest", "1.99999999999999999999.0"] {
            assert!(text.parse::<Allow>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_os_image_gives_the_version() {
        assert_eq!(of_os_image("Bottlerocket OS 1.25.0 (aws-k8s-1.30)"), Some(Version::new(1, 25, 0)));
        assert_eq!(of_os_image("Bottlerocket OS 1.0.5"), Some(Version::new(1, 0, 5)));
        assert_eq!(of_os_image("Ubuntu 22.04.1 LTS"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_range_is_parsed_or_its_error_quotes_it(text in "[ ,<>=~^vx*.0-9é]{0,16}") {
            if let Err(bad) = text.parse::<Allow>() {
                prop_assert_eq!(bad.value, text);
            }
        }
    }
}
