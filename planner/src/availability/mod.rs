//! What a drain would do to the workloads. The snapshot and some nodes go in, and two kinds of answer come out: which of
//! the nodes' pods fit nowhere else, and which need a replacement before they leave.
//!
//! This is no stage. The lifecycle, the scheduler and the forecast ask it, and it decides nothing.
//!
//! | File | Answers |
//! |---|---|
//! | `departure.rs` | Which pods have to find another node? |
//! | `room.rs` | Which nodes can take a pod, and how many like it? |
//! | `shortage.rs` | Which pods are sure to find none? |
//! | `surge.rs` | Which pods are the last Ready ones of their Deployments, and may they be surged? |

mod departure;
mod room;
mod shortage;
pub(crate) mod surge;
#[cfg(test)]
mod tests;

pub(crate) use departure::Departure;
#[cfg(test)]
pub(crate) use departure::MovingPod;
pub(crate) use room::{Room, Shape};
pub(crate) use shortage::Shortage;
