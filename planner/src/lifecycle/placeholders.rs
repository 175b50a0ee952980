//! Makes room for a node's pods, under the capacity `Provision`. An attempt goes in, and the Jobs of placeholder pods to
//! create or delete come out, with how many of those pods have a node.
//!
//! A placeholder requests what a real pod does, at a priority below zero. If it fits nowhere, an autoscaler adds a node for
//! it. The real pod then preempts it.

use models::{text::fingerprint, time::Span};

use super::{
    inputs::Inputs,
    transition::{Effects, PlaceholderCount, Placeholders},
};
use crate::{
    availability::{Departure, Room},
    cluster::PlaceholderJob,
    snapshot::{Attempt, Snapshot},
};

/// How the names of an attempt's Jobs begin.
pub(crate) fn job_prefix(attempt: &str) -> String {
    format!("brupop-placeholder-{:016x}-", fingerprint(&[attempt]))
}

/// One Job for each shape among the pods that have to move. A Job's name changes with its shape and its count, so a Job
/// never needs an edit.
pub(super) fn wanted<'a>(room: &mut Room<'a>, attempt: &Attempt<'a>, expires_after: Span) -> Vec<Placeholders<'a>> {
    let prefix = job_prefix(&attempt.admission.order.attempt);
    let mut jobs = Vec::new();
    for (shape, count) in Departure::of(room, attempt.node).shapes(room) {
        let job = format!("{prefix}{:08x}", fingerprint(&[&format!("{shape:?} {count}")]) as u32);
        jobs.push(Placeholders { job, shape, count, expires_after });
    }
    jobs
}

/// Brings the attempt's Jobs in line with `wanted`.
pub(super) fn reconcile<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt,
    wanted: Vec<Placeholders<'a>>,
    effects: &mut Effects<'a>,
) -> PlaceholderCount {
    let existing = &inputs.snapshot.cluster.placeholders;
    let prefix = job_prefix(&attempt.admission.order.attempt);
    let is_outdated = |job: &&String| job.starts_with(&prefix) && wanted.iter().all(|wanted| wanted.job != **job);
    effects.delete_placeholders.extend(existing.keys().filter(is_outdated));

    let mut count = PlaceholderCount { wanted: 0, scheduled: 0, are_created: true };
    for placeholders in wanted {
        count.wanted += placeholders.count;
        let Some((job, state)) = existing.get_key_value(&placeholders.job) else {
            count.are_created = false;
            effects.create_placeholders.push(placeholders);
            continue;
        };
        count.are_created &= created_pods(inputs.snapshot, job) >= placeholders.count;
        match scheduled_pods(inputs.snapshot, job) {
            Some(scheduled) if *state == PlaceholderJob::Whole => count.scheduled += scheduled.min(placeholders.count),
            // The Job replaces no pod, so it is made afresh.
            _ => effects.delete_placeholders.push(job),
        }
    }
    count
}

fn created_pods(snapshot: &Snapshot, job: &str) -> usize {
    let unscheduled = snapshot.pods().unscheduled().iter().filter(|pod| pod.group.workload.ends_with(job));
    snapshot.nodes_of_placeholders(job).count() + unscheduled.count()
}

/// How many of a Job's pods hold room on a node that stays. `None` if one is on a node that has been cordoned since,
/// or that an autoscaler is removing.
fn scheduled_pods(snapshot: &Snapshot, job: &str) -> Option<usize> {
    let mut scheduled = 0;
    for node in snapshot.nodes_of_placeholders(job) {
        if node.is_cordoned() || node.object.remover().is_some() {
            return None;
        }
        scheduled += usize::from(node.object.is_ready() && !node.is_leaving());
    }
    Some(scheduled)
}
