//! The health of one node, compared with what it gave before the drain: its DaemonSet and static pods, its extended
//! resources and its CSI drivers.

use models::{
    drain::Role,
    shadow::{Baseline, Daemon},
    time::{Span, Time},
};

use super::Flight;
use crate::{
    cluster::{Pod, PodHealth},
    pod_health,
};

/// How long a drain waits for a DaemonSet pod or a static pod that is starting.
const DAEMON_START: Span = Span::minutes(2);

/// A DaemonSet does not count a node that has only just become Ready, which still has the taint `not-ready`.
const TAINT_REMOVAL: Span = Span::seconds(15);

/// A node that gives all that it gave before.
pub(super) struct Healthy {
    pub since: Time,
    /// The last restart of a pod in its baseline.
    pub last_restart: Option<Time>,
    /// Whether it has every pod of its baseline, with none that it no longer owes.
    pub is_complete: bool,
}

/// Something that a node does not give.
pub(super) struct Shortfall {
    pub message: String,
    /// When it went missing, if that is known.
    pub since: Option<Time>,
    /// Until when it cannot fail the node, because its workload is coming out of an outage.
    pub grace: Option<Time>,
}

impl Shortfall {
    fn new(message: String) -> Self {
        Self { message, since: None, grace: None }
    }
}

impl<'a> Flight<'a, '_> {
    /// A pod that stays on the node and is about to be Ready, as on a node that has just joined. A baseline that was
    /// taken now would leave it out.
    pub(super) fn starting_daemon(&mut self) -> Option<&'a Pod> {
        let patience = DAEMON_START.min(self.member.health_timeout().half());
        let mut starting = self.member.pods.iter().filter(|pod| pod.health == PodHealth::Starting);
        starting.find(|pod| pod.group.role.stays() && !self.pass.is_past(pod.since + patience))
    }

    pub(super) fn baseline(&mut self) -> Baseline {
        // A repair must bring back what the bad release broke.
        let owed = &self.admission.baseline.daemons;
        let mut baseline = self.admission.baseline.clone();
        for pod in self.member.pods {
            let template = &pod.group;
            baseline.longest_grace = baseline.longest_grace.max(template.grace);
            if template.role.stays() {
                let is_owed = owed.iter().any(|daemon| daemon.revision == template.revision);
                if is_owed || pod_health::trouble(self.pass, self.member, pod).is_none() {
                    baseline.daemons.retain(|daemon| daemon.workload != template.workload);
                    let (workload, revision) = (template.workload.clone(), template.revision);
                    baseline.daemons.push(Daemon { workload, revision, containers: pod.containers });
                }
            } else if matches!(template.role, Role::Replica | Role::Operator) {
                let ready = self.pass.workloads().get(&template.workload).ready;
                baseline.workloads.insert(template.workload.clone(), ready);
            }
        }
        baseline
    }

    /// Compares the node with its baseline.
    pub(super) fn health(&mut self) -> Result<Healthy, Shortfall> {
        let node = self.member.node;
        let Some(since) = node.ready_since else {
            return Err(Shortfall { since: node.not_ready_since, ..Shortfall::new("the Node is not Ready".into()) });
        };
        let mut healthy = Healthy { since, last_restart: None, is_complete: true };
        for before in &self.admission.baseline.daemons {
            let Some(pod) = self.owed_pod(before)? else {
                healthy.is_complete = false;
                continue;
            };
            healthy.since = healthy.since.max(pod.since);
            healthy.last_restart = healthy.last_restart.max(pod_health::last_restart(self.member, pod));
        }
        if let Some(message) = self.missing_resource().or_else(|| self.missing_driver()) {
            return Err(Shortfall::new(message));
        }
        // Until its shadow shows the new version, the node would look as if it still needed it.
        let version = &self.admission.order.version;
        if node.version.as_ref() == Some(version) && !self.member.runs(version) {
            return Err(Shortfall::new("the agent has not reported from the new version".into()));
        }
        Ok(healthy)
    }

    /// The healthy pod that stands for one of the baseline, or `None` if the node no longer owes it.
    fn owed_pod(&mut self, before: &Daemon) -> Result<Option<&'a Pod>, Shortfall> {
        // Once the node has failed, neither trouble on other nodes nor a new revision lets it off.
        let has_failed = self.has_failed();
        let health = self.pass.health.get(&self.admission.order.version).filter(|_| !has_failed);
        if health.is_some_and(|health| health.broken_everywhere.contains(&before.revision)) {
            return Ok(None);
        }
        let grace = health.and_then(|health| health.grace.get(&before.revision).copied());
        let mut own = self.member.pods.iter().filter(|pod| pod.group.workload == before.workload);
        let Some(pod) = own.find(|pod| pod.health != PodHealth::Terminating) else {
            // A pod that the kubelet rejects has finished, and so is not seen.
            let is_counted = self.member.node.ready_since.is_some_and(|since| self.pass.is_past(since + TAINT_REMOVAL));
            return match !is_counted || self.pass.lacks_pods(before) {
                true => Err(Shortfall::new(format!("{} has no pod on the node", before.workload))),
                false => Ok(None),
            };
        };
        // A new revision is somebody's deployment, and is judged with those on other nodes.
        if pod.group.revision != before.revision && !has_failed {
            return Ok(None);
        }
        let kind = if pod.group.role == Role::Mirror { "static" } else { "DaemonSet" };
        let message = |complaint| format!("{kind} pod {} {complaint}", pod.path());
        match pod_health::trouble(self.pass, self.member, pod) {
            Some(trouble) if pod.health == PodHealth::Ready => {
                Err(Shortfall { message: message(trouble.complaint()), since: Some(trouble.since), grace })
            }
            Some(trouble) => Err(Shortfall { message: message("is not Ready"), since: Some(trouble.since), grace }),
            // After a quick reboot, a pod's status is still that from before.
            None if self.has_rebooted() && pod.containers == before.containers => {
                Err(Shortfall::new(message("is not Ready")))
            }
            None => Ok(Some(pod)),
        }
    }

    fn missing_resource(&self) -> Option<String> {
        let owed = &self.pass.extensions.slots.get(&self.slot.id)?.resources;
        owed.iter().find_map(|(name, before)| {
            let mut offered = self.member.node.resources.iter();
            let now = offered.find(|(own, _)| own == name).map_or(0, |(_, amount)| *amount);
            (now < *before).then(|| format!("the Node offers {now} of {name}, and offered {before} before"))
        })
    }

    fn missing_driver(&self) -> Option<String> {
        let mut owed = self.pass.extensions.slots.get(&self.slot.id)?.drivers.iter();
        let registered = self.pass.world.csi_drivers.get(self.member.name);
        let missing = owed.find(|driver| registered.is_none_or(|registered| !registered.contains(driver)))?;
        Some(format!("CSI driver {missing} is not registered"))
    }

    /// What keeps the workloads from being as ready as before, while it is worth waiting for.
    pub(super) fn awaited_workload(&mut self, returned_at: Time) -> Option<String> {
        let version = &self.admission.order.version;
        // A doubt has a deadline of its own.
        if let Some(doubt) = self.pass.doubt_on(version, self.member.name) {
            return Some(format!("waiting, as {doubt}"));
        }
        let timeout = self.member.health_timeout();
        if self.pass.ledger.halt(version).is_some() {
            return None;
        }

        let wait = self.admission.baseline.workloads.iter().find_map(|(name, before)| {
            let workload = self.pass.workloads().get(name);
            // Pods that crash are for the watch over the release to judge, and a workload that was scaled down has
            // none on the way.
            let starting = workload.starting_since.map(|since| since.min(returned_at) + timeout);
            let unschedulable = workload.has_unschedulable.then(|| returned_at + timeout);
            (workload.ready < *before && !self.pass.is_past(starting.max(unschedulable)?))
                .then(|| format!("waiting for {name} to have {before} pods Ready again"))
        })?;
        // With every slot taken, no queued node would tell of the doubt.
        Some(self.pass.doubt(version).map_or(wait.clone(), |doubt| format!("{wait}; {doubt}")))
    }
}
