//! The bounds on JSON from callers with no token: a body goes in, and why it must not be parsed comes out.
//!
//! A parsed tree can be a hundred times the size of its text, so the text is measured first.

use crate::Error;

const DEEPEST: usize = 64;
/// etcd stores no object that is larger than 1.5 MiB.
const LONGEST_STRING: usize = 3 << 19;
/// So many values may be around the items, the items themselves included.
const MOST_ITEMS: usize = 50_000;
/// A policy at every one of its limits, before and after an edit, has about 20,000 values.
const MOST_VALUES: usize = 30_000;
const LARGEST_ITEM: usize = 4 << 20;

/// Checks a body whose items are parsed one at a time. An item is a value inside `item_depth` brackets.
pub(super) fn check(body: &[u8], item_depth: usize) -> Result<(), Error> {
    let refuse = |what: String| Err(Error::Malformed(format!("the body has {what}")));
    let (mut depth, mut items, mut values, mut item_start, mut at) = (0, 0, 0, 0, 0);
    while let Some(&byte) = body.get(at) {
        let length = if byte == b'"' { string_length(&body[at..]) } else { 1 };
        at += length;
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = usize::saturating_sub(depth, 1),
            _ => {}
        }
        if matches!(byte, b'{' | b'[' | b',') {
            if depth <= item_depth {
                items += 1;
                values = 0;
                item_start = at;
            } else {
                values += 1;
            }
        }
        if length > LONGEST_STRING {
            return refuse(format!("a string of more than {LONGEST_STRING} bytes"));
        } else if depth > DEEPEST {
            return refuse(format!("more than {DEEPEST} levels"));
        } else if items > MOST_ITEMS {
            return refuse(format!("more than {MOST_ITEMS} objects"));
        } else if values > MOST_VALUES {
            return refuse(format!("an object with more than {MOST_VALUES} values"));
        } else if at - item_start > LARGEST_ITEM {
            return refuse(format!("an object of more than {LARGEST_ITEM} bytes"));
        }
    }
    Ok(())
}

/// The length of the string at the start of `text`, with its quotes.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(body: &str) -> String {
        check(body.as_bytes(), 1).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn each_item_has_its_own_allowance_and_text_in_strings_is_not_counted() {
        let item = format!(r#"[{}"\"{}"]"#, "0,".repeat(20_000), "[,".repeat(40_000));
        assert_eq!(refusal(&format!("[{item},{item}]")), "");
        assert!(refusal(&format!("[[{item},{item}]]")).contains("more than 30000 values"));
    }

    #[test]
    fn depth_strings_and_items_are_bounded() {
        assert!(refusal(&"[".repeat(100)).contains("levels"));
        assert!(refusal(&format!(r#"["{}\"#, "x".repeat(2 << 20))).contains("a string"));
        assert!(refusal(&format!("[{}0]", "0,".repeat(60_000))).contains("50000 objects"));
        assert!(refusal(&format!("[{}]", "7".repeat(5 << 20))).contains("an object of"));
    }
}
