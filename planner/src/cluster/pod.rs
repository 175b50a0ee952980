//! A pod goes in, and a record of 32 bytes comes out.
//!
//! Most pods are simply Ready. For those the record has only the pod's group and the end of its name.

use std::{ops::Deref, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::{
    text::fingerprint,
    time::{self, Time},
};

use super::{
    pod_detail::{self, JUST_READY, PodDetail},
    pod_group::{PodGroup, SUFFIX_LENGTH, split_name},
};

/// A pod. It dereferences to its [`PodDetail`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    pub group: Arc<PodGroup>,
    /// A fingerprint of the pod's name, which a StatefulSet's pod keeps when it moves. The ledger stores these.
    pub identity: u32,
    /// When the pod got its node, as a Unix time.
    scheduled: u32,
    /// The end of the pod's name, padded with zeros.
    name_suffix: [u8; SUFFIX_LENGTH],
    /// The detail is kept for a pod that is not Ready, has restarted or is protected. It is also kept for a pod that
    /// stays on its node through a drain, since the node's health is measured by those pods.
    detail: Option<Box<PodDetail>>,
}

impl Deref for Pod {
    type Target = PodDetail;

    fn deref(&self) -> &PodDetail {
        self.detail.as_deref().unwrap_or(&JUST_READY)
    }
}

impl Pod {
    pub(super) fn new(pod: &core::Pod, group: Arc<PodGroup>) -> Self {
        let (_, suffix) = split_name(pod);
        let mut name_suffix = [0; SUFFIX_LENGTH];
        for (place, byte) in name_suffix.iter_mut().zip(suffix.bytes()) {
            *place = byte;
        }

        let scheduled = scheduled_at(pod);
        let mut detail = PodDetail::of(pod, scheduled);
        // The operator's processes may die at any time and lose nothing, so only their readiness counts.
        if group.belongs_to_operator {
            detail.restarted_at = None;
            detail.restarted_before = None;
        }
        let needs_detail = !detail.is_just_ready() || group.role.stays();
        Self {
            group,
            identity: identity(pod),
            scheduled: scheduled.timestamp().try_into().unwrap_or_default(),
            name_suffix,
            detail: needs_detail.then(|| Box::new(detail)),
        }
    }

    /// Carries the record of restarts over from an earlier version of the same pod.
    pub(super) fn carry_over(&mut self, earlier: &Self) {
        if let Some(detail) = &mut self.detail {
            detail.carry_over(earlier);
        }
    }

    /// The pod as it is once it has started afresh, and is Ready.
    pub(super) fn restarted(self) -> Self {
        Self { detail: None, ..self }
    }

    /// When the pod got its node.
    pub fn scheduled(&self) -> Time {
        Time::from_timestamp(self.scheduled.into(), 0).unwrap_or_default()
    }

    /// Whether the pod got its node after a Unix time. This is much quicker than [`Pod::scheduled`].
    pub fn is_scheduled_after(&self, unix_time: i64) -> bool {
        i64::from(self.scheduled) > unix_time
    }

    pub fn name(&self) -> String {
        let suffix = String::from_utf8_lossy(&self.name_suffix);
        format!("{}{}", self.group.name_prefix, suffix.trim_end_matches('\0'))
    }

    /// The pod as `namespace/name`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.group.namespace, self.name())
    }
}

/// When a pod got its node, or else when it was created.
fn scheduled_at(pod: &core::Pod) -> Time {
    let scheduled = pod_detail::condition(pod, "PodScheduled").filter(|condition| condition.status == "True");
    let scheduled_at = scheduled.and_then(|condition| condition.last_transition_time.as_ref());
    let time = scheduled_at.or(pod.metadata.creation_timestamp.as_ref());
    time.map(time::from_kubernetes).unwrap_or_default()
}

pub(super) fn identity(pod: &core::Pod) -> u32 {
    fingerprint(&["pod", &pod.namespace().unwrap_or_default(), &pod.name_any()]) as u32
}
