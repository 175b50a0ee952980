//! Whose fault is it that a pod is not Ready?
//!
//! A revision is held against a release when its pods are or were well on old nodes, few are broken there, and on
//! updated nodes at least half are unwell. That opens a doubt, which stops admissions. If it lasts, it is a failure.

use foldhash::{HashMap, HashMapExt, HashSet};
use models::{
    drain::Role,
    ledger::{Blame, Watch},
    shadow::{Cause, Failure, State},
    time::{Span, Time},
    version::Version,
};

use crate::{
    member::Member,
    pass::Pass,
    world::{Condition, Pod},
};

/// A crash loop that lasts this long is a failure, without waiting for the whole health timeout.
const CRASH_LOOP_PATIENCE: Span = Span::minutes(2);
/// How long a pod that was crash-looping must stay Ready to be believed.
const RECOVERY: Span = Span::seconds(30);
/// A pod that has crashed this recently is no proof that its revision is well.
const RECENT: Span = Span::minutes(15);

/// What is open about one release.
#[derive(Default)]
pub(crate) struct Health {
    /// The nodes in doubt, and why.
    pub doubts: Vec<(String, String)>,
    /// The revisions that are broken on most old nodes too.
    pub broken_everywhere: Vec<u32>,
}

#[derive(Default)]
struct Tally<'w> {
    well_on_old: usize,
    broken_on_old: usize,
    well_on_new: usize,
    unwell_on_new: Vec<(&'w Member<'w>, &'w Pod)>,
}

/// Opens doubts, records failures and withdraws them, for every release that is being watched.
pub(crate) fn judge(pass: &mut Pass) {
    let watched: Vec<_> =
        pass.ledger.releases.iter().filter_map(|(v, r)| Some((v.clone(), r.watch.clone()?))).collect();
    for (version, watch) in watched {
        let mut health = Health::default();
        let mut tallies: Vec<_> = tally(pass, &version, &watch).into_iter().collect();
        tallies.sort_unstable_by_key(|(revision, _)| *revision);
        for (revision, tally) in tallies {
            if tally.broken_on_old > tally.well_on_old {
                health.broken_everywhere.push(revision);
            }
            let excused = is_widespread(tally.broken_on_old, tally.well_on_old)
                || watch.excused.contains(&revision)
                || watch.overruled.contains(&revision);
            let witnessed = tally.well_on_old > 0 || watch.well.contains(&revision);
            if excused || tally.well_on_new > tally.unwell_on_new.len() {
                withdraw(pass, &version, revision);
            } else if witnessed {
                for (member, pod) in tally.unwell_on_new {
                    health.doubts.extend(accuse(pass, &version, member, pod));
                }
            }
        }
        pass.health.insert(version, health);
    }
}

/// Notes how workloads fare on old nodes, before an admission moves any of their pods.
pub(crate) fn take_notes(pass: &mut Pass, version: &Version) {
    let stored = pass.ledger.releases.get_mut(version).and_then(|release| release.watch.take()).unwrap_or_default();
    let mut watch = Watch { last_activity: pass.now, overruled: stored.overruled, ..Watch::default() };
    // Only what still has a pod is carried over, so the notes cannot outgrow the cluster.
    let mut present: HashSet<_> = pass.world.pods.counts().map(|(template, _)| template.revision).collect();
    if !stored.excused.is_empty() {
        present.extend(pass.world.pods.all().map(|pod| pod.identity).filter(|pod| stored.excused.contains(pod)));
    }
    watch.well.extend(stored.well.iter().filter(|key| present.contains(key)));
    watch.excused.extend(stored.excused.iter().filter(|key| present.contains(key)));
    let mut counts = HashMap::<u32, (usize, usize)>::new();
    for member in pass.members.iter().filter(|member| !member.runs(version) && is_witness(member)) {
        for pod in judged_pods(member) {
            let (broken, well) = counts.entry(pod.template.revision).or_default();
            *broken += usize::from(is_broken(pod, member, pass.now));
            if is_well(pod, pass.now) {
                *well += 1;
                if !watch.excused.is_empty() {
                    watch.excused.remove(&pod.identity);
                }
            } else {
                watch.excused.insert(pod.identity);
            }
        }
    }
    let unready =
        pass.world.pods.all().filter(|pod| pod.condition != Condition::Terminating && !is_well(pod, pass.now));
    let unready: HashSet<_> = unready.map(|pod| pod.template.revision).collect();
    for (revision, (broken, well)) in counts {
        if is_widespread(broken, well) {
            watch.excused.insert(revision);
        } else if well > 0 {
            watch.well.insert(revision);
            // An excuse follows the broken pods to wherever they have moved, and lapses when there are none.
            if !unready.contains(&revision) {
                watch.excused.remove(&revision);
            }
        }
    }
    pass.ledger.releases.entry(version.clone()).or_default().watch = Some(watch);
}

/// A quarter. One restart among hundreds of replicas must not excuse them all.
fn is_widespread(broken: usize, well: usize) -> bool {
    broken > 0 && broken * 3 >= well
}

/// Whether a pod is Ready, and has not crashed lately.
pub(crate) fn is_well(pod: &Pod, now: Time) -> bool {
    pod.condition == Condition::Ready && pod.crashed_at.is_none_or(|crashed| crashed + RECENT <= now)
}

/// Whether a pod is Ready, and not just between two crashes.
pub(crate) fn is_up(pass: &mut Pass, pod: &Pod) -> bool {
    pod.condition == Condition::Ready && (pod.looping_since.is_none() || pass.is_past(pod.since + RECOVERY))
}

fn tally<'w>(pass: &mut Pass<'w>, version: &Version, watch: &Watch) -> HashMap<u32, Tally<'w>> {
    let mut tallies = HashMap::<u32, Tally>::new();
    for member in pass.members {
        let updated = member.runs(version);
        if !(if updated { is_in_service(member) } else { is_witness(member) }) {
            continue;
        }
        for pod in judged_pods(member) {
            let tally = tallies.entry(pod.template.revision).or_default();
            if !updated {
                let broken = is_broken(pod, member, pass.now);
                tally.broken_on_old += usize::from(broken);
                tally.well_on_old += usize::from(!broken && pod.condition == Condition::Ready);
            } else if is_up(pass, pod) {
                tally.well_on_new += 1;
            } else if !watch.excused.contains(&pod.identity) {
                tally.unwell_on_new.push((member, pod));
            }
        }
    }
    tallies
}

/// Jobs fail as a matter of course, and a pod with no controller has no twin to be compared with.
fn judged_pods<'w>(member: &Member<'w>) -> impl Iterator<Item = &'w Pod> + use<'w> {
    let pods = member.pods.iter().filter(|pod| pod.condition != Condition::Terminating);
    pods.filter(|pod| matches!(pod.template.role, Role::Daemon | Role::Replica | Role::Operator))
}

/// Until a node is back in service it is judged alone, against its own baseline.
fn is_in_service(member: &Member) -> bool {
    let staging = member.shadow.is_some_and(|shadow| shadow.spec.state == State::StagedAndPerformedUpdate);
    member.admission().is_none_or(|admission| admission.ended || (staging && !admission.repair))
        || member.marks().is_some_and(|marks| marks.record.returned_at.is_some())
}

/// The pods of a node that is down say nothing about their workloads.
fn is_witness(member: &Member) -> bool {
    member.node.ready_since.is_some() && is_in_service(member)
}

fn is_broken(pod: &Pod, member: &Member, now: Time) -> bool {
    match pod.condition {
        Condition::Ready => !is_well(pod, now),
        // Half, so that trouble which strikes old and new nodes at once is excused well before it is convicted.
        Condition::Starting => pod.since + member.rules().health_timeout.half() <= now,
        _ => true,
    }
}

/// Returns a doubt, or else records a failure.
fn accuse(pass: &mut Pass, version: &Version, member: &Member, pod: &Pod) -> Option<(String, String)> {
    let timeout = member.rules().health_timeout;
    let (deadline, complaint) = match (pod.condition, pod.looping_since) {
        (Condition::Ready, _) => (None, "keeps crashing"),
        (Condition::CrashLooping, Some(since)) => (Some(since + timeout.min(CRASH_LOOP_PATIENCE)), "keeps crashing"),
        _ => (Some(pod.since + timeout), "is not Ready"),
    };
    let message = format!("pod {} {complaint} on {}, but was well before {version}", pod.path(), member.name);
    let convicted = deadline.is_some_and(|deadline| pass.is_past(deadline));
    let failures = &mut pass.ledger.releases.get_mut(version)?.failures;
    if convicted {
        let failure = Failure::new(Cause::WorkloadsFailed, &message);
        let policy = member.policy.map(|policy| policy.name.clone()).unwrap_or_default();
        failures.entry(member.name.into()).or_insert(Blame { failure, policy, revision: Some(pod.template.revision) });
    }
    (!failures.contains_key(member.name)).then(|| (member.name.into(), message))
}

fn withdraw(pass: &mut Pass, version: &Version, revision: u32) {
    // Once a node has been rolled back its failure stands: it never recovered on the version.
    let on_version = |pass: &Pass, node: &str| pass.member(node).is_none_or(|member| member.runs(version));
    let failures = pass.ledger.releases.get(version).into_iter().flat_map(|release| &release.failures);
    let recovered = failures.filter(|(node, blame)| blame.revision == Some(revision) && on_version(pass, node));
    let recovered: Vec<_> = recovered.map(|(node, _)| node.clone()).collect();
    if let Some(release) = pass.ledger.releases.get_mut(version) {
        release.failures.retain(|node, _| !recovered.contains(node));
    }
}

impl Pass<'_> {
    /// Why nothing new may get `version` for now, if there is such a reason.
    pub fn doubt(&self, version: &Version) -> Option<&str> {
        self.health.get(version)?.doubts.first().map(|(_, message)| message.as_str())
    }
}
