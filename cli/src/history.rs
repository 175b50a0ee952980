//! `history`.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use models::time;
use serde_json::json;

use crate::{
    cluster::Fleet,
    output::{Format, Page, Tone, reference, roughly},
};

pub(crate) fn page(fleet: &Fleet, only: Option<&str>, format: Option<Format>) -> Result<Page> {
    let nodes: Vec<_> = fleet.nodes().filter(|(name, _)| only.is_none_or(|only| only == *name)).collect();
    ensure!(only.is_none() || !nodes.is_empty(), "{} is not a managed node", only.unwrap_or_default());
    let mut attempts: Vec<_> =
        nodes.iter().flat_map(|(name, status)| status.history.iter().map(move |past| (*name, past))).collect();
    attempts.sort_by_key(|(_, past)| std::cmp::Reverse(past.ended));

    let facts = attempts.iter().map(|(name, past)| json!({"node": reference::<Node>(name), "attempt": past}));
    let mut page = Page::new(json!({"attempts": facts.collect::<Vec<_>>()}));
    if attempts.is_empty() {
        page.line(Tone::Plain, "No update has been tried yet.");
        return Ok(page);
    }
    let mut rows = vec![
        ["NODE", "ENDED", "FROM", "TO", "PREPARE", "DRAIN", "REBOOT", "HEALTH", "OUTCOME"].map(String::from).to_vec(),
    ];
    for (name, past) in attempts {
        let mut steps = past.durations.steps().map(|(_, took)| roughly(took));
        let from = past.from.as_ref().map_or("-".into(), ToString::to_string);
        let mut row = vec![name.into(), time::show(past.ended)[5..16].replace('T', " "), from, past.to.to_string()];
        row.extend(std::iter::repeat_with(|| steps.next().unwrap_or_else(|| "-".into())).take(4));
        row.push(
            past.failure
                .as_ref()
                .map_or("Succeeded".into(), |failure| format!("{:?}: {}", failure.cause, failure.message)),
        );
        rows.push(row);
    }
    page.table("", rows, format);
    Ok(page)
}
