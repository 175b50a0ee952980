//! A pause or a hold. The value of its annotation goes in, and its reason and its end come out, or the reverse.
//!
//! A plain value is the reason, and lasts until somebody removes it. A value such as
//! `{"until": "2030-01-31T18:00:00Z", "reason": "backup"}` lapses by itself. The end is part of the value, so that it
//! cannot outlive its pause and cut the next one short. Release 2.0 takes such a value for a pause with no end.

use serde::{Deserialize, Serialize};

use crate::{text::one_line, time::Time};

/// A pause of the fleet or of a policy, or a hold of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pause {
    /// The reason that a person gave, which may be empty.
    pub reason: String,
    /// When the pause lapses, if it does.
    pub until: Option<Time>,
}

/// The annotation of a pause that lapses. A field that this release does not know makes it a pause with no end.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TimedPause {
    until: Time,
    #[serde(default)]
    reason: String,
}

impl Pause {
    /// A pause with this reason, which lapses at `until` or never.
    pub fn new(reason: &str, until: Option<Time>) -> Self {
        Self { reason: reason.to_owned(), until }
    }

    /// Reads the value of an annotation. Any text is a pause.
    pub fn parse(text: &str) -> Self {
        // serde would also read a struct from a list, which is no form of this annotation.
        let is_object = text.trim_start().starts_with('{');
        match serde_json::from_str::<TimedPause>(text) {
            Ok(timed) if is_object => Self { reason: one_line(&timed.reason), until: Some(timed.until) },
            _ => Self { reason: one_line(text), until: None },
        }
    }

    /// The value of the annotation.
    pub fn to_annotation(&self) -> String {
        match self.until {
            Some(until) => serde_json::json!(TimedPause { until, reason: self.reason.clone() }).to_string(),
            None => self.reason.clone(),
        }
    }

    /// Whether the pause has yet to lapse.
    pub fn is_in_force(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_end_that_is_not_understood_never_comes() {
        for text in [
            r#"{"until": "tomorrow"}"#,
            r#"{"until": "2020-01-01T00:00:00Z", "unless": "x"}"#,
            r#"["2020-01-01T00:00:00Z"]"#,
            "until 2020-01-01T00:00:00Z",
        ] {
            assert_eq!(Pause::parse(text), Pause::new(text, None));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_pause_reads_back(reason in r#"[a-z"{}:\\é]{0,20}"#, until in proptest::option::of(0..4_000_000_000_i64)) {
            let pause = Pause::new(&reason, until.and_then(|seconds| Time::from_timestamp(seconds, 0)));
            prop_assert_eq!(Pause::parse(&pause.to_annotation()), pause);
        }
    }
}
