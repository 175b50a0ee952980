//! Notes in a release's watch how pods fare on other versions, before an admission moves the last of them away.

use foldhash::HashSet;
use models::{ledger::Watch, version::Version};

use super::tally::{is_baseline, judged_pods};
use crate::{pass::Pass, pod_health};

/// Notes the revisions that have a healthy pod, and excuses by name the pods that are unhealthy.
pub(crate) fn take_notes(pass: &mut Pass, version: &Version) {
    let stored = pass.release(version).watch.take().unwrap_or_default();
    let mut watch = Watch { last_activity: pass.now, overruled: stored.overruled, ..Watch::default() };
    // Only what still has a pod is carried over, so the notes cannot outgrow the cluster.
    let mut present: HashSet<_> = pass.world.pods.counts().map(|(template, _)| template.revision).collect();
    if !stored.excused.is_empty() {
        present.extend(pass.world.pods.all().map(|pod| pod.identity).filter(|pod| stored.excused.contains(pod)));
    }
    watch.excused.extend(stored.excused.iter().filter(|key| present.contains(key)));

    let mut healthy = HashSet::from_iter(stored.well.into_iter().filter(|revision| present.contains(revision)));
    for member in pass.members.iter().filter(|member| !member.runs(version) && is_baseline(member)) {
        for pod in judged_pods(member) {
            if pod_health::trouble(pass, member, pod).is_none() {
                healthy.insert(pod.group.revision);
            } else if pod.group.keeps_names {
                watch.excused.insert(pod.identity);
            }
        }
    }
    watch.well.extend(healthy);
    pass.release(version).watch = Some(watch);
}
