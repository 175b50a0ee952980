//! Tests of the scheduler stage.
//!
//! `stage` tests the stage by itself. The other files test its rules through the whole planner, one topic each.

mod capacity;
mod growth;
mod limits;
mod pdbs;
mod stage;
mod waiting_nodes;
