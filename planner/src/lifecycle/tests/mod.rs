//! Tests of the lifecycle stage.
//!
//! `stage` tests the stage by itself. The other files test its rules through the whole planner, one topic each.

mod availability;
mod cancel_hooks;
mod health_checks;
mod hooks;
mod maintenance;
mod reboots;
mod slots;
mod stage;
