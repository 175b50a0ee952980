//! Tests of the render stage.
//!
//! `stage` tests the stage by itself. The other files test its rules through the whole planner, one topic each.

mod decommission;
mod ledger_size;
mod messages;
mod stage;
mod statuses;
mod stored_formats;
mod waits;
