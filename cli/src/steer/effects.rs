//! What a change does to nodes. Each node's outlook before and after the change goes in, and sentences come out, each for
//! the nodes that fare alike.

use std::collections::BTreeMap;

use models::version::Version;
use planner::forecast::{Next, OperationOutlook, OperationOutlooks, Outlook, Outlooks};

use super::change::Scope;

/// The most sentences that are printed about the nodes that a change leaves as they are.
const MOST_UNCHANGED_GROUPS: usize = 3;

/// The names of nodes, by the sentence that tells of them.
type Groups = BTreeMap<String, Vec<String>>;

pub(super) enum Effects {
    /// The cluster could not be read, for this reason.
    Unknown(String),
    Known {
        changed: Groups,
        /// The nodes that the command is aimed at, and for which it changes nothing.
        unchanged: Groups,
        /// The nodes that have committed to their reboot. Nothing stops them.
        committed: Groups,
        downgrades: usize,
    },
}

impl Effects {
    pub fn between(before: &Outlooks, after: &Outlooks, scope: &Scope) -> Self {
        let mut changed = Groups::new();
        let mut unchanged = Groups::new();
        let mut committed = Groups::new();
        let mut downgrades = 0;
        for (name, outlook) in after {
            let has_changed = before.get(name).is_none_or(|earlier| differs(&earlier.next, &outlook.next));
            let groups = if has_changed {
                &mut changed
            } else if !scope.contains(name, outlook.policy.as_deref()) {
                continue;
            } else if matches!(outlook.next, Next::Committed(_)) {
                &mut committed
            } else {
                &mut unchanged
            };
            groups.entry(describe(outlook)).or_default().push(name.clone());

            let was_due = before.get(name).and_then(|earlier| due(&earlier.next));
            let is_newly_due = due(&outlook.next) != was_due || matches!(outlook.next, Next::Starts { .. });
            if has_changed && is_newly_due && due(&outlook.next).is_some_and(|to| is_downgrade(outlook, to)) {
                downgrades += 1;
            }
        }
        // Beside nodes that are affected, only those that wait are worth a mention.
        if !changed.is_empty() {
            unchanged.retain(|_, nodes| nodes.iter().any(|name| matches!(after[name].next, Next::Waits(_))));
        }
        Self::Known { changed, unchanged, committed, downgrades }
    }

    /// Adds the operations that the change stops, or lets go on.
    pub fn add_operations(&mut self, before: &OperationOutlooks, after: &OperationOutlooks) {
        let Self::Known { changed, .. } = self else { return };
        for (name, outlook) in after {
            let sentence = describe_operation(outlook);
            if before.get(name).map(describe_operation).as_ref() != Some(&sentence) {
                changed.entry(sentence).or_default().push(name.clone());
            }
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let (changed, unchanged, committed) = match self {
            Self::Unknown(why) => return vec![format!("The effect on nodes is not known: {why}")],
            Self::Known { changed, unchanged, committed, .. } => (changed, unchanged, committed),
        };
        let mut lines = sentences(changed);
        if changed.is_empty() {
            lines.push("This changes nothing for any node now.".into());
        }
        lines.extend(sentences(unchanged).into_iter().take(MOST_UNCHANGED_GROUPS));
        lines.extend(sentences(committed));
        lines
    }

    /// The reason to ask before the change, if there is one.
    pub fn risk(&self, may_downgrade: bool) -> Option<String> {
        match self {
            Self::Unknown(_) if may_downgrade => Some("this may be a downgrade.".into()),
            Self::Known { downgrades: 1, .. } => Some("this downgrades 1 node.".into()),
            Self::Known { downgrades: count @ 2.., .. } => Some(format!("this downgrades {count} nodes.")),
            _ => None,
        }
    }
}

/// A sentence for each group of operations that fare alike.
pub(crate) fn describe_operations(outlooks: &OperationOutlooks) -> Vec<String> {
    let mut groups = Groups::new();
    for (name, outlook) in outlooks {
        groups.entry(describe_operation(outlook)).or_default().push(name.clone());
    }
    sentences(&groups)
}

fn describe_operation(outlook: &OperationOutlook) -> String {
    let noun = outlook.type_.noun();
    match (&outlook.wait, &outlook.update) {
        (Some(wait), _) => format!("{noun}, but not now: {}", wait.message),
        (None, Some(version)) => format!("one reboot, together with the update to {version}, under the limit"),
        (None, None) => format!("{noun}, from now on, under the limit"),
    }
}

/// Whether a node's future differs. Other words for staying as it is are no effect, and nor is other advice for a wait.
fn differs(before: &Next, after: &Next) -> bool {
    match (before, after) {
        (Next::Stays(_), Next::Stays(_)) => false,
        (Next::Waits(before), Next::Waits(after)) => before.version != after.version || before.message != after.message,
        _ => before != after,
    }
}

fn due(next: &Next) -> Option<&Version> {
    match next {
        Next::Starts { version, .. } => Some(version),
        Next::Waits(wait) => wait.version.as_ref(),
        _ => None,
    }
}

fn is_downgrade(outlook: &Outlook, to: &Version) -> bool {
    outlook.running.as_ref().is_some_and(|running| to < running)
}

/// One sentence for each group, the largest group first.
fn sentences(groups: &Groups) -> Vec<String> {
    let mut groups: Vec<_> = groups.iter().collect();
    groups.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    let sentence = |(what, nodes): (&String, &Vec<String>)| match nodes.as_slice() {
        [only] => format!("1 node ({only}): {what}."),
        _ => format!("{} nodes: {what}.", nodes.len()),
    };
    groups.into_iter().map(sentence).collect()
}

fn describe(outlook: &Outlook) -> String {
    let from = outlook.running.as_ref().map_or("an unknown version".to_owned(), Version::to_string);
    let update = |to: &Version| {
        let downgrade = if is_downgrade(outlook, to) { ", a downgrade" } else { "" };
        format!("{from} to {to}{downgrade}")
    };
    match &outlook.next {
        Next::Starts { version, is_rollback: true } => format!("{}, from now on, under the limit", update(version)),
        Next::Starts { version, .. } => format!("{}, from now on, under the limit and the canary", update(version)),
        Next::Waits(wait) => match &wait.version {
            Some(version) => format!("{}, but not now: {}", update(version), wait.message),
            None => format!("no update: {}", wait.message),
        },
        Next::Stays(why) => format!("no update: {why}"),
        Next::Continues(version) => format!("the update to {version} goes on"),
        Next::Cancelled(version) => format!("the update to {version} is cancelled, before the reboot"),
        Next::Committed(version) => format!("the update to {version} is past its commit, and finishes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fleet(nexts: Vec<Next>) -> Outlooks {
        let outlook = |next| Outlook {
            policy: Some("db".into()),
            running: Some(Version::new(1, 21, 1)),
            next,
            way_back: Err(String::new()),
            other_advice: None,
        };
        nexts.into_iter().enumerate().map(|(index, next)| (format!("db-{index}"), outlook(next))).collect()
    }

    fn stays() -> Next {
        Next::Stays("runs 1.21.1".into())
    }

    #[test]
    fn a_mistyped_version_is_called_a_downgrade() {
        let typo = Next::Starts { version: Version::new(1, 12, 1), is_rollback: false };
        let effects = Effects::between(&fleet(vec![stays(); 3]), &fleet(vec![typo; 3]), &Scope::Fleet);
        assert_eq!(
            effects.lines(),
            ["3 nodes: 1.21.1 to 1.12.1, a downgrade, from now on, under the limit and the canary."]
        );
        assert_eq!(effects.risk(true).as_deref(), Some("this downgrades 3 nodes."));
    }

    #[test]
    fn a_change_with_no_effect_says_so_and_why() {
        let nodes = fleet(vec![stays(), stays(), Next::Committed(Version::new(1, 22, 0))]);
        let effects = Effects::between(&nodes, &nodes, &Scope::Policies(vec!["db".into()]));
        let expected = [
            "This changes nothing for any node now.",
            "2 nodes: no update: runs 1.21.1.",
            "1 node (db-2): the update to 1.22.0 is past its commit, and finishes.",
        ];
        assert_eq!(effects.lines(), expected);
        assert_eq!(effects.risk(true), None);
    }
}
