//! The versions that are on offer. The agents' reports go in, and the versions for each flavor of host come out.
//!
//! A flavor is a Bottlerocket variant and an architecture. Hosts of one flavor are offered the same releases, in waves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use models::{shadow::Report, version::Version};

use super::NodeView;

pub(crate) struct Offers<'a> {
    by_flavor: BTreeMap<&'a str, Flavor<'a>>,
}

#[derive(Default)]
struct Flavor<'a> {
    /// Every version that some host of the flavor is offered, or has seen behind a wave.
    versions: BTreeSet<&'a Version>,
    /// The one node that looks past the waves, if a policy has `ignoreWaves`. Looking changes a host setting, which costs
    /// two writes, and one host's answer serves them all.
    looks_past_waves: Option<&'a str>,
}

impl<'a> Offers<'a> {
    pub(super) fn of(nodes: &[NodeView<'a>]) -> Self {
        let mut by_flavor = BTreeMap::<_, Flavor>::new();
        let mut previous: Option<&Report> = None;
        for node in nodes {
            let Some(report) = node.report().filter(|_| !node.object.is_linux) else { continue };
            let flavor = by_flavor.entry(report.flavor.as_str()).or_default();
            // Consecutive nodes nearly always share one list of versions, which then need not be added again.
            let is_same_list = previous.is_some_and(|previous| {
                previous.flavor == report.flavor && Arc::ptr_eq(&previous.available, &report.available)
            });
            if !is_same_list {
                flavor.versions.extend(report.available.iter());
            }
            flavor.versions.extend(&report.held_by_waves);
            previous = Some(report);

            let can_look = node.rules().ignore_waves && node.object.is_ready() && report.check_error.is_none();
            if can_look && flavor.looks_past_waves.is_none() {
                flavor.looks_past_waves = Some(node.name);
            }
        }
        Self { by_flavor }
    }

    /// Every version that any host is offered.
    pub fn all(&self) -> BTreeSet<&'a Version> {
        self.by_flavor.values().flat_map(|flavor| flavor.versions.iter().copied()).collect()
    }

    /// Every version that some host of this flavor is offered.
    pub fn to_flavor(&self, flavor: &str) -> impl Iterator<Item = &'a Version> {
        self.by_flavor.get(flavor).into_iter().flat_map(|flavor| flavor.versions.iter().copied())
    }

    /// Whether this node is the one that looks past the waves for its flavor.
    pub fn looks_past_waves(&self, node: &NodeView) -> bool {
        self.by_flavor.values().any(|flavor| flavor.looks_past_waves == Some(node.name))
    }
}
