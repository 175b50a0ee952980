//! Runs every oracle: a [`History`] goes in, and its violations come out.

use super::{
    admission, allowed,
    attempts::{self, Work},
    canary, contained, halts,
    history::History,
    limit, reboots, rollback,
    violation::Violation,
};

impl History {
    /// Returns every broken promise, the earliest first.
    pub fn review(&self) -> Vec<Violation> {
        let attempts = attempts::all(self);
        let mut updates = attempts.clone();
        updates.retain(|attempt| attempt.work == Work::Update);
        let mut violations = halts::check(self);
        for attempt in &attempts {
            let Some(at) = attempt.cordoned else { continue };
            let work = if attempt.work == Work::Update {
                attempt.version.to_string()
            } else {
                format!("its {:?}", attempt.work)
            };
            // The error of each oracle completes the sentence "NODE was cordoned for WORK".
            let mut record = |oracle: &'static str, result: Result<(), String>| {
                if let Err(why) = result {
                    let message = format!("{} was cordoned for {work} {why}", attempt.name);
                    violations.push(Violation { at, oracle, message });
                }
            };
            record("limit", limit::check(self, &attempts, attempt, at));
            record("only when allowed", allowed::check(self, &updates, attempt, at));
            record("only when allowed", admission::check(self, &updates, attempt));
            match attempt.work {
                Work::Update => {
                    record("canary", canary::check(self, &updates, attempt, at));
                    record("contained", contained::check(self, attempt));
                    record("late rollback", rollback::check(self, &updates, attempt));
                }
                Work::Reboot => {
                    record("reboot canary", reboots::check_canary(self, &attempts, attempt, at));
                    record("reboots stop", reboots::check_stop(self, &attempts, attempt));
                }
                Work::Maintenance => {}
            }
        }
        violations.sort();
        violations
    }
}
