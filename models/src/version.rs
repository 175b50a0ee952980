//! Bottlerocket versions, and the rules by which a policy allows them.

use std::str::FromStr;

pub use semver::Version;
use semver::VersionReq;

use crate::text::BadValue;

/// No version is longer than so many bytes.
pub const LONGEST: usize = 64;

/// Reads a version, with or without a leading `v` and the commit that image names put after it.
pub fn parse(text: &str) -> Result<Version, BadValue> {
    let bare = bare(text);
    let version = bare.parse().ok().filter(|_| bare.len() <= LONGEST);
    version.ok_or_else(|| BadValue::new(text, "is not a version of three numbers", "1.21.0"))
}

/// The version in a Node's `osImage`, such as `Bottlerocket OS 1.25.0 (aws-k8s-1.30)`.
pub fn of_os_image(os_image: &str) -> Option<Version> {
    parse(os_image.strip_prefix("Bottlerocket OS ")?.split(' ').next()?).ok()
}

/// Turns `v1.21.0-0a1b2c3d` into `1.21.0`. Semantic versioning would take the commit for a pre-release.
fn bare(text: &str) -> &str {
    let text = text.trim();
    let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
    let is_commit = |word: &str| (7..=40).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    match text.split_once(['-', '+']) {
        Some((version, suffix)) if is_commit(suffix.trim_end_matches("-dirty")) => version,
        _ => text,
    }
}

/// Which versions a policy allows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Allow {
    /// Whatever the host would choose.
    #[default]
    Any,
    /// This one, be it older or newer than what runs.
    Exactly(Version),
    /// The newest within a range.
    Range(VersionReq),
}

impl Allow {
    /// Whether the rule admits `version`.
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
        comparators(text).join(", ").parse().map(Self::Range).map_err(|_| {
            BadValue::new(text, "is neither a version nor a range", r#""1.21.0", "~1.21" or ">=1.20, <1.23""#)
        })
    }
}

/// Splits a range as npm and Helm users write it (`>= v1.20 <1.23`) into comparators as Cargo does.
fn comparators(range: &str) -> Vec<String> {
    let mut comparators = Vec::new();
    let mut operator = String::new();
    for word in range.split([' ', ',']).filter(|word| !word.is_empty()) {
        let number = word.trim_start_matches(['<', '>', '=', '~', '^']);
        operator.push_str(&word[..word.len() - number.len()]);
        if number.is_empty() {
            continue;
        }
        // Cargo reads a bare "1.21" as "1.21 or anything newer", which nobody who writes it here intends.
        if operator.is_empty() && !number.contains(['x', 'X', '*']) {
            operator.push('=');
        }
        comparators.push(std::mem::take(&mut operator) + bare(number));
    }
    comparators.extend((!operator.is_empty()).then_some(operator));
    comparators
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn admitted(range: &str) -> Vec<&'static str> {
        let allow: Allow = range.parse().unwrap();
        ["1.19.0", "1.20.0", "1.20.3", "1.21.0"].into_iter().filter(|v| allow.admits(&parse(v).unwrap())).collect()
    }

    #[test]
    fn every_spelling_of_a_minor_series_stays_within_it() {
        for range in ["1.20.x", "1.20.*", "~1.20", "1.20", "v1.20", ">=1.20, <1.21", ">= v1.20.0 < 1.21"] {
            assert_eq!(admitted(range), ["1.20.0", "1.20.3"], "{range}");
        }
    }

    #[test]
    fn a_bare_version_is_exact() {
        for text in ["1.20.0", "v1.20.0", "=1.20.0", " V1.20.0 "] {
            assert_eq!(text.parse(), Ok(Allow::Exactly(Version::new(1, 20, 0))), "{text}");
        }
    }

    #[test]
    fn the_commit_in_an_image_name_is_no_pre_release() {
        for text in ["1.20.3-0a1b2c3d", "v1.20.3-01234567", "1.20.3+0a1b2c3d", "1.20.3-0a1b2c3d-dirty"] {
            assert_eq!(parse(text), Ok(Version::new(1, 20, 3)), "{text}");
            assert_eq!(admitted(text), ["1.20.3"]);
            assert_eq!(admitted(&format!("<={text}")), ["1.19.0", "1.20.0", "1.20.3"]);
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
        fn a_range_is_read_or_refused_by_name(text in "[ ,<>=~^vx*.0-9é]{0,16}") {
            if let Err(bad) = text.parse::<Allow>() {
                prop_assert_eq!(bad.value, text);
            }
        }
    }
}
