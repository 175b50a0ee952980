//! Short runs of what `make chaos` does at length, and crashes at chosen moments.

use brupop_integ::stories;
use chrono::{TimeDelta, Utc};

use crate::prelude::*;

#[test]
fn crash_only_the_outcome_is_the_same_among_kills_freezes_and_restarts() -> Result<()> {
    stories::chaos(1, 4)
}

#[test]
fn contained_an_ordinary_day_does_not_halt_a_good_release() -> Result<()> {
    stories::ordinary_day(1, 10)
}

#[test]
fn a_weekly_trigger_is_seen_through_though_everything_is_killed_at_each_step() -> Result<()> {
    scenario(2).set("agent.rebootRetryInterval", "10s").run(async |s| {
        s.policy("weekly", "{paused: true}").await?;
        s.publish(NEW)?;
        s.until("both wait", |view| view.nodes.keys().all(|node| view.status(node)["due"]["version"] == NEW)).await?;
        let soon = (Utc::now() + TimeDelta::seconds(8)).format("%S %M %H * * %a *");
        s.policy("weekly", &format!("{{schedule: {{windows: [{{cron: '{soon}'}}]}}}}")).await?;
        s.says("node-1", "OutsideWindow", "until").await?;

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
