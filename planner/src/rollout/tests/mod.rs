//! Tests of the rollout stage.
//!
//! `stage` tests the stage by itself. The other files test its rules through the whole planner, one topic each.

mod canary;
mod halt;
mod promotion;
mod requested_rollback;
mod rollback;
mod stage;
