//! What each event of a script does to the cluster, and how it ends.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::ResourceExt;
use models::{
    names,
    time::{self, Span},
};
use semver::Version;
use serde_json::{Value, json};

use super::{
    Run,
    cluster::Cluster,
    pod::State,
    script::{Event, FIRST_MINOR, Kind, Pick, WorkloadSpec},
    workloads::Workload,
};
use crate::host::{Defect, Release};

/// The end of something that an event began.
#[derive(Clone, Debug)]
pub(super) enum Undo {
    ResumeFleet,
    ResumePolicy(&'static str),
    Unhold(usize),
    Relabel(usize),
    Uncordon(usize),
    EndOutage(usize),
    LetSchedule(usize),
    EndPod(usize),
    OpenGates,
    AcceptJobs,
    StartController,
    EndWaves(Version),
    DeactivateByHand(usize),
    RestoreRepository,
}

impl Run<'_> {
    /// Makes an event happen. Returns how it ends and after how long, if it does.
    pub fn happen(&mut self, cluster: &mut Cluster, event: &Event) -> Option<(Span, Undo)> {
        cluster.needs_reconciling = true;
        cluster.needs_recording = true;
        if event.stands_alone() {
            cluster.tell(|_| format!("> {event}"));
        }
        match *event {
            Event::Publish { defect, in_waves } => self.publish(cluster, defect, in_waves),
            Event::Withdraw | Event::Mend | Event::Retry => {
                self.steer_release(cluster, event);
                None
            }
            Event::Join { ref node, on_newest } => {
                let newest = newest(cluster).filter(|version| on_newest && boots(cluster, version));
                cluster.add_node(node.clone(), newest.unwrap_or(Version::new(1, FIRST_MINOR, 0)));
                None
            }
            Event::PauseFleet(lasts) => {
                cluster.edit_ledger(|ledger| {
                    _ = ledger.annotations_mut().insert(names::PAUSE_ANNOTATION.into(), "".into())
                });
                Some((lasts, Undo::ResumeFleet))
            }
            Event::CloseGates(lasts) => {
                cluster.gates_closed = true;
                cluster.changes.any = true;
                Some((lasts, Undo::OpenGates))
            }
            Event::RefuseJobs(lasts) => {
                cluster.refuses_jobs = true;
                Some((lasts.min(Span::minutes(40)), Undo::AcceptJobs))
            }
            Event::RepositoryDown(lasts) => {
                cluster.repository.error = Some("Failed to fetch the repository's metadata".into());
                Some((lasts, Undo::RestoreRepository))
            }
            Event::StopController(lasts) => self.controller.take().map(|_| (lasts, Undo::StartController)),
            Event::Relist => {
                self.controller.as_mut()?.relist(cluster);
                None
            }
            Event::RunPod { kind, protected, lasts } => {
                let (name, start_time) = ("backup", Span::seconds(2));
                let spec = WorkloadSpec { name, kind, replicas: 1, budget: None, start_time, needs_dns: false };
                cluster.workloads.push(Workload { protected, ..Workload::new(spec) });
                cluster.create_pod(cluster.workloads.len() - 1, None);
                Some((lasts, Undo::EndPod(cluster.workloads.len() - 1)))
            }
            Event::Deploy(any, _) | Event::Scale(any, _) | Event::Outage(any, ..) | Event::Unschedulable(any, _) => {
                let workload = any.checked_rem(self.script.workloads.len())?;
                cluster.tell(|cluster| format!("> {} {event}", cluster.workloads[workload].spec.name));
                strike_workload(cluster, workload, event)
            }
            Event::Hold(pick, _)
            | Event::MoveToPool(pick, _)
            | Event::Unlabel(pick, _)
            | Event::Cordon(pick, _)
            | Event::Leave(pick)
            | Event::PowerCut(pick, _)
            | Event::Deselect(pick)
            | Event::RestartPod(pick, _)
            | Event::ActivateByHand { pick, .. }
            | Event::RestartAgent(pick) => {
                let node = choose(cluster, pick)?;
                cluster.tell(|cluster| format!("> {} {event}", cluster.nodes[node].name));
                self.strike_node(cluster, node, event)
            }
            _ => self.edit_policies(cluster, event),
        }
    }

    pub fn undo(&mut self, cluster: &mut Cluster, undo: Undo) {
        cluster.tell(|cluster| format!("> {}", undo.describe(cluster)));
        cluster.needs_reconciling = true;
        cluster.needs_recording = true;
        cluster.changes.any = true;
        match undo {
            Undo::ResumeFleet => {
                cluster.edit_ledger(|ledger| _ = ledger.annotations_mut().remove(names::PAUSE_ANNOTATION))
            }
            Undo::ResumePolicy(name) => {
                annotate_policy(cluster, name, names::PAUSE_ANNOTATION, None);
                self.note_policies(cluster);
            }
            Undo::Unhold(node) => {
                cluster.edit_node(node, |node| _ = node.annotations_mut().remove(names::HOLD_ANNOTATION))
            }
            Undo::Relabel(node) => cluster.edit_node(node, |node| {
                node.labels_mut().insert(names::INTERFACE_LABEL.into(), names::INTERFACE_VERSION.into());
            }),
            // Whoever cordoned a node does not uncordon it in the middle of an update.
            Undo::Uncordon(node) if cluster.nodes[node].admission().is_some() && !self.is_ending => {
                self.undos.push((cluster.now + Span::minutes(60), undo));
            }
            Undo::Uncordon(node) => cluster.edit_node(node, |node| {
                node.spec.get_or_insert_default().unschedulable = None;
                node.metadata.managed_fields = None;
            }),
            Undo::EndOutage(workload) => cluster.workloads[workload].outage = None,
            Undo::LetSchedule(workload) => cluster.workloads[workload].unschedulable = false,
            Undo::EndPod(workload) => cluster.workloads[workload].spec.replicas = 0,
            Undo::OpenGates => cluster.gates_closed = false,
            Undo::AcceptJobs => cluster.refuses_jobs = false,
            Undo::StartController => self.start_controller(cluster),
            Undo::EndWaves(version) => {
                cluster.repository.releases.entry(version).or_default().held_from.clear();
                self.restart_agents();
            }
            Undo::DeactivateByHand(node) => self.hardware[node].deactivate_by_hand(cluster, node),
            Undo::RestoreRepository => {
                cluster.repository.error = None;
                self.restart_agents();
            }
        }
    }

    fn publish(&mut self, cluster: &mut Cluster, defect: Option<Defect>, in_waves: bool) -> Option<(Span, Undo)> {
        let version = Version::new(1, cluster.repository.releases.keys().last()?.minor + 1, 0);
        cluster.bad_releases += usize::from(defect.is_some());
        let later = cluster.nodes.iter().step_by(2).filter(|_| in_waves);
        let held_from = later.map(|machine| machine.name.clone()).collect();
        cluster.repository.releases.insert(version.clone(), Release { defect, held_from, ..Release::default() });
        cluster.tell(|_| format!("> {version} {}", Event::Publish { defect, in_waves }));
        self.history.releases.entry(version.clone()).or_default().published = cluster.now;
        self.restart_agents();
        in_waves.then(|| (Span::minutes(cluster.rng.u64(..3 * 24 * 60)), Undo::EndWaves(version)))
    }

    fn steer_release(&mut self, cluster: &mut Cluster, event: &Event) {
        let Some(version) = newest(cluster).filter(|version| version.minor > FIRST_MINOR) else { return };
        cluster.tell(|_| format!("> {version} {event}"));
        match event {
            Event::Withdraw => {
                self.history.releases.entry(version.clone()).or_default().recalled = true;
                cluster.recalled_at.insert(version.clone(), cluster.now);
                cluster.repository.releases.entry(version).or_default().recalled = true;
                self.restart_agents();
            }
            Event::Mend => self.mend(cluster, &version),
            _ => self.retry(cluster, &version),
        }
    }

    pub fn mend(&mut self, cluster: &mut Cluster, version: &Version) {
        cluster.repository.releases.entry(version.clone()).or_default().defect = None;
        for node in 0..self.hardware.len() {
            if cluster.nodes[node].present && cluster.nodes[node].host.version == *version {
                self.hardware[node].recover(cluster, node);
            }
        }
    }

    pub fn retry(&mut self, cluster: &mut Cluster, version: &Version) {
        cluster.edit_ledger(|ledger| {
            ledger.annotations_mut().insert(names::RETRY_ANNOTATION.into(), version.to_string());
        });
    }

    fn strike_node(&mut self, cluster: &mut Cluster, node: usize, event: &Event) -> Option<(Span, Undo)> {
        let machine = &cluster.nodes[node];
        match *event {
            Event::Hold(_, lasts) => {
                cluster.edit_node(node, |node| {
                    _ = node.annotations_mut().insert(names::HOLD_ANNOTATION.into(), "".into())
                });
                return Some((lasts, Undo::Unhold(node)));
            }
            Event::Unlabel(_, lasts) => {
                cluster.edit_node(node, |node| _ = node.labels_mut().remove(names::INTERFACE_LABEL));
                return Some((lasts, Undo::Relabel(node)));
            }
            Event::Cordon(_, lasts) if !machine.is_cordoned() => {
                let fields_v1 = Some(FieldsV1(json!({"f:spec": {"f:unschedulable": {}}})));
                let entry = ManagedFieldsEntry { manager: Some("kubectl".into()), fields_v1, ..Default::default() };
                cluster.edit_node(node, |node| {
                    node.spec.get_or_insert_default().unschedulable = Some(true);
                    node.metadata.managed_fields = Some(vec![entry]);
                });
                return Some((lasts, Undo::Uncordon(node)));
            }
            Event::MoveToPool(_, pool) => cluster.edit_node(node, |node| {
                node.labels_mut().remove("pool");
                node.labels_mut().extend(pool.map(|pool| ("pool".into(), pool.into())));
            }),
            Event::Leave(_) if cluster.present().count() > 1 => {
                self.note_departure(cluster, node);
                cluster.remove_node(node);
            }
            Event::PowerCut(_, lasts) => {
                cluster.nodes[node].power_cut = true;
                let boots_at = cluster.now + Span::seconds(20) + lasts;
                self.hardware[node].go_down(cluster, node, boots_at);
            }
            Event::Deselect(_) => {
                let daemon_set = cluster.workloads.iter_mut().find(|own| own.spec.kind == Kind::DaemonSet)?;
                daemon_set.deselected.insert(node);
            }
            Event::RestartPod(_, any) if machine.kubelet_runs => {
                let mut running = cluster.pods_on(node);
                running.retain(|index| cluster.pods[*index].state == State::Ready && cluster.pods[*index].is_ready());
                let index = running[any.checked_rem(running.len())?];
                let workload = &mut cluster.workloads[cluster.pods[index].workload];
                workload.restarts += 1;
                workload.disturbed |= workload.restarts > 1;
                cluster.tell(|cluster| format!("> it is pod {}", cluster.pods[index].name));
                cluster.crash(index);
                // Restarts of one pod add up to a crash loop on its node alone.
                let release = self.history.releases.entry(cluster.nodes[node].host.version.clone()).or_default();
                release.may_halt |= cluster.pods[index].crashes > 1;
            }
            Event::ActivateByHand { mislabelled, lasts, .. } => {
                self.hardware[node].activate_by_hand(cluster, node, mislabelled);
                return Some((lasts, Undo::DeactivateByHand(node)));
            }
            Event::RestartAgent(_) => self.agents[node] = None,
            _ => {}
        }
        None
    }

    fn edit_policies(&mut self, cluster: &mut Cluster, event: &Event) -> Option<(Span, Undo)> {
        let release = |any: usize| cluster.repository.releases.keys().rev().cycle().nth(any % 3).cloned();
        let is_users = |name: &str| cluster.policies.get(name).is_some_and(|own| own["metadata"]["labels"].is_null());
        let mut undo = None;
        match *event {
            Event::Apply(name, ref spec) => _ = cluster.policies.insert(name.into(), policy(name, spec)),
            Event::DeletePolicy(name) => _ = cluster.policies.remove(name),
            Event::BreakPolicy(name) if is_users(name) => {
                cluster.policies.get_mut(name)?["spec"]["version"]["minAge"] = json!("soon");
            }
            Event::Pin { policy, release: any } if is_users(policy) => {
                let version = release(any)?;
                cluster.tell(|_| format!("> {version} {event}"));
                cluster.policies.get_mut(policy)?["spec"]["version"]["allow"] = json!(version);
            }
            Event::PausePolicy(name, lasts) => {
                annotate_policy(cluster, name, names::PAUSE_ANNOTATION, Some(String::new()));
                undo = Some((lasts, Undo::ResumePolicy(name)));
            }
            Event::Expedite { policy, release: any, lasts, cross_freezes } => {
                let until = time::show(cluster.now + lasts);
                let expedite = json!({"version": release(any)?, "until": until, "crossFreezes": cross_freezes});
                cluster.tell(|_| format!("> {} {event}", expedite["version"]));
                annotate_policy(cluster, policy, names::EXPEDITE_ANNOTATION, Some(expedite.to_string()));
            }
            _ => {}
        }
        self.note_policies(cluster);
        undo
    }
}

/// A user's policy as the API server stores it.
pub(super) fn policy(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "brupop.bottlerocket.aws/v1", "kind": "UpdatePolicy", "metadata": {"name": name}, "spec": spec})
}

fn annotate_policy(cluster: &mut Cluster, name: &str, key: &str, value: Option<String>) {
    let Some(policy) = cluster.policies.get_mut(name) else { return };
    let annotations = &mut policy["metadata"]["annotations"];
    match value {
        Some(value) => annotations[key] = value.into(),
        None => _ = annotations.as_object_mut().map(|annotations| annotations.remove(key)),
    }
}

fn strike_workload(cluster: &mut Cluster, index: usize, event: &Event) -> Option<(Span, Undo)> {
    let workload = &mut cluster.workloads[index];
    match *event {
        Event::Deploy(_, symptom) => {
            workload.revisions.push(symptom);
            workload.disturbed = true;
        }
        Event::Scale(_, replicas) => workload.spec.replicas = replicas.max(usize::from(workload.spec.name == "dns")),
        Event::Outage(_, symptom, lasts) => {
            workload.outage = Some(symptom);
            workload.disturbed = true;
            return Some((lasts, Undo::EndOutage(index)));
        }
        Event::Unschedulable(_, lasts) => {
            workload.spec.replicas += 1;
            workload.unschedulable = true;
            return Some((lasts, Undo::LetSchedule(index)));
        }
        _ => {}
    }
    None
}

/// The newest release that is on offer.
pub(super) fn newest(cluster: &Cluster) -> Option<Version> {
    cluster.repository.releases.iter().rfind(|(_, release)| !release.recalled).map(|(version, _)| version.clone())
}

/// Whether a node that is launched with a version gets as far as joining the cluster.
fn boots(cluster: &Cluster, version: &Version) -> bool {
    !matches!(cluster.repository.defect(version), Some(Defect::FallsBack | Defect::NoKubelet | Defect::NodeNotReady))
}

fn choose(cluster: &Cluster, pick: Pick) -> Option<usize> {
    let newest = cluster.present().map(|(_, machine)| &machine.host.version).max()?;
    let fitting = cluster.present().filter(|(_, machine)| match pick {
        Pick::Any(_) => true,
        Pick::Admitted(_) => machine.admission().is_some(),
        Pick::Old(_) => machine.host.version != *newest,
        Pick::Updated(_) => machine.host.version == *newest,
    });
    let fitting = Vec::from_iter(fitting.map(|(node, _)| node));
    let (Pick::Any(any) | Pick::Admitted(any) | Pick::Old(any) | Pick::Updated(any)) = pick;
    fitting.get(any.checked_rem(fitting.len())?).copied()
}
