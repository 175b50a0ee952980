//! Keeps the text of a lasting error steady. Each error of a polled server goes in, and the text to show comes out.
//!
//! Some errors change from second to second, as that of an expired certificate does. Each new text would cost a write of
//! the ledger, and one for every node that waits.

use std::{cell::RefCell, collections::BTreeMap};

/// The error that is shown for each thing that cannot be read.
pub(crate) struct SteadyErrors<K>(RefCell<BTreeMap<K, String>>);

impl<K: Ord + Clone> SteadyErrors<K> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    /// Passes a result on. An error that differs from the last one only in its numbers is replaced by that one.
    pub fn steady<T>(&self, key: &K, result: Result<T, String>) -> Result<T, String> {
        let mut errors = self.0.borrow_mut();
        let error = match result {
            Ok(value) => {
                errors.remove(key);
                return Ok(value);
            }
            Err(error) => error,
        };
        let words = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        let shown = errors.entry(key.clone()).or_default();
        if words(shown) != words(&error) {
            *shown = error;
        }
        Err(shown.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_only_counts_the_seconds_is_the_same_error() {
        let errors = SteadyErrors::new();
        let shown = |error: &str| errors.steady::<()>(&"staging", Err(error.into())).unwrap_err();
        assert_eq!(shown("expired (9 seconds ago)"), "expired (9 seconds ago)");
        assert_eq!(shown("expired (14 seconds ago)"), "expired (9 seconds ago)");
        assert_eq!(shown("Forbidden (403)"), "Forbidden (403)");
    }
}
