//! The next move of a drain.

use std::collections::BTreeMap;

use models::{
    drain::Role,
    marks::{DrainRecord, Mark, Marks},
    shadow::{BudgetRef, Cause, Failure, Step},
    time::{self, Span, Time},
};

use super::Leave;

/// The scheduler may still bind a pod that it placed before it saw the cordon.
const SCHEDULER_LAG: Span = Span::millis(500);
/// After a pod's grace period the kubelet needs a moment to kill it and say so.
const KILL_LAG: Span = Span::seconds(5);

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
    /// The refusals of real evictions since the pods were listed.
    pub refused: BTreeMap<usize, Refusal>,
    /// The volumes that have yet to detach.
    pub volumes: Option<Vec<String>>,
}

/// A pod that must leave.
#[derive(Clone, Debug)]
pub struct Resident {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// What it is.
    pub role: Role,
    /// Whether others may need it in order to stop.
    pub critical: bool,
    /// Whether its replacement may come straight back.
    pub ignores_cordon: bool,
    /// The budget that covers it.
    pub budget: Option<BudgetRef>,
    /// Why the policy forbids evicting it.
    pub forbidden: Option<&'static str>,
    /// If it is stopping: the end of its grace period.
    pub stops_by: Option<Time>,
}

/// Why an eviction was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Whether its budget is spent. That passes by itself, unlike most other causes.
    pub by_budget: bool,
    /// The API server's words.
    pub message: String,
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
            (_, Some(since)) => self.evict(running, stopping, since, now),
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
        let Some(blockers) = self.blockers(&running) else { return self.dry_run(running) };
        // The controller sees budgets for itself. This is the first that it hears of any other obstacle.
        if let Some((index, refusal)) =
            blockers.iter().find(|(_, refusal)| !refusal.by_budget && !self.leave.try_blockers)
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
                let detail = format!("letting pod {} finish, until {}", self.path(*first), time::show(until));
                Move::Wait { step: Step::WaitingForJobs, detail, until, awaited: running }
            }
            None => self.mark(None, DrainRecord { evicting_since: Some(now), ..record }),
        }
    }

    /// Evicts only the pods that would be refused. A database's operator moves a primary once it sees that happen.
    fn try_blockers(&self, record: DrainRecord, running: Vec<usize>, since: Time, now: Time) -> Move {
        let Some(blockers) = self.blockers(&running) else { return self.dry_run(running) };
        let blockers: Vec<_> = blockers.into_keys().collect();
        let deadline = since + self.leave.rules.blocked_timeout;
        self.push(&blockers, Cause::Blocked, since, deadline, now)
            .unwrap_or_else(|| self.mark(None, DrainRecord { unblocked: true, ..record }))
    }

    fn evict(&self, running: Vec<usize>, stopping: Vec<usize>, since: Time, now: Time) -> Move {
        // Those that may be refused go first, so that a drain which fails has moved little. Critical ones go once
        // all others are gone.
        let rank = |index: &usize| {
            let pod = &self.pods[*index];
            (pod.critical, pod.budget.is_none() && pod.forbidden.is_none())
        };
        let others_gone = stopping.iter().all(|index| self.pods[*index].critical);
        let first = running.iter().map(rank).min().filter(|(critical, _)| !critical || others_gone);
        let wave: Vec<_> = running.into_iter().filter(|index| Some(rank(index)) == first).collect();
        let deadline = since + self.leave.rules.timeout;
        if let Some(next) = self.push(&wave, Cause::DrainTimedOut, since, deadline, now) {
            return next;
        }

        let due =
            |index: &usize| self.pods[*index].stops_by.map_or(deadline, |stops_by| deadline.max(stops_by + KILL_LAG));
        let Some(first_due) = stopping.iter().copied().min_by_key(due) else { return Move::Evict(wave) };
        let (pod, until) = (self.path(first_due), due(&first_due));
        match now < until {
            true => Move::Wait {
                step: Step::Draining,
                detail: format!("waiting for pod {pod} to stop"),
                until,
                awaited: stopping,
            },
            false => {
                Move::Fail(Failure::new(Cause::DrainTimedOut, format!("pod {pod} was evicted, but has not stopped")))
            }
        }
    }

    /// The move that gets `wave` out, if it has anybody in it.
    fn push(&self, wave: &[usize], cause: Cause, since: Time, deadline: Time, now: Time) -> Option<Move> {
        let refusal = |index: &usize| self.forbidden(*index).or_else(|| self.refused.get(index).cloned());
        let untried: Vec<_> = wave.iter().copied().filter(|index| refusal(index).is_none()).collect();
        if !untried.is_empty() {
            return Some(Move::Evict(untried));
        }
        let failure = wave.first().and_then(|index| Some(self.failure(cause, *index, &refusal(index)?)))?;
        // A budget often recovers within a second, and otherwise not for a long time.
        let pause = Span::between(since, now).half().half().clamp(Span::millis(200), Span::seconds(5));
        Some(match now < deadline {
            true => Move::Wait {
                step: Step::Blocked,
                detail: failure.message,
                until: deadline.min(now + pause),
                awaited: Vec::new(),
            },
            false => Move::Fail(failure),
        })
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
            Some(deadline) if now < deadline => {
                let (detail, until) =
                    (format!("waiting for volume {volume} to detach"), deadline.min(now + Span::seconds(2)));
                Move::Wait { step: Step::DetachingVolumes, detail, until, awaited: Vec::new() }
            }
            Some(_) => Move::Fail(Failure::new(
                Cause::DrainTimedOut,
                format!("volume {volume} did not detach within {timeout}"),
            )),
        }
    }

    /// Those of `running` that cannot be evicted now, once a dry run has shown it.
    fn blockers(&self, running: &[usize]) -> Option<BTreeMap<usize, Refusal>> {
        let dry_run = self.dry_run.as_ref()?;
        Some(
            running
                .iter()
                .filter_map(|index| Some((*index, self.forbidden(*index).or_else(|| dry_run.get(index).cloned())?)))
                .collect(),
        )
    }

    fn dry_run(&self, mut running: Vec<usize>) -> Move {
        running.retain(|index| self.pods[*index].forbidden.is_none());
        Move::DryRun(running)
    }

    fn forbidden(&self, index: usize) -> Option<Refusal> {
        self.pods[index].forbidden.map(|why| Refusal { by_budget: false, message: format!("it {why}") })
    }

    fn failure(&self, cause: Cause, index: usize, refusal: &Refusal) -> Failure {
        let (pod, budget) = (self.path(index), self.pods[index].budget.clone().filter(|_| refusal.by_budget));
        let message = match &budget {
            Some(budget) => format!("budget {} allows no eviction of pod {pod}", budget.name),
            None => format!("pod {pod} cannot be evicted: {}", refusal.message),
        };
        Failure { budget, ..Failure::new(cause, message) }
    }

    fn mark(&self, mark: Option<Mark>, record: DrainRecord) -> Move {
        let mut marks = self.marks.clone();
        mark.into_iter().for_each(|mark| marks.add(mark));
        (marks.record.drain, marks.record.returned_at) = (Some(record), None);
        Move::Mark(marks.into())
    }

    fn path(&self, index: usize) -> String {
        format!("{}/{}", self.pods[index].namespace, self.pods[index].name)
    }
}
