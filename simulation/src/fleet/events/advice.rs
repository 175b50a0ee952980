//! The oracle `true advice`. What `kubectl brs why` advises for a node goes in, and is carried out word for word. The wait
//! that it was advised for must then be over, although the node may go on to wait for something else.

use kube::ResourceExt;
use models::{names, time::Span};
use planner::forecast::{self, Next, Wait};
use semver::Version;
use serde_json::Value;

use super::policy;
use crate::fleet::{cluster::Cluster, run::Run};

/// How long `kubectl brs expedite` lasts by default.
const EXPEDITE_LASTS: Span = Span::minutes(24 * 60);
/// The advice to edit a spec, by the words that come before the policy's name, with the field that it is about.
const SPEC_EDITS: [(&str, &str); 5] = [
    ("Paused by spec.paused in policy ", "/paused"),
    ("Raise rollout.maxUnavailable in policy ", "/rollout/maxUnavailable"),
    ("Correct that field in policy ", "/version/minAge"),
    ("shorten version.afterSoak in policy ", "/version/afterSoak"),
    ("lower rollout.minNodeAge in policy ", "/rollout/minNodeAge"),
];

/// A node, and the wait whose advice has been followed.
pub(in crate::fleet) struct Followed {
    node: String,
    wait: Wait,
    last_attempt: Option<String>,
}

impl Run<'_> {
    /// Picks one of the nodes that wait, and follows its advice, unless that is only to wait or to mend something.
    pub(super) fn follow_advice(&mut self, cluster: &mut Cluster, choice: usize) -> Option<Followed> {
        let mut waits = self.waits(cluster)?;
        let (node, wait) = waits.swap_remove(choice.checked_rem(waits.len())?);
        cluster.log(|_| format!("> {node} says \"{}\", and is advised: {}", wait.message, wait.advice));
        if edit_spec(cluster, &wait.advice).is_none() {
            self.run_command(cluster, wait.advice.split('`').nth(1)?)?;
        }
        cluster.log(|_| "> that advice is followed".into());
        self.policies_changed(cluster);
        Some(Followed { last_attempt: last_attempt(cluster, &node), node, wait })
    }

    pub fn check_advice(&self, cluster: &mut Cluster, followed: Followed) {
        let Followed { node, wait, last_attempt: attempt_before } = followed;
        // A node that is tried again may fail again at once, since nothing here mends the cause.
        if last_attempt(cluster, &node) != attempt_before {
            return;
        }
        if self.waits(cluster).is_some_and(|waits| waits.contains(&(node.clone(), wait.clone()))) {
            cluster.report_violation(
                "true advice",
                format!("{node} still says \"{}\" after: {}", wait.message, wait.advice),
            );
        }
    }

    /// The nodes that wait, unless no controller runs.
    fn waits(&self, cluster: &Cluster) -> Option<Vec<(String, Wait)>> {
        let outlooks = forecast::outlook(&self.controller.as_ref()?.plugin_view(), cluster.now);
        let waits = outlooks.into_iter().filter_map(|(node, outlook)| match outlook.next {
            Next::Waits(wait) => Some((node, wait)),
            _ => None,
        });
        Some(waits.collect())
    }

    /// Does what a command does, or returns `None` for one that only reads.
    fn run_command(&mut self, cluster: &mut Cluster, command: &str) -> Option<()> {
        let words: Vec<&str> = command.split(' ').collect();
        match words[..] {
            ["kubectl", "brs", "resume", "--all"] => cluster.edit_ledger(|ledger| {
                ledger.annotations_mut().remove(names::PAUSE_ANNOTATION);
            }),
            ["kubectl", "brs", "resume", name] => policy::remove_annotation(cluster, name, names::PAUSE_ANNOTATION),
            ["kubectl", "brs", "unhold", node] => cluster.edit_node(cluster.find_node(node)?, |object| {
                object.annotations_mut().remove(names::HOLD_ANNOTATION);
            }),
            ["kubectl", "brs", "retry", "--node", node] => {
                let attempt = last_attempt(cluster, node)?;
                cluster.edit_shadow(cluster.find_node(node)?, |shadow| {
                    shadow.annotations_mut().insert(names::RETRY_ANNOTATION.into(), attempt);
                });
            }
            ["kubectl", "brs", "retry", version] => {
                // The advice is to fix the cause first, and pods take a while to recover from that.
                let version: Version = version.parse().ok()?;
                if cluster.repository.defect(&version).is_some() {
                    self.fix_release(cluster, &version);
                    return None;
                }
                cluster.request_retry(&version);
            }
            ["kubectl", "brs", "approve", version, "--policy", name] => {
                policy::approve(cluster, name, &version.parse().ok()?)
            }
            ["kubectl", "brs", "expedite", version, "--policy", name, ref flags @ ..] => {
                policy::expedite(cluster, name, &version.parse().ok()?, EXPEDITE_LASTS, flags == ["--cross-freezes"]);
            }
            ["kubectl", "uncordon", node] => cluster.uncordon_with_kubectl(cluster.find_node(node)?),
            _ => return None,
        }
        Some(())
    }
}

fn last_attempt(cluster: &Cluster, node: &str) -> Option<String> {
    Some(cluster.nodes[cluster.find_node(node)?].shadow_status()?.history.last()?.attempt.clone())
}

/// Takes the field that the advice names out of its policy.
fn edit_spec(cluster: &mut Cluster, advice: &str) -> Option<()> {
    let (rest, field) = SPEC_EDITS.iter().find_map(|(words, field)| Some((advice.split_once(words)?.1, field)))?;
    let (name, _) = rest.split_once('.')?;
    *policy::user_spec(cluster, name)?.pointer_mut(field)? = Value::Null;
    Some(())
}
