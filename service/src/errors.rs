//! Wording errors for people: an error and its causes go in, and one line for a log or a status comes out.

use std::error::Error;

use models::text::one_line;

use crate::client;

/// An error with all of its causes, on one line.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    let mut next = Some(error);
    while let Some(cause) = next {
        // The client's own text for an API error ends with a dump of the whole answer, so only the status is used.
        if let Some(status) = cause.downcast_ref::<kube::Error>().and_then(client::status) {
            append_cause(&mut text, &format!("{} ({})", status.message, status.code));
            break;
        }
        append_cause(&mut text, &cause.to_string());
        next = cause.source();
    }
    one_line(&text)
}

/// Many errors quote their cause in their own text, so a cause that `text` already holds is left out.
fn append_cause(text: &mut String, cause: &str) {
    if text.contains(cause) {
        return;
    }
    if !text.is_empty() {
        text.push_str(": ");
    }
    text.push_str(cause);
}
