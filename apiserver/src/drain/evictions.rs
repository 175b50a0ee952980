//! Which pods of a cordoned node to evict next: the scene goes in, and a move comes out.
//!
//! Pods that are refused are tried first and alone. Some budgets open only after other pods have left, so the others
//! follow after `blockedTimeout`, unless that has been tried against the same obstacles.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use models::{
    drain::Role,
    marks::DrainRecord,
    shadow::{Cause, Failure, Step},
    text::one_line,
    time::{Span, Time},
};

use super::{Allowance, Move, Refusal, Refuser, Scene, obstacles};

/// After a pod's grace period the kubelet needs a moment to kill it and say so.
const KILL_LAG: Span = Span::seconds(5);

/// The groups in which pods are evicted, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// Pods that an earlier drain could not evict.
    KnownObstacle,
    /// Pods that may be refused go early, so that a drain which fails has moved little.
    Guarded,
    Plain,
    /// Others may need these in order to stop.
    CriticalGuarded,
    Critical,
    /// One of these may be running this very drain.
    Operator,
}

impl Scene {
    /// Evicts only the pods that would be refused. A database's operator moves a primary once it sees that happen.
    pub(super) fn try_blockers(&self, record: DrainRecord, running: Vec<usize>, since: Time, now: Time) -> Move {
        let Some(blockers) = self.blockers(&running) else { return self.dry_run(running) };
        let blockers = Vec::from_iter(blockers.into_keys());
        if blockers.is_empty() {
            return self.mark(None, DrainRecord { unblocked: true, ..record });
        }
        let untried = self.untried(&blockers, true);
        if !untried.is_empty() {
            return Move::Evict(untried);
        }
        let deadline = since + self.leave.rules.blocked_timeout;
        let is_other = |index: &usize| !blockers.contains(index) && self.pods[*index].role != Role::Operator;
        if deadline <= now && running.iter().any(is_other) && self.may_open(&blockers) {
            return self.mark(None, DrainRecord { unblocked: true, evicting_since: Some(now), ..record });
        }
        let mut failure = self.refused_because(Cause::Blocked, &blockers);
        if self.was_in_vain(&blockers) {
            failure.message = one_line(&format!("{}; moving the other pods did not help before", failure.message));
        }
        wait_or_fail(failure, since, deadline, now)
    }

    /// Evicts one group after the other.
    pub(super) fn evict(
        &self,
        running: Vec<usize>,
        stopping: Vec<usize>,
        cordoned_at: Time,
        since: Time,
        now: Time,
    ) -> Move {
        let rules = &self.leave.rules;
        let deadline = since + rules.timeout;
        let may_pass = (cordoned_at + rules.blocked_timeout).min(since + rules.timeout.half()) <= now;
        let mut groups = BTreeMap::<Group, Vec<usize>>::new();
        for index in running {
            groups.entry(self.group(index)).or_default().push(index);
        }

        let (mut refused, mut others_are_gone) = (Vec::new(), stopping.is_empty());
        for (group, pods) in groups {
            let is_held_up = !refused.is_empty() && !(may_pass && self.may_open(&refused));
            // The operator's own pods free no budget, so they stay until the node is sure to be emptied.
            if group == Group::Operator && !refused.is_empty() {
                break;
            }
            if is_held_up || stopping.iter().any(|index| self.must_stop_before(*index, group)) {
                others_are_gone = false;
                break;
            }
            let untried = self.untried(&pods, false);
            if !untried.is_empty() {
                return Move::Evict(untried);
            }
            refused.extend(pods);
        }
        if refused.is_empty() {
            return self.wait_for_pods(stopping, deadline, now);
        }
        if deadline <= now && others_are_gone && self.may_open(&refused) {
            return Move::Remember(self.obstacles(&refused).into_iter().take(obstacles::MOST).collect());
        }
        wait_or_fail(self.refused_because(Cause::DrainTimedOut, &refused), since, deadline, now)
    }

    fn group(&self, index: usize) -> Group {
        let pod = &self.pods[index];
        let is_guarded = pod.budget.is_some() || pod.forbidden.is_some();
        match (pod.critical, is_guarded) {
            _ if pod.role == Role::Operator => Group::Operator,
            _ if self.moved_in_vain.contains(&pod.obstacle()) => Group::KnownObstacle,
            _ if pod.forbidden.is_some() => Group::Guarded,
            (false, true) => Group::Guarded,
            (false, false) => Group::Plain,
            (true, true) => Group::CriticalGuarded,
            (true, false) => Group::Critical,
        }
    }

    /// Whether a pod that is stopping must be gone before `group` is evicted.
    fn must_stop_before(&self, index: usize, group: Group) -> bool {
        match group {
            Group::Operator => self.pods[index].role != Role::Operator,
            Group::CriticalGuarded | Group::Critical => !self.pods[index].critical,
            Group::KnownObstacle | Group::Guarded | Group::Plain => false,
        }
    }

    /// Whether moving the other pods might let these refused ones go.
    fn may_open(&self, refused: &[usize]) -> bool {
        !self.was_in_vain(refused) && refused.iter().all(|index| self.pods[*index].forbidden.is_none())
    }

    /// Whether an earlier drain moved the other pods, and met obstacles that are all still there.
    fn was_in_vain(&self, refused: &[usize]) -> bool {
        !self.moved_in_vain.is_empty() && self.moved_in_vain.is_subset(&self.obstacles(refused))
    }

    fn obstacles(&self, refused: &[usize]) -> BTreeSet<String> {
        refused.iter().map(|index| self.pods[*index].obstacle()).collect()
    }

    /// Those of `pods` to try now: no more under each budget than it allows. With `probe`, a spent budget gets one try.
    fn untried(&self, pods: &[usize], probe: bool) -> Vec<usize> {
        let mut tries = HashMap::<_, usize>::new();
        for pod in self.tried.iter().map(|index| &self.pods[*index]).filter(|pod| pod.allowance.is_some()) {
            *tries.entry(&pod.budget).or_default() += 1;
        }
        let mut untried = Vec::new();
        for &index in pods {
            let pod = &self.pods[index];
            if pod.forbidden.is_some() || self.tried.contains(&index) {
                continue;
            }
            if let Some(allowance) = pod.allowance {
                let most = match allowance {
                    Allowance::Now(allowed) => allowed.max(probe.into()),
                    Allowance::Never => 1,
                };
                let tries = tries.entry(&pod.budget).or_default();
                if *tries >= most {
                    continue;
                }
                *tries += 1;
            }
            untried.push(index);
        }
        untried
    }

    /// The failure for pods that cannot be evicted now. One that was not tried is waiting for its budget.
    fn refused_because(&self, cause: Cause, pods: &[usize]) -> Failure {
        let refusal =
            |index: &usize| Some((*index, self.forbidden(*index).or_else(|| self.refused.get(index).cloned())?));
        let spent = || (pods[0], Refusal { by: Refuser::Budget, message: String::new() });
        let (index, refusal) = pods.iter().find_map(refusal).unwrap_or_else(spent);
        self.failure(cause, index, &refusal)
    }

    fn wait_for_pods(&self, stopping: Vec<usize>, deadline: Time, now: Time) -> Move {
        // A pod whose namespace is being deleted has not begun a grace period, so it gets none past the deadline.
        let is_evicted = |index: &usize| !self.refused.contains_key(index);
        let due = |index: &usize| match self.pods[*index].stops_by {
            Some(stops_by) if is_evicted(index) => deadline.max(stops_by + KILL_LAG),
            _ => deadline,
        };
        let Some(first_due) = stopping.iter().copied().min_by_key(due) else { return Move::Evict(Vec::new()) };
        let (pod, until) = (self.pods[first_due].path(), due(&first_due));
        if now < until {
            let detail = format!("waiting for pod {pod} to stop");
            return Move::Wait { step: Step::Draining, detail, until, awaited: stopping };
        }
        let state = if is_evicted(&first_due) { "was evicted" } else { "is in a namespace that is being deleted" };
        Move::Fail(Failure::new(Cause::DrainTimedOut, format!("pod {pod} {state}, but has not stopped")))
    }
}

fn wait_or_fail(failure: Failure, since: Time, deadline: Time, now: Time) -> Move {
    if deadline <= now {
        return Move::Fail(failure);
    }
    // A budget often recovers within a second, and otherwise not for a long time.
    let pause = Span::between(since, now).half().half().clamp(Span::millis(200), Span::seconds(5));
    Move::Wait { step: Step::Blocked, detail: failure.message, until: deadline.min(now + pause), awaited: Vec::new() }
}
