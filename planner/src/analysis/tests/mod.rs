//! Tests of the analysis stage.
//!
//! `stage` tests the stage by itself. The other files test its rules through the whole planner, one topic each.

mod deleted_nodes;
mod failures;
mod outages;
mod recovery;
mod stage;
