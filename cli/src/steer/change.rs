//! What one command is about to do. A command's module fills a [`Change`] in, and `steer` shows it and writes it.

use anyhow::{Result, ensure};
use models::{time::Time, version::Version};
use planner::cluster::{FleetSettings, Policy};

use super::edit::Edit;
use crate::fleet::Fleet;

#[derive(Default)]
pub(super) struct Change {
    pub edits: Vec<Edit>,
    pub scope: Scope,
    /// What the user should know, such as another pause that stays.
    pub warnings: Vec<String>,
    /// The reasons to ask before the change, on a terminal.
    pub risks: Vec<String>,
    /// Whether the command names versions, so that it is risky even if its effects are not known.
    pub may_downgrade: bool,
}

/// The nodes that a command is aimed at.
#[derive(Default)]
pub(super) enum Scope {
    #[default]
    Fleet,
    Policies(Vec<String>),
    Nodes(Vec<String>),
}

impl Change {
    pub fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }
}

impl Scope {
    pub fn contains(&self, node: &str, policy: Option<&str>) -> bool {
        match self {
            Self::Fleet => true,
            Self::Policies(policies) => policies.iter().any(|name| Some(name.as_str()) == policy),
            Self::Nodes(nodes) => nodes.iter().any(|name| name == node),
        }
    }
}

/// The policies that the user has named, or else the only one that exists.
pub(super) fn choose_policies(fleet: &Fleet, named: Vec<String>) -> Result<Vec<String>> {
    let existing: Vec<String> = fleet.policies.keys().cloned().collect();
    if named.is_empty() && existing.len() == 1 {
        return Ok(existing);
    }
    let all_exist = named.iter().all(|name| existing.contains(name));
    ensure!(!named.is_empty() && all_exist, "name one or more of the policies: {}", existing.join(", "));
    Ok(named)
}

/// Tells of the first freeze that overlaps with the time from `now` to `until`.
pub(crate) fn crossed_freeze(settings: &FleetSettings, policy: &Policy, now: Time, until: Time) -> Option<String> {
    let own_freezes = &policy.rules.as_ref().ok()?.schedule.freezes;
    let mut freezes = own_freezes.iter().chain(&settings.freezes);
    let freeze = freezes.find(|freeze| freeze.from <= until && now < freeze.until)?;
    let reason = if freeze.reason.is_empty() { String::new() } else { format!(" ({})", freeze.reason) };
    let end = policy.clock(now).show_end(freeze.until);
    Some(format!("this crosses a freeze of policy {}{reason}, which lasts {end}.", policy.name))
}

/// Warns of a version that no host has heard of, which is most often a typo. `advice` is the warning's second sentence.
pub(super) fn warn_if_not_offered(change: &mut Change, fleet: &Fleet, version: &Version, advice: &str) {
    let mut reports = fleet.nodes().filter_map(|node| node.status.agent.as_ref());
    if !reports.any(|report| report.available.contains(version) || report.held_by_waves.contains(version)) {
        change.warn(format!("No host is offered {version}. {advice}"));
    }
}
