//! The health of one node, compared with what it was before the drain.

use std::collections::BTreeMap;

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
    pub(super) fn baseline(&self) -> Baseline {
        let world = self.pass.world;
        // A repair must bring back what the bad release broke.
        let owed = &self.admission.baseline.daemons;
        let mut baseline = Baseline { daemons: owed.clone(), ..Baseline::default() };
        for pod in world.pods.on(self.member.name) {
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
                    baseline.workloads.insert(template.workload.clone(), 0);
                }
                _ => {}
            }
        }
        for pod in world.pods.all().filter(|pod| pod.condition == Condition::Ready) {
            if let Some(ready) = baseline.workloads.get_mut(&pod.template.workload) {
                *ready += 1;
            }
        }
        baseline
    }

    /// Since when the Node and the DaemonSet pods of its baseline have been well, or what is not.
    pub(super) fn healthy_since(&mut self) -> Result<Time, String> {
        let mut since = self.member.node.ready_since.ok_or("the Node is not Ready")?;
        let (pods, rebooted) = (&self.pass.world.pods, self.has_rebooted());
        for before in &self.admission.baseline.daemons {
            let health = self.pass.health.get(&self.admission.order.version);
            if health.is_some_and(|health| health.broken_everywhere.contains(&before.revision)) {
                continue;
            }
            let mut own = pods.on(self.member.name).iter().filter(|pod| pod.template.workload == before.workload);
            match own.find(|pod| pod.condition != Condition::Terminating) {
                // A new revision is somebody's deployment, and is judged with those on other nodes.
                Some(pod) if pod.template.revision != before.revision => {}
                Some(pod) if health::is_up(self.pass, pod) && !(rebooted && pod.containers == before.containers) => {
                    since = since.max(pod.since);
                }
                Some(pod) => return Err(format!("DaemonSet pod {} is not Ready", pod.path())),
                // A pod that the kubelet rejects has finished, and so is not seen.
                None if pods
                    .all()
                    .any(|pod| pod.template.revision == before.revision && pod.condition == Condition::Ready) =>
                {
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

        let workloads = &self.admission.baseline.workloads;
        let mut found = BTreeMap::<&str, (u32, Option<Time>)>::new();
        for pod in self.pass.world.pods.all().filter(|pod| workloads.contains_key(&pod.template.workload)) {
            let (ready, hope) = found.entry(&pod.template.workload).or_default();
            // Pods that crash are for the watch over the release to judge, and a workload that was scaled down has
            // none on the way.
            match pod.condition {
                Condition::Ready => *ready += 1,
                Condition::New | Condition::Starting => *hope = (*hope).max(Some(pod.since.min(returned_at) + timeout)),
                Condition::Unschedulable => *hope = (*hope).max(Some(returned_at + SCHEDULER_PATIENCE.min(timeout))),
                Condition::Broken | Condition::CrashLooping | Condition::Terminating => {}
            }
        }
        let wait = found.into_iter().find_map(|(workload, (ready, hope))| {
            let before = workloads[workload];
            (ready < before && !self.pass.is_past(hope?))
                .then(|| format!("waiting for {workload} to have {before} pods Ready again"))
        })?;
        // With every slot taken, no queued node would tell of the doubt.
        Some(self.pass.doubt(version).map_or(wait.clone(), |doubt| format!("{wait}; {doubt}")))
    }
}
