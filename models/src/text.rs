//! Text that comes from outside.

use std::hash::Hasher;

/// A hash that is the same in every release, since it is stored.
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
    const LIMIT: usize = 600;
    let is_blank = |c: char| c.is_whitespace() || c.is_control() || is_direction_override(c);
    let line = text.split(is_blank).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    if line.len() <= LIMIT {
        return line;
    }
    // Tools begin with what they tried and end with why it failed, so the middle goes.
    let (head, tail) = (line.floor_char_boundary(LIMIT / 3), line.ceil_char_boundary(line.len() - LIMIT / 2));
    format!("{} ... {}", line[..head].trim_end(), line[tail..].trim_start())
}

/// The start of a text that may be of any length, for quoting it in a message.
pub(crate) fn cut_short(text: &str) -> String {
    const LIMIT: usize = 200;
    if text.len() <= LIMIT { text.to_owned() } else { format!("{}...", &text[..text.floor_char_boundary(LIMIT)]) }
}

fn is_direction_override(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A value that cannot be used, in words for the person who wrote it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{:?} {problem}; for example: {example}", cut_short(.value))]
pub struct BadValue {
    /// What was written.
    pub value: String,
    /// What is wrong with it, worded to follow the value.
    pub problem: String,
    /// A value that would do.
    pub example: &'static str,
}

impl BadValue {
    /// See the fields.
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
        assert!(line.starts_with("Starting update é") && line.ends_with("[31mno space left"), "{line}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_becomes_a_short_plain_line(text in prop::collection::vec(any::<char>(), 0..900)) {
            let line = one_line(&text.into_iter().collect::<String>());
            prop_assert!(line.len() <= 600 && !line.contains(char::is_control));
            prop_assert_eq!(one_line(&line), line);
        }
    }
}
