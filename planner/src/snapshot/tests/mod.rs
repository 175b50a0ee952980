//! Tests of the snapshot stage.
//!
//! `stage` tests the stage by itself. The other files test its rules through the whole planner, one topic each.

mod policies;
mod stage;
