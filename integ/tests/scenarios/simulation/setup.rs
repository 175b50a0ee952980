//! The parameters of one run of the simulation, and its result.

use fastrand::Rng;

/// What makes one run differ from another, apart from the order of events.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The policy's `maxUnavailable`.
    pub limit: usize,
    /// Whether the policy wants a version that the hosts would not choose, so that the agents must pin it.
    pub pinned: bool,
    /// Whether the release is bad: a host that boots it falls back to the old version.
    pub falls_back: bool,
    pub sabotage: Option<Unconditional>,
}

/// A conditional write to make unconditional, which shows that the simulation can find a broken promise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unconditional {
    Admission,
    Commit,
    Cordon,
}

/// The result of a run, or of one of its steps. The error says which promise was broken.
pub type RunResult = Result<(), String>;

impl Setup {
    pub fn random(rng: &mut Rng, sabotage: Option<Unconditional>) -> Self {
        let limit = [1, 1, 2][rng.usize(..3)];
        let pinned = rng.bool();
        let falls_back = rng.u8(..6) == 0;
        Self { limit, pinned, falls_back, sabotage }
    }
}
