//! The planner, run as the controller runs it: a cache that watches fill, and writes that may lose a race.

use std::collections::BTreeMap;

use kube::ResourceExt;
use models::{
    ledger, ledger_extensions, names,
    policy::{FreezeSpec, PrometheusGate, UpdatePolicy},
    schedule::Tz,
    shadow::{BottlerocketShadow, Reason},
    time::{Span, Time},
};
use planner::{
    ClusterState, Write,
    cluster::{FleetSettings, GateReading, HookRefusal, HookRun, Machine, Machines, Pods, StoredLedger},
};
use serde_json::Value;

use super::{
    cluster::{CSI_DRIVER, Changes, Cluster, Job, NAMESPACE},
    script::{Cue, Kind},
};
use crate::host::Defect;

/// From a change to the plan that follows it, and from a plan to its writes.
const LATENCY: Span = Span::millis(40);
const HOOK_TIME: Span = Span::seconds(20);
const JOB_TTL: Span = Span::minutes(3 * 24 * 60);

/// One run of the controller's process.
pub(super) struct Controller {
    world: ClusterState,
    /// The writes of the last plan, which are on their way.
    writes: Vec<Write>,
    gates: Vec<PrometheusGate>,
    wake_at: Option<Time>,
    /// When the watch of the Machines has finished its first list, if Cluster API is on.
    machines_listed_at: Option<Time>,
}

impl Controller {
    pub fn start(cluster: &mut Cluster, values: &Value) -> Self {
        let mut world = ClusterState { fleet: fleet(values), ..ClusterState::default() };
        world.hook_templates = ["prepare", "verify", "announce"].map(String::from).into();
        let slow_list = cluster.now + Span::seconds(cluster.rng.u64(..200));
        let machines_listed_at = (values["clusterApi"]["enabled"] == true).then_some(slow_list);
        let mut controller =
            Self { world, writes: Vec::new(), gates: Vec::new(), wake_at: Some(cluster.now), machines_listed_at };
        controller.relist(cluster);
        controller
    }

    /// Lists everything anew, as after a watch that has expired.
    pub fn relist(&mut self, cluster: &mut Cluster) {
        self.world.pods = Pods::default();
        cluster.changes = Changes {
            nodes: (0..cluster.nodes.len()).collect(),
            shadows: (0..cluster.nodes.len()).collect(),
            pods: cluster.pods.iter().map(|pod| (cluster.pod_object(pod), false)).collect(),
            policies: true,
            ledger: true,
            any: true,
        };
    }

    /// When it next does something, given what has changed by now.
    pub fn wake_at(&mut self, cluster: &Cluster) -> Option<Time> {
        if cluster.changes.any {
            let soon = cluster.now + LATENCY;
            self.wake_at = Some(self.wake_at.map_or(soon, |wake_at| wake_at.min(soon)));
        }
        self.wake_at
    }

    /// Lands the last plan's writes, and plans again. Returns false if the process has died.
    pub fn step(&mut self, cluster: &mut Cluster, flaky: bool) -> bool {
        for write in std::mem::take(&mut self.writes) {
            let fate = if flaky { cluster.rng.u8(..150) } else { u8::MAX };
            if fate > 5 {
                self.write(cluster, write);
            } else if fate == 0 {
                self.write(cluster, write);
                return false;
            }
        }
        self.catch_up(cluster);
        let now = cluster.now;
        let plan = planner::plan(&self.world, now);
        if plan.wake_at == Some(Time::MAX_UTC) {
            cluster.violate("never is not a time", "the controller waits for the end of time".into());
        }
        let has_work = !plan.writes.is_empty() || plan.gates != self.gates;
        let hook_ends = cluster.jobs.values().flat_map(|job| [job.ends, job.ends + JOB_TTL]);
        let news = hook_ends.chain(self.machines_listed_at).filter(|at| *at > now);
        self.wake_at = news.chain(plan.wake_at).chain(has_work.then_some(now + LATENCY)).min();
        self.writes = plan.writes;
        self.gates = plan.gates;
        true
    }

    fn catch_up(&mut self, cluster: &mut Cluster) {
        let (changes, world, now) = (std::mem::take(&mut cluster.changes), &mut self.world, cluster.now);
        for machine in changes.nodes.iter().map(|node| &cluster.nodes[*node]) {
            world.nodes.remove(&machine.name);
            world
                .csi_drivers
                .insert(machine.name.clone(), Vec::from_iter(machine.csi_driver_registered.then(|| CSI_DRIVER.into())));
            if machine.present {
                world.nodes.insert(machine.name.clone(), (&machine.node).into());
            }
        }
        for machine in changes.shadows.iter().map(|node| &cluster.nodes[*node]) {
            let name = names::shadow_name(&machine.name);
            match &machine.shadow {
                Some(shadow) => _ = world.store_shadow(name, Ok(shadow.clone().into())),
                None => _ = world.shadows.remove(&name),
            }
        }
        for (pod, deleted) in &changes.pods {
            if *deleted {
                world.pods.remove(pod);
            } else {
                world.pods.apply(pod, NAMESPACE);
            }
        }
        if !changes.pods.is_empty() || changes.policies {
            let budgets = cluster.budgets().into_iter();
            world.pdbs = budgets.map(|budget| (("shop".into(), budget.name_any()), (&budget).into())).collect();
        }
        for (index, workload) in
            cluster.workloads.iter().enumerate().filter(|(_, own)| own.spec.kind == Kind::DaemonSet)
        {
            let wanted = (0..cluster.nodes.len()).filter(|node| cluster.wants(index, *node)).count();
            world.daemon_sets.insert(["shop/DaemonSet/", workload.spec.name].concat(), wanted as u32);
        }
        if changes.policies {
            let objects = cluster.policies.values().filter_map(|object| serde_json::from_value(object.clone()).ok());
            world.policies = objects.map(|policy: UpdatePolicy| (policy.name_any(), policy.into())).collect();
        }
        if changes.ledger {
            match StoredLedger::try_from(&cluster.ledger) {
                Ok(stored) => world.ledger = stored,
                Err(bad) => cluster.violate("ledger", bad.to_string()),
            }
            world.released_slots.retain(|id| world.ledger.ledger.slots.values().any(|slot| slot.id == *id));
        }
        cluster.jobs.retain(|_, job| now < job.ends + JOB_TTL);
        world.hooks.retain(|name, _| cluster.jobs.contains_key(name));
        for (name, job) in &cluster.jobs {
            let run = match job {
                _ if now < job.ends => HookRun::Running { since: job.created, allowed: Span::ZERO, has_pod: true },
                Job { succeeds: true, .. } => HookRun::Succeeded { at: job.ends },
                _ => HookRun::Failed { why: "BackoffLimitExceeded".into(), had_pod: true },
            };
            world.hooks.insert(name.clone(), run);
        }
        let closed = cluster.gates_closed.then(|| "an alert fires".to_owned());
        world.gates =
            self.gates.iter().map(|gate| (gate.clone(), GateReading { at: now, closed: closed.clone() })).collect();
        if let Some(listed_at) = self.machines_listed_at {
            let machines = cluster.present().filter(|_| listed_at <= now).map(|(_, machine)| {
                let marked = machine.skips_remediation;
                (
                    ("default".into(), machine.name.clone()),
                    Machine { skips_remediation: marked, marked, ..Machine::default() },
                )
            });
            world.machines =
                Some(Machines { listed: listed_at <= now, known: machines.collect(), ..Machines::default() });
        }
    }

    fn write(&mut self, cluster: &mut Cluster, write: Write) {
        match write {
            Write::Ledger(content, extensions) => {
                if cluster.ledger.resource_version().unwrap_or_default() == self.world.ledger.resource_version {
                    cluster.edit_ledger(|stored| {
                        let mut data = BTreeMap::from([(ledger::KEY.into(), content.to_json())]);
                        data.extend(extensions.to_json().map(|text| (ledger_extensions::KEY.into(), text)));
                        stored.data = Some(data);
                        stored.annotations_mut().remove(names::RETRY_ANNOTATION);
                    });
                    cluster.needs_recording = true;
                }
            }
            Write::CreateShadow(name) => create_shadow(cluster, &name),
            Write::DeleteShadow(name) => {
                if let Some(node) = self.unchanged_shadow(cluster, &name) {
                    cluster.edit_shadow(node, |_| ());
                    cluster.nodes[node].shadow = None;
                }
            }
            Write::Spec(name, spec) => {
                let Some(node) = self.unchanged_shadow(cluster, &name) else { return };
                if spec.admission.is_some() && cluster.nodes[node].admission().is_none() {
                    cluster.cues.push(Cue::Admission);
                }
                cluster.edit_shadow(node, |shadow| {
                    shadow.spec = *spec;
                    *shadow.metadata.generation.get_or_insert(0) += 1;
                });
                cluster.needs_recording = true;
            }
            Write::Status(name, status) => {
                let Some(node) = self.unchanged_shadow(cluster, &name) else { return };
                let old = self.world.status(&name);
                if old.is_none_or(|old| old.message != status.message) {
                    let (reason, message) = (status.reason.unwrap_or(Reason::NoAgent), status.message.as_deref());
                    cluster.tell(|_| format!("    {name} {reason:?}: {}", message.unwrap_or_default()));
                }
                cluster.needs_recording |= old.is_none_or(|old| old.reason != status.reason);
                cluster.edit_shadow(node, |shadow| shadow.status = Some(*status));
            }
            Write::Marks(name, marks) => _ = self.mark(cluster, &name, &marks),
            Write::ReleaseNode { node, marks, slot } => {
                if self.mark(cluster, &node, &marks) {
                    self.world.released_slots.insert(slot);
                }
            }
            Write::ConfirmGone { node, slot, .. } => {
                if cluster.number_of(&node).is_none() {
                    self.world.released_slots.insert(slot);
                }
            }
            Write::PolicyStatus(name, status) => {
                if let Some(policy) = self.world.policies.get_mut(&name) {
                    policy.status = Some(*status);
                }
            }
            Write::StartHook { job, cron_job, node } => {
                if cluster.refuses_jobs {
                    self.world.refused_hooks.insert(job, HookRefusal { at: cluster.now, why: "exceeded quota".into() });
                    return;
                }
                let defect = cluster.number_of(&node).and_then(|node| cluster.defect(node));
                let succeeds = cron_job != "verify" || defect != Some(Defect::AppsCrash);
                cluster.jobs.entry(job).or_insert(Job {
                    created: cluster.now,
                    ends: cluster.now + HOOK_TIME,
                    succeeds,
                });
            }
            Write::SkipRemediation((_, name), wanted) => {
                if let Some(node) = cluster.number_of(&name) {
                    cluster.nodes[node].skips_remediation = wanted;
                }
            }
        }
    }

    fn mark(&self, cluster: &mut Cluster, name: &str, marks: &models::marks::Marks) -> bool {
        let seen = &self.world.nodes[name];
        let patch = seen.marks.clone().unwrap_or_default().patch(marks, &seen.resource_version);
        cluster.number_of(name).is_some_and(|node| cluster.patch_node(node, &patch))
    }

    /// The number of the node, if its shadow is still the version that the plan was made from.
    fn unchanged_shadow(&self, cluster: &Cluster, name: &str) -> Option<usize> {
        let node = cluster.number_of(name)?;
        let seen = self.world.shadows.get(&names::shadow_name(name))?.as_ref().ok()?;
        let stored = cluster.nodes[node].shadow.as_ref()?;
        (stored.metadata.resource_version.as_ref() == Some(&seen.resource_version)).then_some(node)
    }
}

fn create_shadow(cluster: &mut Cluster, name: &str) {
    let Some(node) = cluster.number_of(name).filter(|node| cluster.nodes[*node].shadow.is_none()) else { return };
    let mut shadow = BottlerocketShadow::for_node(name, name);
    shadow.metadata.uid = Some(format!("{:0>8}", cluster.next_version()));
    shadow.metadata.generation = Some(1);
    cluster.nodes[node].shadow = Some(shadow);
    cluster.edit_shadow(node, |_| ());
}

/// The controller's settings under these chart values.
fn fleet(values: &Value) -> FleetSettings {
    let limit = values["fleet"]["maxUnavailable"].to_string().trim_matches('"').parse();
    let freezes: Vec<FreezeSpec> = serde_json::from_value(values["fleet"]["freezes"].clone()).unwrap_or_default();
    let default = FleetSettings::default();
    FleetSettings {
        max_unavailable: limit.unwrap_or(default.max_unavailable),
        freezes: freezes.iter().filter_map(|freeze| freeze.check(Tz::UTC).ok()).collect(),
        adopt_after: values["defaultPolicy"]["adoptAfter"]
            .as_str()
            .map_or(default.adopt_after, |text| text.parse().ok()),
        ..default
    }
}
