//! Tests of the drain's decision, in the order of its steps. Each builds a state, and checks the action that comes out.
//!
//! Unless a test changes them, the rules are the defaults: `timeout` is 900 seconds, and `blockedTimeout` and
//! `volumeDetachTimeout` are 120 seconds each.

mod blocked_pods;
mod commit;
mod cordon;
mod evictions;
mod fixtures;
