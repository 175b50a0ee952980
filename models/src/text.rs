//! Text from hosts and users, which may have any length and content.
//!
//! Such text goes in. What comes out is a line that is safe to show, a fingerprint, or an error that quotes the text.

use std::hash::Hasher;

/// The most bytes that [`one_line`] returns.
const MAX_LINE_BYTES: usize = 600;
/// The most bytes of a value that a message quotes.
const MAX_QUOTED_BYTES: usize = 200;

/// A hash of `parts`. Fingerprints are stored, so the algorithm must be the same in every release of the operator.
pub fn fingerprint(parts: &[&str]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    for part in parts {
        hasher.write(part.as_bytes());
        hasher.write_u8(0);
    }
    hasher.finish()
}

/// Makes text from a host or a user fit for a status field or a terminal: one line of bounded length, with no
/// control characters.
pub fn one_line(text: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || c.is_control() || is_direction_override(c);
    let words: Vec<&str> = text.split(is_separator).filter(|word| !word.is_empty()).collect();
    let line = words.join(" ");
    if line.len() <= MAX_LINE_BYTES {
        return line;
    }
    // The middle is dropped, because a tool's output begins with what it tried and ends with why it failed.
    let head_end = line.floor_char_boundary(MAX_LINE_BYTES / 3);
    let tail_start = line.ceil_char_boundary(line.len() - MAX_LINE_BYTES / 2);
    format!("{} ... {}", line[..head_end].trim_end(), line[tail_start..].trim_start())
}

/// The start of a text that may be of any length, for quoting it in a message.
pub(crate) fn cut_short(text: &str) -> String {
    if text.len() <= MAX_QUOTED_BYTES {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(MAX_QUOTED_BYTES);
    format!("{}...", &text[..end])
}

/// Whether `c` is one of the Unicode characters that change the direction in which a terminal shows text.
fn is_direction_override(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The error for an invalid value, worded for the person who wrote the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{:?} {problem}; for example: {example}", cut_short(.value))]
pub struct BadValue {
    /// The value as it was written.
    pub value: String,
    /// What is wrong, worded to follow the value, such as `is not a time of day`.
    pub problem: String,
    /// An example of a valid value.
    pub example: &'static str,
}

impl BadValue {
    /// The error for `value`. The problem is reduced to one line, because it may quote a library's error.
    pub fn new(value: &str, problem: impl AsRef<str>, example: &'static str) -> Self {
        Self { value: value.to_owned(), problem: one_line(problem.as_ref()), example }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn fingerprints_never_change() {
        assert_eq!(fingerprint(&["a"]), 0x089b_e207_b544_f1e4);
        assert_ne!(fingerprint(&["ab", "c"]), fingerprint(&["a", "bc"]));
    }

    #[test]
    fn a_long_error_keeps_its_cause() {
        let line = one_line(&format!("Starting update\n{}\n\x1b[31mno space left", "é".repeat(900)));
        assert!(line.starts_with("Starting update é"), "{line}");
        assert!(line.ends_with("[31mno space left"), "{line}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_becomes_a_short_plain_line(text in prop::collection::vec(any::<char>(), 0..900)) {
            let line = one_line(&text.into_iter().collect::<String>());
            prop_assert!(line.len() <= 600);
            prop_assert!(!line.contains(char::is_control));
            prop_assert_eq!(one_line(&line), line);
        }
    }
}
