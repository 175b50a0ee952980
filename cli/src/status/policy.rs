//! One policy's section of `status`. The policy and its nodes go in, and out come a progress bar, the nodes that are
//! updating and the reasons for which the others wait.

use std::{cmp::Reverse, collections::BTreeMap};

use k8s_openapi::api::core::v1::Node;
use models::{
    clock::Clock,
    policy::{UpdatePolicy, UpdatePolicyStatus},
    shadow::Reason,
    time::{Span, Time},
};
use planner::cluster::Policy;
use serde_json::{Value, json};

use crate::{
    display::{object_reference, rounded},
    fleet::ManagedNode,
    output::{Format, Output, Style},
};

const PROGRESS_BAR_WIDTH: usize = 24;
/// How many blocked nodes are named without `-o wide`. Every other reason names one node.
const BLOCKED_NODES_SHOWN: usize = 3;

/// How long a policy's rollout will still take.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub time_left: Span,
    /// The duration of one node's update that the estimate assumes.
    pub per_node: Span,
}

/// A policy, with its nodes sorted by what they are doing.
pub(super) struct PolicySection<'a> {
    name: String,
    status: UpdatePolicyStatus,
    clock: Clock,
    /// What people have asked of the policy, such as an expedite.
    notes: Vec<String>,
    estimate: Option<Estimate>,
    total: usize,
    up_to_date: usize,
    /// How many Linux nodes run each OS and kernel.
    linux_systems: BTreeMap<String, usize>,
    updating: Vec<ManagedNode<'a>>,
    waiting: BTreeMap<Reason, Vec<ManagedNode<'a>>>,
}

impl<'a> PolicySection<'a> {
    pub fn new(
        policy: &Policy,
        nodes: Vec<ManagedNode<'a>>,
        notes: Vec<String>,
        estimate: Option<Estimate>,
        now: Time,
    ) -> Self {
        let mut section = Self {
            name: policy.name.clone(),
            clock: policy.clock(now),
            notes,
            status: policy.status.clone().unwrap_or_default(),
            estimate,
            total: nodes.len(),
            up_to_date: 0,
            linux_systems: BTreeMap::new(),
            updating: Vec::new(),
            waiting: BTreeMap::new(),
        };
        for node in nodes {
            if let Some(report) = node.linux_report() {
                *section.linux_systems.entry(report.runs()).or_default() += 1;
            }
            match node.status.reason {
                Some(Reason::UpToDate) => section.up_to_date += 1,
                Some(Reason::Updating | Reason::Downloading) => section.updating.push(node),
                Some(reason) => section.waiting.entry(reason).or_default().push(node),
                None => {}
            }
        }
        section
    }

    pub fn json(&self) -> Value {
        let seconds_left = self.estimate.map(|estimate| estimate.time_left.duration().as_secs());
        let waiting: Vec<ManagedNode> = self.waiting.values().flatten().copied().collect();
        json!({
            "policy": object_reference::<UpdatePolicy>(&self.name),
            "status": self.status,
            "linuxSystems": self.linux_systems,
            "notes": self.notes,
            "secondsLeft": seconds_left,
            "inFlight": nodes_json(&self.updating),
            "waiting": nodes_json(&waiting),
        })
    }

    pub fn show(&self, output: &mut Output, format: Option<Format>, now: Time) {
        self.show_heading(output);
        self.show_details(output);
        self.show_updating(output, format, now);
        for (reason, nodes) in &self.waiting {
            show_waiting(output, *reason, nodes, format);
        }
    }

    fn show_heading(&self, output: &mut Output) {
        let filled = (PROGRESS_BAR_WIDTH * self.up_to_date).checked_div(self.total).unwrap_or(0);
        let bar = format!("{}{}", "#".repeat(filled), "-".repeat(PROGRESS_BAR_WIDTH - filled));
        let reason = match self.status.reason {
            Some(reason) => format!("{reason:?}"),
            None => "not seen by the controller yet".to_owned(),
        };
        let needs_attention = self.status.reason.is_some_and(Reason::needs_attention);
        let style = if needs_attention { Style::Alarm } else { Style::Heading };
        output.line(style, format!("{} [{bar}] {}/{} {reason}", self.name, self.up_to_date, self.total));
    }

    fn show_details(&self, output: &mut Output) {
        let status = &self.status;
        let is_not_ready =
            status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "False");
        let shows_message = match status.reason {
            Some(Reason::InvalidPolicy) => true,
            Some(Reason::Blocked) => is_not_ready,
            _ => false,
        };
        if shows_message {
            output.line(Style::Plain, format!("  {}", status.message.as_deref().unwrap_or_default()));
        }

        if !status.versions.is_empty() {
            let counts: Vec<_> =
                status.versions.iter().map(|(version, count)| format!("{count} on {version}")).collect();
            let target = match &status.target_version {
                Some(version) => format!("; target {version}"),
                None => String::new(),
            };
            output.line(Style::Plain, format!("  {}{target}", counts.join(", ")));
        }
        for (system, count) in &self.linux_systems {
            output.line(Style::Plain, format!("  {count} on {system}"));
        }
        if let Some(Estimate { time_left, per_node }) = self.estimate {
            output.line(Style::Plain, format!("  about {} left, at {} a node", rounded(time_left), rounded(per_node)));
        }
        if let Some(opens) = status.next_opening {
            output.line(Style::Plain, format!("  next window {}", self.clock.show(opens)));
        }
        for note in &self.notes {
            output.line(Style::Plain, format!("  {note}"));
        }
    }

    /// Shows the nodes that are updating, those that have come furthest first.
    fn show_updating(&self, output: &mut Output, format: Option<Format>, now: Time) {
        let mut nodes = self.updating.clone();
        nodes.sort_by_key(|node| Reverse(node.status.step));
        let mut rows = Vec::new();
        for ManagedNode { name, status, .. } in nodes {
            let step = match status.step {
                Some(step) => format!("{step:?}"),
                None => "Finishing".to_owned(),
            };
            let age = match status.step_since {
                Some(since) => rounded(Span::between(since, now)),
                None => String::new(),
            };
            rows.push(vec![name.to_owned(), step, age, status.message.clone().unwrap_or_default()]);
        }
        output.table("  ", &rows, format);
    }
}

/// Names the first of the nodes that wait for one reason and counts the rest, which keeps thousands on one screen.
fn show_waiting(output: &mut Output, reason: Reason, nodes: &[ManagedNode], format: Option<Format>) {
    let limit = if format == Some(Format::Wide) {
        nodes.len()
    } else if reason == Reason::Blocked {
        BLOCKED_NODES_SHOWN
    } else {
        1
    };
    let shown = limit.min(nodes.len());
    let hidden = nodes.len() - shown;
    let style = if reason.needs_attention() { Style::Alarm } else { Style::Plain };
    for (index, node) in nodes[..shown].iter().enumerate() {
        let is_last = index + 1 == shown;
        let more = if is_last && hidden > 0 { format!(" and {hidden} more") } else { String::new() };
        let message = node.status.message.as_deref().unwrap_or_default();
        output.line(style, format!("  {reason:?}: {}{more}: {message}", node.name));
    }
}

pub(super) fn nodes_json(nodes: &[ManagedNode]) -> Vec<Value> {
    let mut entries = Vec::new();
    for node in nodes {
        entries.push(json!({
            "node": object_reference::<Node>(node.name),
            "version": node.linux_system().unwrap_or(&node.status.current_version),
            "reason": node.status.reason,
            "step": node.status.step,
            "message": node.status.message,
        }));
    }
    entries
}
