//! The command `history`. The shadows go in, and a table of their past attempts comes out, the newest first.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use models::{
    shadow::{Durations, Past},
    time::{self, Time},
};
use serde_json::{Value, json};

use crate::{
    display::{describe_failure, describe_work, object_reference, rounded, work_name},
    fleet::Fleet,
    output::{Format, Output, Style},
};

const HEADER: [&str; 9] = ["NODE", "ENDED", "FROM", "TO", "PREPARE", "DRAIN", "REBOOT", "HEALTH", "OUTCOME"];
const EMPTY_CELL: &str = "-";

struct Entry<'a> {
    node: &'a str,
    attempt: &'a Past,
}

pub(crate) fn run(fleet: &Fleet, only_node: Option<&str>, format: Option<Format>) -> Result<Output> {
    let mut nodes: Vec<_> = fleet.nodes().collect();
    if let Some(name) = only_node {
        nodes.retain(|node| node.name == name);
        ensure!(!nodes.is_empty(), "{name} is not a managed node");
    }
    let mut entries = Vec::new();
    for node in nodes {
        for attempt in &node.status.history {
            entries.push(Entry { node: node.name, attempt });
        }
    }
    entries.sort_by_key(|entry| Reverse(entry.attempt.ended));

    let attempts: Vec<Value> = entries.iter().map(Entry::json).collect();
    let mut output = Output::new(json!({"attempts": attempts}));
    if entries.is_empty() {
        output.line(Style::Plain, "No update has been tried yet.");
        return Ok(output);
    }
    let mut rows = vec![HEADER.map(String::from).to_vec()];
    rows.extend(entries.iter().map(Entry::row));
    output.table("", &rows, format);
    Ok(output)
}

impl Entry<'_> {
    fn json(&self) -> Value {
        json!({"node": object_reference::<Node>(self.node), "work": work_name(self.attempt.operation()), "attempt": self.attempt})
    }

    fn row(&self) -> Vec<String> {
        let attempt = self.attempt;
        let from = match &attempt.from {
            Some(version) => version.to_string(),
            None => EMPTY_CELL.to_owned(),
        };
        let outcome = match &attempt.failure {
            Some(failure) => describe_failure(failure),
            None => "Succeeded".to_owned(),
        };

        let mut row = vec![self.node.to_owned(), short_time(attempt.ended), from, describe_work(attempt)];
        row.extend(step_cells(&attempt.durations));
        row.push(outcome);
        row
    }
}

/// The cells from `PREPARE` to `HEALTH`. Any step may be missing: a node that reboots by itself has no commit.
fn step_cells(durations: &Durations) -> [String; 4] {
    let steps = [durations.prepare, durations.drain, durations.reboot, durations.health];
    steps.map(|took| took.map_or_else(|| EMPTY_CELL.to_owned(), rounded))
}

/// A time without its year and its seconds: `2026-06-01T12:00:00Z` becomes `06-01 12:00`.
fn short_time(at: Time) -> String {
    time::show(at)[5..16].replace('T', " ")
}

#[cfg(test)]
mod tests {
    use models::time::Span;

    use super::*;

    #[test]
    fn a_missing_step_leaves_the_later_steps_in_their_columns() {
        let durations =
            Durations { prepare: Some(Span::seconds(3)), drain: None, reboot: None, health: Some(Span::seconds(7)) };
        assert_eq!(step_cells(&durations), ["3s", "-", "-", "7s"]);
    }
}
