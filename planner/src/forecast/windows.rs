//! The coming maintenance windows. A policy goes in, and the next times at which its schedule is open come out.

use models::{
    schedule::Opening,
    time::{Span, Time},
};

use crate::cluster::{ClusterState, Policy};

/// A period in which updates may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// When the window opens, or the present if it is open.
    pub opens: Time,
    /// When the window closes. A trigger has no such time.
    pub closes: Option<Time>,
}

/// Up to `count` of the policy's next windows that no freeze cancels. A policy that may start at any time has none.
pub fn next_windows(cluster: &ClusterState, policy: &Policy, now: Time, count: usize) -> Vec<Window> {
    let Some(rules) = policy.valid_rules().filter(|rules| !rules.schedule.windows.is_empty()) else {
        return Vec::new();
    };
    let mut schedule = rules.schedule.clone();
    schedule.freezes.extend_from_slice(&cluster.fleet.freezes);

    let mut windows = Vec::new();
    let mut time = now;
    while windows.len() < count {
        let opens = match schedule.opening(time, time) {
            Opening::Open { .. } => time,
            Opening::Closed { opens: Some(opens) } | Opening::Frozen { opens: Some(opens), .. } => opens,
            Opening::Closed { opens: None } | Opening::Frozen { opens: None, .. } => break,
        };
        // A trigger is open only for a node that was waiting before it fired, so for this question it is closed.
        let closes = match schedule.opening(opens, opens) {
            Opening::Open { until } => until,
            _ => None,
        };
        windows.push(Window { opens, closes });
        time = match closes {
            Some(closes) => closes,
            None if schedule.has_trigger() => opens + Span::seconds(1),
            None => break,
        };
    }
    windows
}
