//! Every decision of the controller, as one pure function: [`plan`] takes what is observed and the time, and returns
//! the writes that are due. This crate is internal; its interface may change in any release.
//!
//! A plan never relies on one of its own writes having succeeded, and every write is conditional on the version of
//! the object that it was made from. So any of them may be lost, and the caches may be stale in any mix.

mod calendar;
pub mod cluster;
mod conditions;
mod decommission;
mod extensions;
mod flight;
pub mod forecast;
mod health;
mod ledger_size;
mod member;
mod offers;
mod pass;
mod plan;
mod pod_health;
mod queue;
mod releases;
mod rest;
mod rollback;
mod slots;
mod status;
mod target;
mod trigger;
mod workloads;

#[cfg(test)]
mod tests;

pub use cluster::ClusterState;
pub use conditions::POLICY_LOST;
use models::time::Time;
pub use plan::{Plan, Write};
pub use status::without_ledger;

/// Decides what to do now.
pub fn plan(world: &ClusterState, now: Time) -> Plan {
    let members = member::all(world, now);
    let mut pass = pass::Pass::new(world, &members, now);

    trigger::begin(&mut pass);
    releases::note_offers(&mut pass);
    releases::retry(&mut pass);
    slots::blame(&mut pass);
    health::judge(&mut pass);
    health::recovery::of_vanished_nodes(&mut pass);
    releases::halt_or_lift(&mut pass);
    rollback::note(&mut pass);

    slots::advance(&mut pass);
    slots::adopt(&mut pass);
    releases::advance_rollouts(&mut pass);
    queue::admit(&mut pass);
    rest::tidy(&mut pass);
    decommission::take_stock(&mut pass);

    status::publish(&mut pass);
    trigger::end(&mut pass);
    extensions::tidy(&mut pass);
    ledger_size::fit(&mut pass);
    pass.finish()
}
