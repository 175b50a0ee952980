//! Tests of the eligibility stage.
//!
//! `stage` tests the stage by itself. The other files test its rules through the whole planner, one topic each.

mod blockers;
mod linux;
mod lost_policies;
mod operations;
mod promotion;
mod stage;
mod triggers;
mod versions;
mod windows;
