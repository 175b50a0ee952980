//! An eligible node, as its policy's queue sees it. The node goes in, and its download and its place in the queue come out.

use models::{
    policy::Capacity,
    shadow::Order,
    time::{Span, Time},
    version::Version,
};

use super::DrainObstacle;
use crate::{
    availability::Shortage,
    cluster::Shadow,
    eligibility::{Target, Urgency},
    snapshot::NodeView,
    timed::Timed,
};

/// A download that has taken this long no longer keeps another node from starting one.
const SLOW_DOWNLOAD: Span = Span::minutes(5);

pub(super) struct Candidate<'a> {
    pub node: &'a NodeView<'a>,
    pub shadow: &'a Shadow,
    pub target: Target<'a>,
    pub obstacle: Option<DrainObstacle<'a>>,
    /// The pods that would fit nowhere if this node were the only one away. It is looked for only where it matters.
    pub shortage: Option<Shortage<'a>>,
    /// Whether `shortage` has been looked for.
    pub is_room_checked: bool,
    pub download: Download<'a>,
}

/// How far a node is with the image of its target.
#[derive(Clone, Copy)]
pub(super) enum Download<'a> {
    /// The work is no update.
    NotNeeded,
    NotOrdered,
    Running(&'a Order),
    Slow(&'a Order),
    /// The host has the image. It may have had it before any order.
    Done(Option<&'a Order>),
}

/// The order of a queue. Fields are compared from the first to the last, and then nodes go by name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueuePosition<'a> {
    urgency: Urgency,
    has_obstacle: bool,
    failures: Option<u32>,
    topology: Option<&'a str>,
    running: Option<&'a Version>,
    /// The longest wait goes first, so that a window which is too short does not always leave the same nodes out.
    pub due_since: Time,
}

impl<'a> Candidate<'a> {
    pub fn new(
        node: &'a NodeView<'a>,
        shadow: &'a Shadow,
        target: Target<'a>,
        obstacle: Option<DrainObstacle<'a>>,
        now: Time,
    ) -> Timed<Self> {
        let candidate =
            |download| Self { node, shadow, target, obstacle, shortage: None, is_room_checked: false, download };
        let Some(version) = target.work.version() else { return Timed::lasting(candidate(Download::NotNeeded)) };
        let order = shadow.spec.download.as_ref().filter(|order| order.version == *version);
        let has_image = node.report().is_some_and(|report| report.downloaded.as_ref() == Some(version));
        match order {
            _ if has_image => Timed::lasting(candidate(Download::Done(order))),
            None => Timed::lasting(candidate(Download::NotOrdered)),
            Some(order) if now < order.since + SLOW_DOWNLOAD => {
                Timed::until(order.since + SLOW_DOWNLOAD, candidate(Download::Running(order)))
            }
            Some(order) => Timed::lasting(candidate(Download::Slow(order))),
        }
    }

    pub fn position(&self, topology: Option<&'a str>, now: Time) -> QueuePosition<'a> {
        let status = self.node.status();
        let due_since = if self.target.work.is_update() {
            status.and_then(|status| status.due.as_ref()).map(|due| due.since)
        } else {
            self.node.requested_at()
        };
        // An update that serves an urgent reboot takes that reboot's place in the queue.
        let is_urgent_reboot =
            self.node.is_due_a_reboot() && self.node.operation.is_some_and(|request| request.spec.now);
        QueuePosition {
            urgency: if is_urgent_reboot { self.target.urgency.min(Urgency::Expedited) } else { self.target.urgency },
            has_obstacle: self.obstacle.is_some(),
            failures: status.map(|status| status.crash_count),
            topology,
            running: self.node.running.as_ref(),
            due_since: due_since.unwrap_or(now),
        }
    }

    /// The shortage, if it keeps the node from being updated at all.
    pub fn blocking_shortage(&self) -> Option<&Shortage<'a>> {
        self.shortage.as_ref().filter(|_| self.node.availability().capacity == Capacity::Require)
    }

    /// Whether the node takes one of the places for downloading ahead.
    pub fn is_downloading_ahead(&self) -> bool {
        matches!(self.download, Download::Running(_) | Download::Done(_)) && self.blocking_shortage().is_none()
    }
}
