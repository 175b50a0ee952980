//! Tests of incremental planning. The tests of every stage also compare it with a full pass, in `run_until_stable`.

mod cases;
mod cost;
mod equals_full;
mod random_fleet;
mod random_policy;
