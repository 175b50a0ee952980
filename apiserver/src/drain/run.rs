//! The drain's loop: it looks at the node, asks [`Scene::next`] what to do, and does it through a [`DrainApi`].

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use models::{
    protocol::DrainProgress,
    shadow::{BottlerocketShadow, Commit, Step},
    time::{Span, Time},
};

use super::{DrainApi, Leave, Move, Refusal, Refuser, Scene, observe, obstacles};
use crate::{Error, cluster::retry_on_conflict};

/// How long one request carries a drain before the agent is told where it stands.
const TURN: Span = Span::seconds(20);
/// A wait that is over before this is not worth a report.
const WORTH_TELLING: Span = Span::seconds(1);
const CONCURRENT_EVICTIONS: usize = 32;

/// How one look at the node ended.
enum Look {
    Answer(DrainProgress),
    Again,
}

/// Carries a drain forward until it is over, has news, or has had its turn. Brupop's agent names no `attempt`.
pub async fn advance(api: &impl DrainApi, attempt: Option<&str>) -> Result<DrainProgress, Error> {
    let started = api.now();
    loop {
        if let Look::Answer(progress) = retry_on_conflict(async || look(api, attempt, started).await).await? {
            return Ok(progress);
        }
    }
}

async fn look(api: &impl DrainApi, attempt: Option<&str>, started: Time) -> Result<Look, Error> {
    let mut node = api.node().await?;
    let shadow = api.shadow().await?;
    let Some(leave) = Leave::of(&shadow.spec, shadow.status.as_ref(), &node.marks, attempt) else {
        return Ok(Look::Answer(DrainProgress::NotAdmitted));
    };
    if let Some(commit) = shadow.status.as_ref().and_then(|status| status.commit(&leave.attempt)) {
        return Ok(Look::Answer(DrainProgress::Committed(commit.clone())));
    }
    let listed_at = api.now();
    let record = node.marks.record.drain.as_ref();
    let has_begun = record.is_some_and(|record| record.attempt == leave.attempt && record.unblocked);
    let census = observe::pods(api, &leave.rules, has_begun).await?;
    let version = shadow.spec.order().map(|order| order.version.to_string()).unwrap_or_default();
    let mut scene = Scene {
        leave,
        marks: node.marks.clone(),
        listed_at,
        pods: census.leaving,
        dry_run: None,
        tried: BTreeSet::new(),
        refused: BTreeMap::new(),
        volumes: None,
        moved_in_vain: obstacles::read(shadow.status.as_ref(), &version),
    };

    loop {
        match scene.next(api.now()) {
            Move::Mark(marks) => {
                node = api.write_marks(&node, &marks).await?;
                scene.marks = node.marks.clone();
            }
            Move::DryRun(pods) => {
                let mut refused = evict_all(api, &scene, &pods, true).await?;
                refused.retain(|_, refusal| refusal.by != Refuser::TerminatingNamespace);
                scene.dry_run = Some(refused);
            }
            Move::Evict(pods) => {
                let refused = evict_all(api, &scene, &pods, false).await?;
                for index in pods {
                    scene.tried.insert(index);
                    if refused.get(&index).is_none_or(|refusal| refusal.by == Refuser::TerminatingNamespace) {
                        // The next list will say how long the pod's grace period is.
                        scene.pods[index].stops_by = Some(api.now());
                    }
                }
                scene.refused.extend(refused);
            }
            Move::Remember(stayed) => {
                if let Some(mut status) = shadow.status.clone() {
                    obstacles::write(&mut status, &version, &stayed, api.now());
                    api.write_status(&shadow, &status).await?;
                }
                scene.moved_in_vain = stayed;
            }
            Move::ListVolumes => scene.volumes = Some(api.volumes(&census.claims_in_use).await?),
            Move::Wait { step, detail, until, awaited } => {
                let (news, now) = (is_news(&shadow, step, &detail), api.now());
                if started + TURN <= now || (news && started + WORTH_TELLING <= now) {
                    return Ok(Look::Answer(DrainProgress::Waiting { step, detail }));
                }
                let awaited = awaited.iter().map(|index| scene.pods[*index].uid.as_str()).collect();
                let until = until.min(started + if news { WORTH_TELLING } else { TURN });
                api.wait(&census.resource_version, awaited, until).await;
                return Ok(Look::Again);
            }
            Move::Fail(failure) => {
                api.report_end(&shadow, Some(&failure.message));
                return Ok(Look::Answer(DrainProgress::Failed(failure)));
            }
            Move::Commit => {
                let commit = Commit { attempt: scene.leave.attempt, boot_id: node.boot_id, at: api.now() };
                // Under Brupop's controller there is no hand-back to race with.
                if let Some(mut status) = shadow.status.clone().filter(|_| shadow.spec.admission.is_some()) {
                    status.commit = Some(commit.clone());
                    api.write_status(&shadow, &status).await?;
                }
                api.report_end(&shadow, None);
                return Ok(Look::Answer(DrainProgress::Committed(commit)));
            }
        }
    }
}

/// Pods that are stopping are what a drain is expected to wait for. Anything else is told once.
fn is_news(shadow: &BottlerocketShadow, step: Step, detail: &str) -> bool {
    let Some(known) = shadow.status.as_ref().and_then(|status| status.agent.as_ref()?.progress.as_ref()) else {
        return false;
    };
    match step {
        Step::Draining => known.detail.is_some() && known.step != step,
        _ => known.detail.as_deref() != Some(detail),
    }
}

async fn evict_all(
    api: &impl DrainApi,
    scene: &Scene,
    pods: &[usize],
    dry_run: bool,
) -> Result<BTreeMap<usize, Refusal>, Error> {
    let evictions = stream::iter(pods)
        .map(async |index| Ok(api.evict(&scene.pods[*index], dry_run).await?.map(|refusal| (*index, refusal))));
    evictions.buffer_unordered(CONCURRENT_EVICTIONS).try_filter_map(async |refusal| Ok(refusal)).try_collect().await
}
