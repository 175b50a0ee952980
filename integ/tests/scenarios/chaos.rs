//! Short runs of what `make chaos` does at length, and crashes at chosen moments.

use brupop_integ::stories;
use chrono::{DateTime, TimeDelta, Utc};

use crate::prelude::*;

#[test]
fn crash_only_the_outcome_is_the_same_among_kills_freezes_and_restarts() -> Result<()> {
    stories::chaos(1, 4)
}

#[test]
fn contained_an_ordinary_day_does_not_halt_a_good_release() -> Result<()> {
    stories::ordinary_day(1, 10)
}

fn weekly(firing: DateTime<Utc>) -> String {
    format!("{{schedule: {{windows: [{{cron: '{}'}}]}}}}", firing.format("%S %M %H * * %a *"))
}

fn is_eligible(view: &View, node: &str) -> bool {
    let mut conditions = view.status(node)["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Eligible" && condition["status"] == "True")
}

/// Moves the trigger of the policy `weekly`, and returns whether the controller knew of it before it fired.
async fn move_trigger(s: &Sandbox, firing: DateTime<Utc>) -> Result<bool> {
    let schedule = |view: &View| view.ledger()["schedules"]["weekly"].clone();
    let before = schedule(&s.view());
    s.policy("weekly", &weekly(firing)).await?;
    s.until("the ledger has the schedule", |view| schedule(view) != before).await?;
    let noted = schedule(&s.view());
    let since: DateTime<Utc> = noted["since"].as_str().context("the schedule has no time")?.parse()?;
    Ok(since < firing)
}

#[test]
fn a_weekly_trigger_is_seen_through_though_everything_is_killed_at_each_step() -> Result<()> {
    scenario(2).set("agent.rebootRetryInterval", "10s").run(async |s| {
        move_trigger(s, Utc::now() + TimeDelta::days(3)).await?;
        s.publish(NEW)?;
        s.says("node-1", "OutsideWindow", "until").await?;
        // Both nodes are eligible before any firing is chosen, so a firing counts for both or for neither.
        s.until("both are eligible", |view| view.nodes.keys().all(|node| is_eligible(view, node))).await?;
        s.until("the policy has counted them", |view| view.policy("weekly")["upToDate"] != 2).await?;
        s.ahead_of_time(async |firing| move_trigger(s, firing).await).await?;

        let states = |view: &View| {
            Vec::from_iter(
                view.shadows.values().map(|shadow| (shadow["spec"]["state"].clone(), shadow["status"]["step"].clone())),
            )
        };
        while s.view().policy("weekly")["upToDate"] != 2 {
            let before = states(&s.view());
            s.until("the next step", |view| states(view) != before || view.policy("weekly")["upToDate"] == 2).await?;
            ["agent", "controller"]
                .iter()
                .flat_map(|component| s.processes(component))
                .for_each(|process| process.kill());
        }
        s.all_run(NEW).await
    })
}
