//! What the hosts of each variant and architecture are offered between them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use models::{shadow::Report, version::Version};

use crate::member::Member;

/// The offers to one flavor of host.
#[derive(Default)]
pub(crate) struct Offers<'w> {
    /// Every version that any of them is offered, or has seen behind a wave.
    pub versions: BTreeSet<&'w Version>,
    /// The host that looks past the waves for the others, if a policy needs that. Looking changes a host setting,
    /// and so costs two writes; one host's answer does for all.
    pub scout: Option<&'w str>,
}

pub(crate) fn by_flavor<'w>(members: &[Member<'w>]) -> BTreeMap<&'w str, Offers<'w>> {
    let mut flavors = BTreeMap::<_, Offers>::new();
    let mut previous: Option<&Report> = None;
    for (member, report) in members.iter().filter_map(|member| Some((member, member.report()?))) {
        let offers = flavors.entry(report.flavor.as_str()).or_default();
        // Neighbours nearly always share one list.
        if previous
            .replace(report)
            .is_none_or(|p| p.flavor != report.flavor || !Arc::ptr_eq(&p.available, &report.available))
        {
            offers.versions.extend(report.available.iter());
        }
        offers.versions.extend(&report.held_by_waves);
        if member.rules().ignore_waves && member.node.ready_since.is_some() && report.check_error.is_none() {
            offers.scout.get_or_insert(member.name);
        }
    }
    flavors
}
