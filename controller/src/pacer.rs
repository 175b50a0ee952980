//! Decides which pass runs next, and when. Changes, deadlines and the cost of past passes go in, and a [`Pass`] comes out.
//!
//! In a large cluster something has always changed, and a fleet pass may have to visit every node. So fleet passes have a
//! budget. Between them, the nodes that hold a slot get cheaper passes of their own, at once.

use std::time::Duration;

use models::time::{Span, Time};
use planner::Impact;

/// A fleet pass is paid for by this many times its own duration, so fleet passes take a hundredth of one core.
const PAID_FOR_BY: u32 = 100;
/// Budget that is not used is saved for this long. So a small or quiet cluster never waits.
const SAVED_FOR: Span = Span::seconds(3);
/// No change waits longer than this for its fleet pass, whatever that costs.
const LONGEST_DELAY: Span = Span::seconds(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    /// A pass for all nodes.
    Fleet,
    /// A pass for the nodes that hold a slot.
    Slots,
}

#[derive(Default)]
pub(crate) struct Pacer {
    /// Whether something has changed since the last fleet pass.
    needs_fleet_pass: bool,
    needs_slots_pass: bool,
    /// Whether the next fleet pass ignores the budget.
    is_hurried: bool,
    /// When the fleet passes so far are paid for.
    paid_at: Time,
    /// The deadline of the last fleet pass, unless it has come.
    fleet_deadline: Option<Time>,
    /// The deadline of the last pass for slots, unless it has come or a fleet pass has followed.
    slots_deadline: Option<Time>,
}

impl Pacer {
    pub fn note(&mut self, impact: Impact) {
        self.needs_fleet_pass |= impact >= Impact::Routine;
        self.needs_slots_pass |= impact >= Impact::Urgent;
    }

    /// Asks for a fleet pass at once.
    pub fn hurry(&mut self) {
        self.needs_fleet_pass = true;
        self.is_hurried = true;
    }

    /// The pass that is due, if one is.
    pub fn take_due(&mut self, now: Time) -> Option<Pass> {
        let fleet_deadline = self.fleet_deadline.take_if(|deadline| *deadline <= now);
        let slots_deadline = self.slots_deadline.take_if(|deadline| *deadline <= now);
        if fleet_deadline.or(slots_deadline).is_some() {
            self.note(Impact::Urgent);
        }
        // The clock may have been set back since the last pass.
        self.paid_at = self.paid_at.min(now + LONGEST_DELAY);

        let needs_slots_pass = std::mem::take(&mut self.needs_slots_pass);
        if self.needs_fleet_pass && (self.is_hurried || self.paid_at <= now) {
            return Some(Pass::Fleet);
        }
        needs_slots_pass.then_some(Pass::Slots)
    }

    /// Notes a fleet pass that has ended at `now`. It has seen every change so far.
    pub fn record_fleet_pass(&mut self, cost: Duration, now: Time) {
        let paid_from = self.paid_at.max(now - SAVED_FOR.duration());
        let paid_at = (paid_from + cost * PAID_FOR_BY).min(now + LONGEST_DELAY);
        *self = Self { paid_at, ..Self::default() };
    }

    /// Notes when the plan of a pass changes although nothing in the cluster has.
    pub fn set_deadline(&mut self, pass: Pass, deadline: Option<Time>) {
        match pass {
            Pass::Fleet => self.fleet_deadline = deadline,
            Pass::Slots => self.slots_deadline = deadline,
        }
    }

    /// When a pass is next due, unless something changes sooner.
    pub fn next_due(&self) -> Option<Time> {
        if self.is_hurried || self.needs_slots_pass {
            return Some(Time::UNIX_EPOCH);
        }
        let fleet_pass_at = self.needs_fleet_pass.then_some(self.paid_at);
        [fleet_pass_at, self.fleet_deadline, self.slots_deadline].into_iter().flatten().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Time {
        "2027-01-01T00:00:00Z".parse::<Time>().unwrap() + Span::millis(millis)
    }

    /// A pacer whose budget is spent until 2 s.
    fn in_debt() -> Pacer {
        let mut pacer = Pacer::default();
        pacer.record_fleet_pass(Duration::from_millis(50), at(0));
        pacer
    }

    #[test]
    fn a_change_with_no_impact_needs_no_pass() {
        let mut pacer = Pacer::default();
        pacer.note(Impact::None);
        assert_eq!(pacer.next_due(), None);
        assert_eq!(pacer.take_due(at(0)), None);
    }

    #[test]
    fn cheap_passes_do_not_wait() {
        let mut pacer = Pacer::default();
        for millis in 0..50 {
            pacer.note(Impact::Routine);
            assert_eq!(pacer.take_due(at(millis)), Some(Pass::Fleet));
            pacer.record_fleet_pass(Duration::from_micros(500), at(millis));
        }
    }

    #[test]
    fn a_routine_change_waits_for_the_budget_and_is_not_forgotten() {
        let mut pacer = in_debt();
        pacer.note(Impact::Routine);
        assert_eq!(pacer.take_due(at(1)), None);
        assert_eq!(pacer.next_due(), Some(at(2000)));
        assert_eq!(pacer.take_due(at(2000)), Some(Pass::Fleet));
    }

    #[test]
    fn an_urgent_change_or_a_deadline_gets_the_slots_a_pass_at_once_and_the_fleet_one_later() {
        let mut changed = in_debt();
        changed.note(Impact::Urgent);
        let mut timed = in_debt();
        timed.set_deadline(Pass::Fleet, Some(at(1)));

        for mut pacer in [changed, timed] {
            assert!(pacer.next_due() <= Some(at(1)));
            assert_eq!(pacer.take_due(at(1)), Some(Pass::Slots));
            assert_eq!(pacer.take_due(at(2)), None);
            assert_eq!(pacer.next_due(), Some(at(2000)));
        }
    }

    #[test]
    fn a_hurried_pass_ignores_the_budget() {
        let mut pacer = in_debt();
        pacer.hurry();
        assert_eq!(pacer.take_due(at(1)), Some(Pass::Fleet));
    }

    #[test]
    fn no_change_waits_long_after_a_slow_pass_or_when_the_clock_is_set_back() {
        for pass_ended in [at(0), at(3_600_000)] {
            let mut pacer = Pacer::default();
            pacer.record_fleet_pass(Duration::from_secs(5), pass_ended);
            pacer.note(Impact::Routine);
            assert_eq!(pacer.take_due(at(0)), None);
            assert_eq!(pacer.take_due(at(3000)), Some(Pass::Fleet));
        }
    }

    #[test]
    fn endless_changes_take_a_hundredth_of_the_time() {
        let mut pacer = Pacer::default();
        let mut planning = Duration::ZERO;
        for millis in (0..600_000).step_by(10) {
            pacer.note(Impact::Routine);
            if pacer.take_due(at(millis)) == Some(Pass::Fleet) {
                planning += Duration::from_millis(10);
                pacer.record_fleet_pass(Duration::from_millis(10), at(millis));
            }
        }
        assert!((6000..=6050).contains(&planning.as_millis()), "{planning:?}");
    }
}
