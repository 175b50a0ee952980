//! The health of one node, compared with what it was before the drain.

use models::{
    drain::Role,
    shadow::{Baseline, Daemon},
    time::{Span, Time},
};

use super::Flight;
use crate::{health, world::Condition};

/// After an uncordon the scheduler tries waiting pods again within its longest back-off, ten seconds.
const SCHEDULER_PATIENCE: Span = Span::seconds(15);

impl Flight<'_, '_> {
    pub(super) fn baseline(&mut self) -> Baseline {
        // A repair must bring back what the bad release broke.
        let owed = &self.admission.baseline.daemons;
        let mut baseline = Baseline { daemons: owed.clone(), ..Baseline::default() };
        for pod in self.member.pods {
            let template = &pod.template;
            baseline.longest_grace = baseline.longest_grace.max(template.grace);
            match template.role {
                Role::Daemon
                    if owed.iter().any(|d| d.revision == template.revision) || health::is_well(pod, self.pass.now) =>
                {
                    baseline.daemons.retain(|daemon| daemon.workload != template.workload);
                    let (workload, revision) = (template.workload.clone(), template.revision);
                    baseline.daemons.push(Daemon { workload, revision, containers: pod.containers });
                }
                Role::Replica | Role::Operator if pod.condition == Condition::Ready => {
                    baseline
                        .workloads
                        .insert(template.workload.clone(), self.pass.workloads().get(&template.workload).ready);
                }
                _ => {}
            }
        }

        baseline
    }

    /// Since when the Node and the DaemonSet pods of its baseline have been well, or what is not.
    pub(super) fn healthy_since(&mut self) -> Result<Time, String> {
        let mut since = self.member.node.ready_since.ok_or("the Node is not Ready")?;
        let rebooted = self.has_rebooted();
        for before in &self.admission.baseline.daemons {
            let health = self.pass.health.get(&self.admission.order.version);
            if health.is_some_and(|health| health.broken_everywhere.contains(&before.revision)) {
                continue;
            }
            let mut own = self.member.pods.iter().filter(|pod| pod.template.workload == before.workload);
            match own.find(|pod| pod.condition != Condition::Terminating) {
                // A new revision is somebody's deployment, and is judged with those on other nodes.
                Some(pod) if pod.template.revision != before.revision => {}
                Some(pod) if health::is_up(self.pass, pod) && !(rebooted && pod.containers == before.containers) => {
                    since = since.max(pod.since);
                }
                Some(pod) => return Err(format!("DaemonSet pod {} is not Ready", pod.path())),
                // A pod that the kubelet rejects has finished, and so is not seen.
                None if self.pass.workloads().has_ready_pod(before.revision) => {
                    return Err(format!("{} has no pod on the node", before.workload));
                }
                None => {}
            }
        }
        // Until its shadow shows the new version, the node would look as if it still needed it.
        let version = &self.admission.order.version;
        if self.member.node.version.as_ref() == Some(version) && !self.member.runs(version) {
            return Err("the agent has not reported from the new version".into());
        }
        Ok(since)
    }

    /// What keeps the workloads from being as ready as before, while it is worth waiting for.
    pub(super) fn awaited_workload(&mut self, returned_at: Time) -> Option<String> {
        let version = &self.admission.order.version;
        // A doubt has a deadline of its own.
        let doubts = self.pass.health.get(version).into_iter().flat_map(|health| &health.doubts);
        if let Some((_, doubt)) = doubts.into_iter().find(|(node, _)| node == self.member.name) {
            return Some(format!("waiting, as {doubt}"));
        }
        let timeout = self.member.rules().health_timeout;
        if self.pass.ledger.halt(version).is_some() {
            return None;
        }

        let wait = self.admission.baseline.workloads.iter().find_map(|(name, before)| {
            let workload = self.pass.workloads().get(name);
            // Pods that crash are for the watch over the release to judge, and a workload that was scaled down has
            // none on the way.
            let starting = workload.starting_since.map(|since| since.min(returned_at) + timeout);
            let homeless = workload.has_unschedulable.then(|| returned_at + SCHEDULER_PATIENCE.min(timeout));
            (workload.ready < *before && !self.pass.is_past(starting.max(homeless)?))
                .then(|| format!("waiting for {name} to have {before} pods Ready again"))
        })?;
        // With every slot taken, no queued node would tell of the doubt.
        Some(self.pass.doubt(version).map_or(wait.clone(), |doubt| format!("{wait}; {doubt}")))
    }
}
