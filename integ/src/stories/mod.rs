//! Rollouts under random disturbances. A seed and a number of nodes go in, and an error comes out if a promise is
//! broken. The seed decides what happens and in what order; the timing depends on the computer.

mod chaos;
mod ordinary_day;
mod progress;

pub use self::{chaos::chaos, ordinary_day::ordinary_day};
