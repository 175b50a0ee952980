//! Runs every oracle: a [`History`] goes in, and its violations come out.

use super::{
    admission, allowed, attempts, canary, contained, halts, history::History, limit, rollback, violation::Violation,
};

impl History {
    /// Returns every broken promise, the earliest first.
    pub fn review(&self) -> Vec<Violation> {
        let attempts = attempts::all(self);
        let mut violations = halts::check(self);
        for attempt in &attempts {
            let Some(at) = attempt.cordoned else { continue };
            // The error of each oracle completes the sentence "NODE was cordoned for VERSION".
            let mut record = |oracle: &'static str, result: Result<(), String>| {
                if let Err(why) = result {
                    let message = format!("{} was cordoned for {} {why}", attempt.name, attempt.version);
                    violations.push(Violation { at, oracle, message });
                }
            };
            record("limit", limit::check(self, &attempts, attempt, at));
            record("only when allowed", allowed::check(self, &attempts, attempt, at));
            record("only when allowed", admission::check(self, &attempts, attempt));
            record("canary", canary::check(self, &attempts, attempt, at));
            record("contained", contained::check(self, attempt));
            record("late rollback", rollback::check(self, &attempts, attempt));
        }
        violations.sort();
        violations
    }
}
