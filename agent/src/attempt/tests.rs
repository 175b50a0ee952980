//! Tests of the agent with the Bottlerocket driver, in corners that neither the scenarios nor the simulation reach.

use models::{
    shadow::{BottlerocketShadowSpec, Cause},
    time::{Span, Time},
};
use serde_json::json;

use super::{Action, Agent, Orders, Outcome, Timing};
use crate::{
    driver::{
        Driver,
        bottlerocket::{
            Bottlerocket, Command, CommandResult,
            fixtures::{busy_host, host_after, host_with_status, idle_host, order},
        },
    },
    host::{Host, UpdateCommand},
};

const TIMING: Timing = Timing { check_interval: Span::minutes(2), reboot_retry: Span::minutes(6) };
const START: Time = Time::UNIX_EPOCH;

fn new_agent() -> Agent<Bottlerocket> {
    Agent::default()
}

fn idle_orders() -> Orders {
    Orders { spec: Some(BottlerocketShadowSpec::default()), ..Orders::default() }
}

fn download_orders() -> Orders {
    let spec = BottlerocketShadowSpec { download: Some(order()), ..Default::default() };
    Orders { spec: Some(spec), ..Orders::default() }
}

fn started(command: UpdateCommand) -> Outcome<CommandResult> {
    Outcome::Executed(CommandResult::Started(command, Ok(())))
}

/// Shows the agent one host after another, a minute apart. Its reports are stored, and its commands are accepted.
fn show_hosts(agent: &mut Agent<Bottlerocket>, orders: &Orders, hosts: &[Host]) {
    let mut now = START;
    for host in hosts {
        now = now + Span::minutes(1);
        let mut action = agent.next(orders, Ok(host), TIMING, now);
        if matches!(action, Action::Report(_)) {
            agent.learn(Outcome::Reported, now);
            action = agent.next(orders, Ok(host), TIMING, now);
        }
        if let Action::Execute(Command::Run(command)) = action {
            agent.learn(started(command), now);
        }
    }
}

#[test]
fn a_prepare_that_wrote_another_version_or_nothing_is_followed_by_a_check_and_is_superseded() {
    for stderr in ["Starting update to 1.22.0\n", "No update required\n"] {
        let mut agent = new_agent();
        let mut no_longer_chosen = host_after("refresh", 3, "Staged", "");
        no_longer_chosen.status.as_mut().unwrap().chosen_update = None;
        let hosts = [
            host_with_status(json!({"update_state": "Dreaming"})),
            host_after("refresh", 1, "Available", ""),
            host_after("prepare", 2, "Staged", stderr),
            no_longer_chosen,
        ];
        show_hosts(&mut agent, &download_orders(), &hosts);

        assert_eq!(agent.report().downloaded, None);
        let progress = agent.report().progress.as_ref().unwrap();
        assert_eq!(progress.failure.as_ref().unwrap().cause, Cause::Superseded);
    }
}

#[test]
fn reports_that_never_land_slow_to_one_in_two_seconds() {
    let mut agent = new_agent();
    let orders = idle_orders();
    let host = busy_host();
    let mut reports = 0;
    let mut now = START;
    while now < START + Span::minutes(10) {
        match agent.next(&orders, Ok(&host), TIMING, now) {
            Action::Report(_) => reports += 1,
            Action::Wait(until) => now = until,
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(reports, 30 + 299);
}

#[test]
fn a_command_that_leaves_no_result_is_not_taken_for_the_one_before_it() {
    let mut agent = new_agent();
    let unchanged = host_after("refresh", 1, "Available", "");
    show_hosts(&mut agent, &Orders::default(), &[unchanged.clone(), unchanged]);
    assert_eq!(agent.report().check_error.as_deref(), Some("the host's refresh ended without a result"));
    assert_eq!(agent.report().checked_at, None);
}

#[test]
fn a_host_that_is_locked_for_two_minutes_is_asked_ever_less_often_and_then_used() {
    let mut agent = new_agent();
    let orders = download_orders();
    let mut polls = 0;
    let mut now = START;
    while now < START + Span::minutes(2) {
        match agent.next(&orders, Ok(&busy_host()), TIMING, now) {
            Action::Wait(until) => {
                now = until;
                polls += 1;
            }
            _ => agent.learn(Outcome::Reported, now),
        }
    }
    assert!(polls < 200, "{polls}");
    assert_eq!(agent.report().progress.as_ref().unwrap().failure, None);
    assert_eq!(agent.report().check_error, None);

    let action = agent.next(&orders, Ok(&idle_host()), TIMING, now);
    assert_eq!(action, Action::Execute(Command::Run(UpdateCommand::Refresh)));
}

#[test]
fn a_check_that_finds_nothing_new_is_reported_hourly() {
    let mut agent = new_agent();
    let orders = idle_orders();
    let mut reports = 0;
    let mut checks = 0;
    let mut now = START;
    while now < START + Span::minutes(24 * 60) {
        let host = host_after("refresh", checks, "Idle", "");
        match agent.next(&orders, Ok(&host), TIMING, now) {
            Action::Execute(Command::Run(command)) => {
                checks += 1;
                agent.learn(started(command), now);
            }
            Action::Report(_) => {
                reports += 1;
                agent.learn(Outcome::Reported, now);
            }
            Action::Wait(until) => now = until,
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(checks, 720);
    assert_eq!(reports, 24);
}

#[test]
fn a_report_waits_for_a_quick_check_but_not_for_a_slow_one() {
    let mut agent = new_agent();
    let orders = idle_orders();
    let host = busy_host();
    assert!(matches!(agent.next(&orders, Ok(&host), TIMING, START), Action::Report(_)));
    agent.learn(Outcome::Reported, START);

    agent.learn(started(UpdateCommand::Refresh), START);
    agent.driver_mut().report_error("a change to report".into());
    assert!(matches!(agent.next(&orders, Ok(&host), TIMING, START), Action::Wait(_)));
    assert!(matches!(agent.next(&orders, Ok(&host), TIMING, START + Span::seconds(2)), Action::Report(_)));
}
