//! The next move of a drain.

use std::collections::{BTreeMap, BTreeSet};

use models::{
    drain::{self, Role},
    marks::{DrainRecord, Mark, Marks},
    shadow::{Cause, Failure, Step},
    time::{self, Span, Time},
};

use super::{Allowance, Leave, Refusal, Refuser, Resident};

/// The scheduler may still bind a pod that it placed before it saw the cordon.
const SCHEDULER_LAG: Span = Span::millis(500);
/// A volume whose pod has only just left gets this long at most to detach before the cordon.
const STALE_VOLUME: Span = Span::seconds(150);

/// A node in the middle of its drain. What costs requests to find out is absent until a move asks for it.
#[derive(Clone, Debug)]
pub struct Scene {
    /// The terms.
    pub leave: Leave,
    /// The Node's marks.
    pub marks: Marks,
    /// When the pods were listed.
    pub listed_at: Time,
    /// The pods that must leave.
    pub pods: Vec<Resident>,
    /// The refusals of a dry run, by index into `pods`.
    pub dry_run: Option<BTreeMap<usize, Refusal>>,
    /// The pods whose real eviction has been tried since they were listed.
    pub tried: BTreeSet<usize>,
    /// The refusals of real evictions since the pods were listed.
    pub refused: BTreeMap<usize, Refusal>,
    /// The volumes that are attached although no pod on the node uses them.
    pub volumes: Option<Vec<String>>,
    /// The obstacles that stayed when an earlier drain had moved every other pod.
    pub moved_in_vain: BTreeSet<String>,
}

/// What to do next.
#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    /// Write these marks.
    Mark(Box<Marks>),
    /// Try these evictions without making them, and fill in [`Scene::dry_run`].
    DryRun(Vec<usize>),
    /// Evict these pods, all at once, and note each as stopping or refused.
    Evict(Vec<usize>),
    /// Fill in [`Scene::volumes`].
    ListVolumes,
    /// Store these as [`Scene::moved_in_vain`].
    Remember(BTreeSet<String>),
    /// Look again at that time, or once the pods that are awaited have gone.
    Wait {
        /// The step.
        step: Step,
        /// What is waited for.
        detail: String,
        /// The latest time to look again.
        until: Time,
        /// The pods whose end would change things.
        awaited: Vec<usize>,
    },
    /// The node is empty: commit to the reboot.
    Commit,
    /// Give up.
    Fail(Failure),
}

impl Scene {
    /// Decides the next move.
    pub fn next(&self, now: Time) -> Move {
        let ours = self.marks.record.drain.clone().filter(|record| record.attempt == self.leave.attempt);
        let record =
            ours.unwrap_or_else(|| DrainRecord { attempt: self.leave.attempt.clone(), ..DrainRecord::default() });
        // A pod that ignores the cordon is evicted once. Its replacement would only come back again.
        let came_back = |pod: &Resident| {
            record.cordoned_at.is_some() && pod.ignores_cordon && !record.evict_once.contains(&pod.uid)
        };
        let pods = (0..self.pods.len()).filter(|index| !came_back(&self.pods[*index]));
        let (stopping, running): (Vec<_>, Vec<_>) = pods.partition(|index| self.pods[*index].stops_by.is_some());

        match (record.cordoned_at, record.evicting_since) {
            (None, _) => self.cordon(record, running, now),
            _ if !self.marks.has(Mark::Cordon) => {
                Move::Fail(Failure::new(Cause::Interrupted, "somebody uncordoned the node during its drain"))
            }
            (Some(cordoned_at), None) => self.wait_for_jobs(record, running, cordoned_at, now),
            (_, Some(since)) if !record.unblocked => self.try_blockers(record, running, since, now),
            (Some(cordoned_at), _) if running.is_empty() && stopping.is_empty() => {
                self.finish(record, cordoned_at, now)
            }
            (Some(cordoned_at), Some(since)) => self.evict(running, stopping, cordoned_at, since, now),
        }
    }

    fn cordon(&self, mut record: DrainRecord, running: Vec<usize>, now: Time) -> Move {
        let rules = &self.leave.rules;
        if self.leave.cordon_by.is_some_and(|latest| latest < now) {
            return Move::Fail(Failure::new(
                Cause::HandedBack,
                "the drain began too long after the controller allowed it",
            ));
        }
        if let Some(until) = record.excluded_at.map(|at| at + rules.load_balancer_wait).filter(|until| now < *until) {
            let detail = format!("leaving load balancers until {}", time::show(until));
            return Move::Wait { step: Step::LeavingLoadBalancers, detail, until, awaited: Vec::new() };
        }
        if let Some(failure) = self.stuck_pod(now) {
            return Move::Fail(failure);
        }
        if let Some(next) = self.check_volumes(&record, now) {
            return next;
        }
        let Some(blockers) = self.blockers(&running) else { return self.dry_run(running) };
        // The controller sees budgets for itself. This is the first that it hears of any other obstacle.
        if let Some((index, refusal)) =
            blockers.iter().find(|(_, refusal)| refusal.by != Refuser::Budget && !self.leave.try_blockers)
        {
            return Move::Fail(self.failure(Cause::Deferred, *index, refusal));
        }
        if rules.load_balancer_wait > Span::ZERO && record.excluded_at.is_none() {
            record.excluded_at = Some(now);
            return self.mark(Some(Mark::LoadBalancerExclusion), record);
        }
        record.cordoned_at = Some(now);
        record.evict_once = self.pods.iter().filter(|pod| pod.ignores_cordon).map(|pod| pod.uid.clone()).collect();
        if rules.wait_for_jobs == Span::ZERO {
            (record.evicting_since, record.unblocked) = (Some(now), blockers.is_empty());
        }
        self.mark(Some(Mark::Cordon), record)
    }

    fn wait_for_jobs(&self, record: DrainRecord, mut running: Vec<usize>, cordoned_at: Time, now: Time) -> Move {
        running.retain(|index| self.pods[*index].role == Role::Job);
        let until = cordoned_at + self.leave.rules.wait_for_jobs;
        match running.first().filter(|_| now < until) {
            Some(first) => {
                let detail = format!("letting pod {} finish, until {}", self.pods[*first].path(), time::show(until));
                Move::Wait { step: Step::WaitingForJobs, detail, until, awaited: running }
            }
            None => self.mark(None, DrainRecord { evicting_since: Some(now), ..record }),
        }
    }

    /// The failure for a pod that should have stopped long ago. No eviction of other pods would end it.
    fn stuck_pod(&self, now: Time) -> Option<Failure> {
        // Brupop's agent cannot be handed back, and only asks again.
        self.leave.since?;
        let patience = self.leave.rules.blocked_timeout;
        let pod = self.pods.iter().find(|pod| pod.stops_by.is_some_and(|stops_by| stops_by + patience <= now))?;
        let message = format!("pod {} is stuck in Terminating; look at its finalizers and its kubelet", pod.path());
        Some(Failure::new(Cause::Blocked, message))
    }

    /// The move that waits for a volume which no pod on the node uses. No eviction would make it detach.
    fn check_volumes(&self, record: &DrainRecord, now: Time) -> Option<Move> {
        let timeout = self.leave.rules.volume_detach_timeout;
        let is_out_of_service = record.excluded_at.is_some() || self.marks.has(Mark::Cordon);
        let since = self.leave.since.filter(|_| timeout > Span::ZERO && !is_out_of_service)?;
        let Some(volumes) = &self.volumes else { return Some(Move::ListVolumes) };
        let volume = volumes.first()?;
        let deadline = since + timeout.min(STALE_VOLUME);
        if now < deadline {
            return Some(wait_for_volume(volume, deadline, now));
        }
        let advice = "delete its VolumeAttachment, or set drain.volumeDetachTimeout to 0s";
        let message = format!("volume {volume} stays attached although no pod on the node uses it; {advice}");
        Some(Move::Fail(Failure::new(Cause::Blocked, message)))
    }

    fn finish(&self, record: DrainRecord, cordoned_at: Time, now: Time) -> Move {
        if self.listed_at < cordoned_at + SCHEDULER_LAG {
            let until = (cordoned_at + SCHEDULER_LAG).min(now + SCHEDULER_LAG);
            return Move::Wait { step: Step::Draining, detail: "draining".into(), until, awaited: Vec::new() };
        }
        let timeout = self.leave.rules.volume_detach_timeout;
        let volume = match &self.volumes {
            _ if timeout == Span::ZERO => return Move::Commit,
            None => return Move::ListVolumes,
            Some(volumes) => volumes.first(),
        };
        let Some(volume) = volume else { return Move::Commit };
        match record.emptied_at.map(|emptied_at| emptied_at + timeout) {
            None => self.mark(None, DrainRecord { emptied_at: Some(now), ..record }),
            Some(deadline) if now < deadline => wait_for_volume(volume, deadline, now),
            Some(_) => Move::Fail(Failure::new(
                Cause::DrainTimedOut,
                format!("volume {volume} did not detach within {timeout}"),
            )),
        }
    }

    /// Those of `running` that cannot be evicted now, once a dry run has shown it.
    pub(super) fn blockers(&self, running: &[usize]) -> Option<BTreeMap<usize, Refusal>> {
        let dry_run = self.dry_run.as_ref()?;
        let refusal = |index: usize| dry_run.get(&self.tried_in_place_of(index, running)).cloned();
        let mut blockers = BTreeMap::new();
        for &index in running {
            if let Some(refusal) = self.forbidden(index).or_else(|| refusal(index)) {
                blockers.insert(index, refusal);
            }
        }
        Some(blockers)
    }

    pub(super) fn dry_run(&self, running: Vec<usize>) -> Move {
        let is_tried =
            |index: &usize| self.pods[*index].forbidden.is_none() && self.tried_in_place_of(*index, &running) == *index;
        Move::DryRun(running.iter().copied().filter(is_tried).collect())
    }

    /// The pod whose dry run answers for this one. A spent budget refuses all its Ready pods alike, so one is tried.
    fn tried_in_place_of(&self, index: usize, running: &[usize]) -> usize {
        let is_spent = |pod: &Resident| {
            matches!(pod.allowance, Some(Allowance::Now(0) | Allowance::Never)) && pod.forbidden.is_none()
        };
        let pod = &self.pods[index];
        if !is_spent(pod) {
            return index;
        }
        let is_alike = |other: &usize| is_spent(&self.pods[*other]) && self.pods[*other].budget == pod.budget;
        running.iter().copied().find(is_alike).unwrap_or(index)
    }

    pub(super) fn forbidden(&self, index: usize) -> Option<Refusal> {
        let why = self.pods[index].forbidden.as_ref()?;
        Some(Refusal { by: Refuser::Other, message: format!("it {why}") })
    }

    pub(super) fn failure(&self, cause: Cause, index: usize, refusal: &Refusal) -> Failure {
        let pod = &self.pods[index];
        let budget = pod.budget.clone().filter(|_| refusal.by == Refuser::Budget);
        let message = match &budget {
            Some(budget) => drain::refused_by_budget(&budget.name, &pod.path(), pod.none_is_ready),
            None => format!("pod {} cannot be evicted: {}", pod.path(), refusal.message),
        };
        Failure { budget, ..Failure::new(cause, message) }
    }

    pub(super) fn mark(&self, mark: Option<Mark>, record: DrainRecord) -> Move {
        let mut marks = self.marks.clone();
        mark.into_iter().for_each(|mark| marks.add(mark));
        (marks.record.drain, marks.record.returned_at) = (Some(record), None);
        Move::Mark(marks.into())
    }
}

fn wait_for_volume(volume: &str, deadline: Time, now: Time) -> Move {
    let detail = format!("waiting for volume {volume} to detach");
    Move::Wait {
        step: Step::DetachingVolumes,
        detail,
        until: deadline.min(now + Span::seconds(2)),
        awaited: Vec::new(),
    }
}
