//! Runs the agent with the Linux driver against one host and its shadow.

use models::{
    linux::{LinuxReport, RebootNeed},
    protocol::DrainProgress,
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, Commit, Step},
    time::{Span, Time},
};
use serde_json::json;

use super::{Command, CommandResult, Linux, LinuxHost};
use crate::attempt::{Action, Agent, Orders, Outcome, Timing};

const TIMING: Timing = Timing { check_interval: Span::minutes(2), reboot_retry: Span::minutes(6) };
const ATTEMPT: &str = "reboot-abcdefgh-1";

struct Node {
    agent: Agent<Linux>,
    orders: Orders,
    host: LinuxHost,
    check: Result<Option<Vec<String>>, String>,
    stored: Option<LinuxReport>,
    status: Option<BottlerocketShadowStatus>,
    now: Time,
}

impl Node {
    /// A host that is due a reboot for `libc6`, and has reported that.
    fn due() -> Self {
        let mut node = Self {
            agent: Agent::default(),
            orders: Orders { spec: Some(BottlerocketShadowSpec::default()), boot_id: "1".into(), ..Orders::default() },
            host: LinuxHost { boot_id: "1".into(), kernel: "6.1".into(), installed: "a".into(), obstacle: Ok(None) },
            check: Ok(Some(vec!["libc6".into()])),
            stored: None,
            status: None,
            now: Time::UNIX_EPOCH,
        };
        node.run();
        node
    }

    /// Carries out checks and reports, and returns the first action of another kind.
    fn run(&mut self) -> Action<Command> {
        loop {
            let outcome = match self.agent.next(&self.orders, Ok(&self.host), TIMING, self.now) {
                Action::Execute(Command::Check) => Outcome::Executed(CommandResult::Checked(self.check.clone())),
                Action::Execute(Command::Store(report)) => {
                    self.stored = Some((*report).clone());
                    Outcome::Executed(CommandResult::Stored(report))
                }
                Action::Report(status) => {
                    self.status = Some(*status);
                    Outcome::Reported
                }
                other => return other,
            };
            self.agent.learn(outcome, self.now);
        }
    }

    fn wait(&mut self, minutes: u64) -> Action<Command> {
        self.now = self.now + Span::minutes(minutes);
        self.run()
    }

    fn restart_agent(&mut self) -> Action<Command> {
        self.agent = Agent::resume(self.status.as_ref(), self.now);
        self.agent.driver_mut().see_stored(self.stored.clone());
        self.run()
    }

    fn boot(&mut self) {
        self.host.boot_id += "1";
        self.host.kernel = "6.2".into();
        self.orders.boot_id = self.host.boot_id.clone();
        self.restart_agent();
    }

    fn admit(&mut self) {
        let order = json!({"attempt": ATTEMPT, "version": "0.0.0", "since": self.now});
        let admission = json!({"id": ATTEMPT, "order": order, "drain": models::drain::DrainRules::default()});
        self.orders.operation.spec =
            serde_json::from_value(json!({"state": "RebootedIntoUpdate", "admission": admission})).unwrap();
    }

    fn commit(&mut self) {
        let commit = Commit { attempt: ATTEMPT.into(), boot_id: "1".into(), at: self.now };
        self.orders.operation.commit = Some(commit.clone());
        self.agent.learn(Outcome::Drain(DrainProgress::Committed(commit)), self.now);
    }

    fn need(&self) -> RebootNeed<'_> {
        self.stored.as_ref().unwrap().need()
    }

    fn step(&self) -> Step {
        self.status.as_ref().unwrap().progress(ATTEMPT).unwrap().step
    }

    /// Runs with and then without an obstacle. Returns the action of the second run, and asserts that the first only waits.
    #[track_caller]
    fn run_after_obstacle(&mut self) -> Action<Command> {
        for obstacle in [Ok(Some("dpkg holds its lock".into())), Err("cannot reach logind".into())] {
            self.host.obstacle = obstacle;
            assert_eq!(self.run(), Action::Wait(self.now + Span::seconds(5)));
        }
        self.host.obstacle = Ok(None);
        self.run()
    }
}

#[test]
fn a_host_that_is_due_again_with_the_same_packages_is_still_due_until_they_change() {
    let mut node = Node::due();
    assert!(matches!(node.need(), RebootNeed::Due(_)));
    node.restart_agent();
    assert!(matches!(node.need(), RebootNeed::Due(_)));

    for _ in 0..2 {
        node.boot();
        node.wait(600);
        assert!(matches!(node.need(), RebootNeed::StillDue(_)));
    }
    node.host.installed = "b".into();
    node.run();
    assert!(matches!(node.need(), RebootNeed::Due(_)));
}

#[test]
fn a_sentinel_that_comes_back_within_an_hour_is_still_due_and_a_later_one_is_new() {
    for (minutes, is_new) in [(58, false), (60, true)] {
        let mut node = Node::due();
        node.check = Ok(None);
        node.boot();
        node.wait(minutes);
        assert_eq!(node.need(), RebootNeed::NotDue);
        node.check = Ok(Some(Vec::new()));
        node.wait(2);
        assert_eq!(matches!(node.need(), RebootNeed::Due(_)), is_new);
    }
}

#[test]
fn the_report_remembers_the_kernel_and_the_packages_even_if_the_last_check_failed() {
    let mut node = Node::due();
    node.check = Err("killed".into());
    node.wait(2);
    assert_eq!(node.need(), RebootNeed::CheckFailed("killed"));
    node.boot();
    let report = node.stored.unwrap();
    assert_eq!(json!(report.previous_boot), json!({"kernel": "6.1", "packages": ["libc6"]}));
    assert_eq!((report.kernel.as_str(), report.rebooted_for.as_deref()), ("6.2", Some("a")));
}

#[test]
fn the_host_is_looked_at_before_the_drain_the_commit_and_the_reboot() {
    let mut node = Node::due();
    node.admit();
    assert_eq!(node.run_after_obstacle(), Action::Empty(ATTEMPT.into()));
    node.agent.learn(Outcome::Emptied, node.now);
    // Pods may have come during the wait, so the node is emptied again.
    assert_eq!(node.run_after_obstacle(), Action::Empty(ATTEMPT.into()));
    node.agent.learn(Outcome::Emptied, node.now);
    assert_eq!(node.run(), Action::Drain(ATTEMPT.into()));
    node.commit();
    assert_eq!(node.run_after_obstacle(), Action::Reboot);
}

#[test]
fn packages_that_change_during_the_drain_are_reported_before_the_reboot() {
    let mut node = Node::due();
    node.admit();
    node.run();
    node.commit();
    node.host.installed = "b".into();
    assert_eq!(node.run(), Action::Reboot);
    node.boot();
    assert!(matches!(node.need(), RebootNeed::StillDue(_)));
}

#[test]
fn a_sentinel_that_goes_during_the_drain_is_reported() {
    let mut node = Node::due();
    node.admit();
    node.run();
    node.check = Ok(None);
    node.wait(2);
    assert_eq!(node.need(), RebootNeed::NotDue);
}

#[test]
fn an_obstacle_that_lasts_fails_the_attempt_with_no_reboot() {
    let mut node = Node::due();
    node.admit();
    node.run();
    node.commit();
    node.host.obstacle = Ok(Some("dpkg holds its lock".into()));
    node.run();
    assert!(matches!(node.wait(5), Action::Wait(_)));
    assert_eq!(node.step(), Step::Undone);
    let failure = node.status.unwrap().progress(ATTEMPT).unwrap().failure.clone().unwrap();
    assert_eq!(failure.message, "the reboot has waited 5m, and dpkg holds its lock");
}

#[test]
fn an_agent_that_restarts_with_no_reboot_waits_for_a_new_boot_id() {
    let mut node = Node::due();
    node.admit();
    node.run();
    node.commit();
    assert_eq!(node.run(), Action::Reboot);
    assert!(matches!(node.restart_agent(), Action::Wait(_)));
    assert_eq!(node.step(), Step::Rebooting);
    node.boot();
    assert_eq!(node.step(), Step::Rebooted);
}
