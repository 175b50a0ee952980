//! Short runs of the seeded stories that `make chaos` runs at length, and crashes at each step of an update.

use brupop_integ::stories;
use chrono::{DateTime, TimeDelta, Utc};

use crate::prelude::*;

#[test]
fn crash_only_the_outcome_is_the_same_among_kills_freezes_and_restarts() -> Result<()> {
    let seed = 1;
    let nodes = 4;
    stories::chaos(seed, nodes)
}

#[test]
fn contained_an_ordinary_day_does_not_halt_a_good_release() -> Result<()> {
    let seed = 1;
    let nodes = 10;
    stories::ordinary_day(seed, nodes)
}

/// A policy spec with a trigger that fires at `firing`, and at the same time each week.
fn weekly_trigger(firing: DateTime<Utc>) -> String {
    let cron = firing.format("%S %M %H * * %a *");
    format!("{{schedule: {{windows: [{{cron: '{cron}'}}]}}}}")
}

fn is_eligible(view: &View, node: &str) -> bool {
    let conditions = items(&view.status(node)["conditions"]);
    conditions.iter().any(|condition| condition["type"] == "Eligible" && condition["status"] == "True")
}

/// Moves the trigger of the policy `weekly`, and returns whether the controller knew of it before it fired.
async fn move_trigger(s: &Sandbox, firing: DateTime<Utc>) -> Result<bool> {
    let schedule = |view: &View| view.ledger()["schedules"]["weekly"].clone();
    let before = schedule(&s.view());
    s.apply_policy("weekly", &weekly_trigger(firing)).await?;
    s.until("the ledger has the schedule", |view| schedule(view) != before).await?;
    let recorded = schedule(&s.view());
    let since: DateTime<Utc> = recorded["since"].as_str().context("the schedule has no time")?.parse()?;
    Ok(since < firing)
}

/// How far a node's update has come.
#[derive(PartialEq)]
struct Progress {
    ordered_state: Value,
    step: Value,
}

fn progress_of_all_nodes(view: &View) -> Vec<Progress> {
    let progress = |shadow: &Value| Progress {
        ordered_state: shadow["spec"]["state"].clone(),
        step: shadow["status"]["step"].clone(),
    };
    view.shadows.values().map(progress).collect()
}

fn both_are_up_to_date(view: &View) -> bool {
    view.policy_status("weekly")["upToDate"] == 2
}

#[test]
fn a_weekly_trigger_is_seen_through_though_everything_is_killed_at_each_step() -> Result<()> {
    scenario(2).set("agent.rebootRetryInterval", "10s").run(async |s| {
        move_trigger(s, Utc::now() + TimeDelta::days(3)).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "OutsideWindow", "next window").await?;
        // Both nodes are eligible before any firing is chosen, so a firing counts for both or for neither.
        s.until("both are eligible", |view| view.nodes.keys().all(|node| is_eligible(view, node))).await?;
        s.until("the policy has counted them", |view| !both_are_up_to_date(view)).await?;
        s.ahead_of_time(async |firing| move_trigger(s, firing).await).await?;

        while !both_are_up_to_date(&s.view()) {
            let before = progress_of_all_nodes(&s.view());
            s.until("the next step", |view| progress_of_all_nodes(view) != before || both_are_up_to_date(view)).await?;
            for component in ["agent", "controller"] {
                for process in s.processes(component) {
                    process.kill();
                }
            }
        }
        s.wait_for_all_on(NEW).await
    })
}
