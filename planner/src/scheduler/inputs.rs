//! The outputs of the earlier stages, as each policy's queue reads them.

use crate::{analysis::Analysis, eligibility::FleetEligibility, lifecycle::Transitions, snapshot::Snapshot};

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub analysis: &'a Analysis<'a>,
    pub eligibility: &'a FleetEligibility<'a>,
    pub transitions: &'a Transitions<'a>,
}
