//! The oracle `true advice`. What `kubectl brs why` advises for a node goes in, and is carried out word for word. The wait
//! that it was advised for must then be over, although the node may go on to wait for something else.

use kube::ResourceExt;
use models::{
    linux::{LinuxReport, RebootNeed},
    names,
    time::Span,
};
use planner::forecast::{self, Next, Outlook};
use semver::Version;
use serde_json::Value;

use super::policy;
use crate::fleet::{cluster::Cluster, run::Run};

/// How long `kubectl brs expedite` lasts by default.
const EXPEDITE_LASTS: Span = Span::minutes(24 * 60);
/// The kubectl commands that only read, and those whose effect the model lacks: a run's chart values are fixed, and nobody
/// else drains in it. The sandbox's scenario `advice` runs `set env`.
const NOT_FOLLOWED: [&str; 5] = ["get", "describe", "logs", "env", "drain"];

/// One node's wait, as `why` shows it.
#[derive(PartialEq)]
struct Advised {
    node: String,
    version: Option<Version>,
    message: String,
    advice: String,
}

/// A wait whose advice has been followed.
pub(in crate::fleet) struct Followed {
    wait: Advised,
    last_attempt: Option<String>,
}

impl Run<'_> {
    /// Picks one of the nodes that wait, and follows its advice, unless that is only to wait or to look at something.
    pub(super) fn follow_advice(&mut self, cluster: &mut Cluster, choice: usize) -> Option<Followed> {
        let mut waits = self.waits(cluster)?;
        let wait = waits.swap_remove(choice.checked_rem(waits.len())?);
        cluster.log(|_| format!("> {} says \"{}\", and is advised: {}", wait.node, wait.message, wait.advice));
        if self.do_by_hand(cluster, &wait, choice).is_none() {
            self.run_command(cluster, wait.advice.split('`').nth(1)?)?;
        }
        cluster.log(|_| "> that advice is followed".into());
        cluster.needs_recording = true;
        self.policies_changed(cluster);
        Some(Followed { last_attempt: last_attempt(cluster, &wait.node), wait })
    }

    pub fn check_advice(&self, cluster: &mut Cluster, followed: Followed) {
        let Followed { wait, last_attempt: attempt_before } = followed;
        // A node that is tried again may fail again at once, since nothing here mends the cause.
        if last_attempt(cluster, &wait.node) != attempt_before {
            return;
        }
        if self.waits(cluster).is_some_and(|waits| waits.contains(&wait)) {
            let Advised { node, message, advice, .. } = wait;
            cluster.report_violation("true advice", format!("{node} still says \"{message}\" after: {advice}"));
        }
    }

    /// The nodes that wait, unless no controller runs.
    fn waits(&self, cluster: &Cluster) -> Option<Vec<Advised>> {
        let state = self.controller.as_ref()?.plugin_view();
        let outlooks = forecast::outlook(&state, cluster.now);
        let mut waits: Vec<_> = outlooks.into_iter().filter_map(|(node, outlook)| advised(node, outlook)).collect();
        for (node, outlook) in forecast::operation_outlooks(&state, cluster.now) {
            if let Some(wait) = outlook.wait {
                waits.push(Advised { node, version: None, message: wait.message, advice: wait.advice });
            }
        }
        Some(waits)
    }

    /// Follows advice that is given in words, or returns `None` if there is none to follow.
    fn do_by_hand(&mut self, cluster: &mut Cluster, wait: &Advised, choice: usize) -> Option<()> {
        let says = |words: &str| wait.advice.contains(words);
        if says("finish in cluster") {
            cluster.finish_in_other_cluster(wait.version.as_ref()?);
        } else if says("Check the kubeconfig") {
            cluster.other_cluster.unreachable = false;
        } else if says("Wait for the gate to open, or fix what it names") && choice.is_multiple_of(2) {
            // With the other choices, the advice's expedite is tried.
            cluster.gates_closed = false;
        } else {
            return None;
        }
        Some(())
    }

    /// Does what a command does. Returns `None` for one that changes nothing here.
    fn run_command(&mut self, cluster: &mut Cluster, command: &str) -> Option<()> {
        let words: Vec<&str> = command.split(' ').collect();
        match words[..] {
            ["kubectl", "brs", ref arguments @ ..] => self.run_plugin(cluster, arguments)?,
            ["kubectl", "delete", "nodeoperation", node] => cluster.delete_operation(cluster.find_node(node)?, false),
            ["kubectl", "uncordon", node] => cluster.uncordon_with_kubectl(cluster.find_node(node)?),
            ["kubectl", "label", "node", node, label] => {
                let (key, value) = label.split_once('=')?;
                cluster.edit_node(cluster.find_node(node)?, |object| {
                    object.metadata.labels.get_or_insert_default().insert(key.into(), value.into());
                });
            }
            // The only mistake that a script makes is in this field.
            ["kubectl", "edit", "updatepolicy", name] => {
                policy::user_spec(cluster, name)?.pointer_mut("/version/minAge").filter(|age| *age == "soon")?.take();
            }
            ["kubectl", "patch", "updatepolicy", name, "--type", "merge", "-p", patch] => {
                json_patch::merge(policy::user_spec(cluster, name)?, &patched_spec(patch)?);
            }
            ["kubectl", "patch", "nodeoperation", name, "--type", "merge", "-p", patch] => {
                let patch = patched_spec(patch)?;
                cluster.edit_operation(cluster.find_node(name)?, |operation| {
                    operation.spec.now |= patch["now"] == true;
                    operation.spec.cross_freezes |= patch["crossFreezes"] == true;
                });
            }
            ["kubectl", "-n", _, "patch", "pdb", name, "--type", "merge", "-p", patch] => {
                let max_unavailable = patched_spec(patch)?["maxUnavailable"].as_u64()?;
                let workload = cluster.workloads.iter_mut().find(|workload| workload.spec.name == name)?;
                workload.spec.pdb_max_unavailable = Some(max_unavailable as usize);
            }
            ["kubectl", "-n", _, "annotate", "pod", name, "karpenter.sh/do-not-disrupt-"] => {
                let index = cluster.pods.iter().position(|pod| pod.name == name)?;
                cluster.workloads[cluster.pods[index].workload].do_not_disrupt = false;
                cluster.pod_changed(index);
            }
            ["kubectl", "-n", _, "delete", "pod", name] => {
                cluster.delete_pod(cluster.pods.iter().position(|pod| pod.name == name)?);
            }
            _ if words.iter().any(|word| NOT_FOLLOWED.contains(word)) => return None,
            _ => cluster.report_violation("true advice", format!("the simulation does not know `{command}`")),
        }
        Some(())
    }

    fn run_plugin(&mut self, cluster: &mut Cluster, arguments: &[&str]) -> Option<()> {
        match *arguments {
            ["resume", "--all"] => cluster.edit_ledger(|ledger| {
                ledger.annotations_mut().remove(names::PAUSE_ANNOTATION);
            }),
            ["resume", name] => policy::remove_annotation(cluster, name, names::PAUSE_ANNOTATION),
            ["unhold", node] => cluster.edit_node(cluster.find_node(node)?, |object| {
                object.annotations_mut().remove(names::HOLD_ANNOTATION);
            }),
            ["retry", "--node", node] => {
                let index = cluster.find_node(node)?;
                let machine = &cluster.nodes[index];
                let report = machine.shadow.as_ref().and_then(|shadow| LinuxReport::of(&shadow.metadata));
                let still_due = report.filter(|report| matches!(report.need(), RebootNeed::StillDue(_)));
                let still_due = still_due.filter(|_| machine.standing_request().is_none());
                if still_due.is_some() {
                    cluster.allow_repeated_reboot(index);
                }
                let attempt = still_due.map(|report| report.boot_id).or_else(|| last_attempt(cluster, node))?;
                cluster.edit_shadow(index, |shadow| {
                    shadow.annotations_mut().insert(names::RETRY_ANNOTATION.into(), attempt);
                });
            }
            ["retry", "--policy", _] => self.retry_reboots(cluster),
            ["maintenance", "end", node] => cluster.delete_operation(cluster.find_node(node)?, false),
            ["retry", version] => {
                // The advice is to fix the cause first, and pods take a while to recover from that.
                let version: Version = version.parse().ok()?;
                if cluster.repository.defect(&version).is_some() {
                    self.fix_release(cluster, &version);
                    return None;
                }
                cluster.request_retry(&version);
            }
            ["approve", version, "--policy", name] => policy::approve(cluster, name, &version.parse().ok()?),
            ["expedite", version, "--policy", name, ref flags @ ..] => {
                let lasts = if let ["--for", lasts, ..] = flags { lasts.parse().ok()? } else { EXPEDITE_LASTS };
                policy::expedite(cluster, name, &version.parse().ok()?, lasts, flags.contains(&"--cross-freezes"));
            }
            ["status"] | ["why" | "history", _] => return None,
            _ => cluster
                .report_violation("true advice", format!("the simulation does not know `kubectl brs {arguments:?}`")),
        }
        Some(())
    }
}

fn advised(node: String, outlook: Outlook) -> Option<Advised> {
    match outlook.next {
        Next::Waits(wait) => Some(Advised { node, version: wait.version, message: wait.message, advice: wait.advice }),
        Next::Stays(message) => Some(Advised { node, version: None, message, advice: outlook.other_advice? }),
        _ => Some(Advised {
            node,
            version: None,
            message: "its drain would be refused".into(),
            advice: outlook.other_advice?,
        }),
    }
}

fn last_attempt(cluster: &Cluster, node: &str) -> Option<String> {
    Some(cluster.nodes[cluster.find_node(node)?].shadow_status()?.history.last()?.attempt.clone())
}

/// The `spec` of a merge patch, as a shell would pass it on.
fn patched_spec(quoted: &str) -> Option<Value> {
    let mut patch: Value = quoted.trim_matches('\'').parse().ok()?;
    Some(patch["spec"].take())
}
