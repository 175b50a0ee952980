//! Tests of the Bottlerocket driver's pure half, with no agent around it: goals and hosts go in, and commands come out.

use models::{
    protocol::{HostSettings, SavedSettings},
    shadow::{Cause, Failure, Order},
    time::{Span, Time},
};

use super::{
    Bottlerocket, Command, CommandResult,
    fixtures::{host_after, idle_host, order},
};
use crate::{
    driver::{Context, Driver, Goal, HostError, Next},
    host::{Host, UpdateCommand},
};

const NOW: Time = Time::UNIX_EPOCH;

fn context(order: &Order, committed: bool) -> Context<'_> {
    Context { order: Some(order), step: None, committed, host_was_failing: false, check_interval: Span::minutes(2) }
}

/// Asserts that the driver runs `command` next for `goal`, and has the host accept it.
#[track_caller]
fn assert_runs(driver: &mut Bottlerocket, goal: Goal<'_>, host: &Host, command: UpdateCommand) {
    assert_eq!(driver.next(goal, host, NOW), Next::Execute(Command::Run(command)));
    driver.learn(CommandResult::Started(command, Ok(())), NOW);
}

fn staged_host() -> Host {
    host_after("prepare", 2, "Staged", "Starting update to 1.21.0\n")
}

/// A driver that has checked for the update and downloaded it, and has last seen [`staged_host`].
fn prepared_driver(order: &Order) -> Bottlerocket {
    let mut driver = Bottlerocket::default();
    driver.reset_attempt(NOW);
    assert_runs(&mut driver, Goal::Prepared(order), &idle_host(), UpdateCommand::Refresh);

    let offered = host_after("refresh", 1, "Available", "");
    driver.see_host(&offered, context(order, false), NOW);
    assert_runs(&mut driver, Goal::Prepared(order), &offered, UpdateCommand::Prepare);

    driver.see_host(&staged_host(), context(order, false), NOW);
    driver
}

#[test]
fn a_host_is_prepared_by_a_check_and_a_download() {
    let order = order();
    let mut driver = prepared_driver(&order);
    assert_eq!(driver.next(Goal::Prepared(&order), &staged_host(), NOW), Next::Done);
    assert_eq!(driver.report().downloaded, Some(order.version));
}

#[test]
fn an_image_that_somebody_else_has_activated_and_deactivated_unseen_is_downloaded_again() {
    let order = order();
    let mut driver = prepared_driver(&order);
    let deactivated = host_after("deactivate", 5, "Staged", "");
    driver.see_host(&deactivated, context(&order, false), NOW);
    assert_eq!(driver.report().downloaded, None);
    assert_runs(&mut driver, Goal::Prepared(&order), &deactivated, UpdateCommand::Prepare);
}

#[test]
fn a_pin_saves_the_owners_settings_before_it_changes_them() {
    let order = Order { pin: true, ..order() };
    let host = idle_host();
    let pinned = HostSettings { version_lock: "v1.21.0".into(), ignore_waves: false };
    let saved = SavedSettings { theirs: host.settings.clone(), ours: pinned.clone(), at: NOW };
    let mut driver = Bottlerocket::default();
    driver.reset_attempt(NOW);

    let save = Command::Save(saved.clone());
    assert_eq!(driver.next(Goal::Prepared(&order), &host, NOW), Next::Execute(save.clone()));
    driver.will_execute(&save);
    driver.learn(CommandResult::Saved(Some(saved)), NOW);
    assert_eq!(driver.next(Goal::Prepared(&order), &host, NOW), Next::Execute(Command::Set(pinned)));
}

#[test]
fn an_image_is_activated_after_a_check_that_still_lists_its_version() {
    let order = order();
    let mut driver = prepared_driver(&order);
    assert_runs(&mut driver, Goal::Activated(&order), &staged_host(), UpdateCommand::Refresh);

    let mut still_listed = host_after("refresh", 3, "Staged", "");
    still_listed.status.as_mut().unwrap().available_updates = vec![order.version.clone()];
    assert_eq!(driver.see_host(&still_listed, context(&order, true), NOW).failure, None);
    assert_runs(&mut driver, Goal::Activated(&order), &still_listed, UpdateCommand::Activate);

    let activated = host_after("activate", 4, "Ready", "");
    driver.see_host(&activated, context(&order, true), NOW);
    assert_eq!(driver.next(Goal::Activated(&order), &activated, NOW), Next::Done);
}

#[test]
fn a_version_that_is_recalled_during_the_drain_supersedes_the_attempt() {
    let order = order();
    let mut driver = prepared_driver(&order);
    assert_runs(&mut driver, Goal::Activated(&order), &staged_host(), UpdateCommand::Refresh);

    let unlisted = host_after("refresh", 3, "Staged", "");
    let summary = driver.see_host(&unlisted, context(&order, true), NOW);
    assert_eq!(summary.failure, Some(Failure::new(Cause::Superseded, "1.21.0 was recalled during the drain")));
}

#[test]
fn a_revert_leaves_an_image_that_somebody_else_activated() {
    let activated = host_after("activate", 1, "Ready", "");
    let mut driver = Bottlerocket::default();
    assert_eq!(driver.next(Goal::Reverted { owns_activation: false }, &activated, NOW), Next::Done);
}

#[test]
fn a_refused_deactivation_is_explained_and_tried_again_after_a_backoff() {
    let activated = host_after("activate", 1, "Ready", "");
    let goal = Goal::Reverted { owns_activation: true };
    let deactivate = Next::Execute(Command::Run(UpdateCommand::Deactivate));
    let mut driver = Bottlerocket::default();
    assert_eq!(driver.next(goal, &activated, NOW), deactivate);

    let refusal = HostError::Refused("no repository".into());
    driver.learn(CommandResult::Started(UpdateCommand::Deactivate, Err(refusal)), NOW);
    let explanation = "the image of 1.21.0 is still activated, so any reboot starts it; no repository";
    assert_eq!(driver.revert_error(&activated).as_deref(), Some(explanation));

    let retry_at = NOW + Span::millis(250);
    assert_eq!(driver.next(goal, &activated, NOW), Next::Wait(retry_at));
    assert_eq!(driver.next(goal, &activated, retry_at), deactivate);
}

#[test]
fn a_drained_node_tries_the_repository_for_a_minute() {
    for failing in [UpdateCommand::Refresh, UpdateCommand::Activate] {
        let order = order();
        let mut driver = prepared_driver(&order);
        let mut host = staged_host();
        if failing == UpdateCommand::Activate {
            assert_runs(&mut driver, Goal::Activated(&order), &host, UpdateCommand::Refresh);
            host = host_after("refresh", 3, "Staged", "");
            host.status.as_mut().unwrap().available_updates = vec![order.version.clone()];
            driver.see_host(&host, context(&order, true), NOW);
        }
        let mut now = NOW;
        let failure = loop {
            assert!(now < NOW + Span::minutes(2), "the tries never end");
            match driver.next(Goal::Activated(&order), &host, now) {
                Next::Wait(until) => now = until,
                Next::Failed(failure) => break failure,
                next => {
                    assert_eq!(next, Next::Execute(Command::Run(failing)));
                    let refusal = HostError::Refused("no repository".into());
                    driver.learn(CommandResult::Started(failing, Err(refusal)), now);
                }
            }
        };
        assert!(now >= NOW + Span::minutes(1));
        assert_eq!(failure, Failure::new(Cause::HostFailed, "no repository"));
    }
}
