//! The limits on JSON from callers with no token. A body goes in, and an error comes out if it must not be parsed.
//!
//! A parsed tree can be a hundred times the size of its text, so the text is measured first. An item is a part of the
//! body that is parsed by itself: one object of a conversion, or the whole of an admission review.

use crate::Error;

const MAX_DEPTH: usize = 64;
/// No real string is longer, since etcd stores no object that is larger than 1.5 MiB.
const MAX_STRING_BYTES: usize = 3 << 19;
/// The most items, counted together with the values that surround them.
const MAX_ITEMS: usize = 50_000;
/// This limit is ample: a policy at every one of its limits, before and after an edit, has about 20,000 values.
const MAX_VALUES_PER_ITEM: usize = 30_000;
const MAX_ITEM_BYTES: usize = 4 << 20;

/// Checks a body whose items are parsed one at a time. An item is a value inside `item_depth` brackets.
pub(super) fn check(body: &[u8], item_depth: usize) -> Result<(), Error> {
    let mut position = 0;
    let mut depth: usize = 0;
    let mut items = 0;
    let mut item_start = 0;
    let mut values_in_item = 0;
    while let Some(&byte) = body.get(position) {
        let token_length = if byte == b'"' { string_length(&body[position..]) } else { 1 };
        position += token_length;
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        let starts_a_value = matches!(byte, b'{' | b'[' | b',');
        if starts_a_value {
            if depth <= item_depth {
                items += 1;
                item_start = position;
                values_in_item = 0;
            } else {
                values_in_item += 1;
            }
        }

        if token_length > MAX_STRING_BYTES {
            return Err(body_has(format!("a string of more than {MAX_STRING_BYTES} bytes")));
        }
        if depth > MAX_DEPTH {
            return Err(body_has(format!("more than {MAX_DEPTH} levels")));
        }
        if items > MAX_ITEMS {
            return Err(body_has(format!("more than {MAX_ITEMS} objects")));
        }
        if values_in_item > MAX_VALUES_PER_ITEM {
            return Err(body_has(format!("an object with more than {MAX_VALUES_PER_ITEM} values")));
        }
        if position - item_start > MAX_ITEM_BYTES {
            return Err(body_has(format!("an object of more than {MAX_ITEM_BYTES} bytes")));
        }
    }
    Ok(())
}

fn body_has(excess: String) -> Error {
    Error::Malformed(format!("the body has {excess}"))
}

/// The length of the string at the start of `text`, with its quotes.
fn string_length(text: &[u8]) -> usize {
    let mut length = 1;
    while let Some(&byte) = text.get(length) {
        match byte {
            b'"' => return length + 1,
            // The byte after a backslash is skipped, since it may be a quote.
            b'\\' => length += 2,
            _ => length += 1,
        }
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The error for a body whose items are inside one bracket, or nothing if the body is within the limits.
    fn error_for(body: &str) -> String {
        match check(body.as_bytes(), 1) {
            Ok(()) => String::new(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_item_has_its_own_limit_and_text_in_strings_is_not_counted() {
        let item = format!(r#"[{}"\"{}"]"#, "0,".repeat(20_000), "[,".repeat(40_000));
        assert_eq!(error_for(&format!("[{item},{item}]")), "");
        assert!(error_for(&format!("[[{item},{item}]]")).contains("more than 30000 values"));
    }

    #[test]
    fn depth_strings_and_items_are_bounded() {
        assert!(error_for(&"[".repeat(100)).contains("levels"));
        assert!(error_for(&format!(r#"["{}\"#, "x".repeat(2 << 20))).contains("a string"));
        assert!(error_for(&format!("[{}0]", "0,".repeat(60_000))).contains("50000 objects"));
        assert!(error_for(&format!("[{}]", "7".repeat(5 << 20))).contains("an object of"));
    }
}
