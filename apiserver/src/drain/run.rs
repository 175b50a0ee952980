//! The drain's loop. A [`DrainApi`] and an attempt go in, and the answer for the agent comes out.
//!
//! A round reads the Node, the shadow and the pods. It then carries out what [`next_action`] returns, one action after
//! the other, until an action waits or ends the drain.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use models::{
    protocol::DrainProgress,
    shadow::{BottlerocketShadow, Commit, Step},
    time::{Span, Time},
};

use super::{
    DrainAction, DrainApi, DrainPermit, DrainState, PodIndex, PodToEvict, Refusal, RefusedBy, drained_in_vain,
    next_action, node_pods::NodePods, orders::Orders,
};
use crate::{Error, node_client::retry_on_conflict};

/// A request is answered after this long, even if the drain still waits for the same thing.
const ANSWER_AFTER: Span = Span::seconds(20);
/// A request is answered after this long if the drain waits for something new. A shorter wait is not worth a report.
const ANSWER_NEW_WAIT_AFTER: Span = Span::seconds(1);
const CONCURRENT_EVICTIONS: usize = 32;

/// How a round ended.
enum RoundEnd {
    Answer(DrainProgress),
    /// The node is empty, and this commit is all that is left to write.
    Empty(Box<Orders>, Commit),
    NextRound,
}

/// Carries a drain forward until it is over, waits for something new, or has run for `ANSWER_AFTER`.
///
/// Brupop 1.4's agent names no `attempt`.
pub async fn advance(api: &impl DrainApi, attempt: Option<&str>) -> Result<DrainProgress, Error> {
    let requested_at = api.now();
    loop {
        let answer = retry_on_conflict(async || match run_round(api, attempt, requested_at).await? {
            RoundEnd::Answer(progress) => Ok(Some(progress)),
            RoundEnd::Empty(orders, commit) => {
                orders.write_commit(api, &commit).await?;
                api.report_end(&orders.shadow, None);
                Ok(Some(DrainProgress::Committed(commit)))
            }
            RoundEnd::NextRound => Ok(None),
        });
        if let Some(progress) = answer.await? {
            return Ok(progress);
        }
    }
}

/// Like [`advance`], but returns `None` where that would commit.
pub async fn advance_until_empty(api: &impl DrainApi, attempt: &str) -> Result<Option<DrainProgress>, Error> {
    let requested_at = api.now();
    loop {
        match retry_on_conflict(async || run_round(api, Some(attempt), requested_at).await).await? {
            RoundEnd::Answer(progress) => return Ok(Some(progress)),
            RoundEnd::Empty(..) => return Ok(None),
            RoundEnd::NextRound => {}
        }
    }
}

async fn run_round(api: &impl DrainApi, attempt: Option<&str>, requested_at: Time) -> Result<RoundEnd, Error> {
    let mut node = api.node().await?;
    let orders = Orders::read(api, &node, attempt).await?;
    let shadow = &orders.shadow;
    let status = shadow.status.as_ref();
    let Some(permit) = DrainPermit::of(&orders.spec, status, &node.marks, attempt) else {
        return Ok(RoundEnd::Answer(DrainProgress::NotAdmitted));
    };
    if let Some(commit) = orders.commit(&permit.attempt) {
        return Ok(RoundEnd::Answer(DrainProgress::Committed(commit.clone())));
    }

    let listed_at = api.now();
    let record = node.marks.record.drain.as_ref();
    let is_unblocked = record.is_some_and(|record| record.attempt == permit.attempt && record.unblocked);
    let pods = NodePods::list(api, &permit.rules, is_unblocked).await?;

    let mut state = DrainState::new(permit, node.marks.clone(), listed_at, pods.to_evict);
    state.known_obstacles = drained_in_vain::read(status, &orders.version());

    loop {
        match next_action(&state, api.now()) {
            DrainAction::WriteMarks(marks) => {
                node = api.write_marks(&node, &marks).await?;
                state.marks = node.marks.clone();
            }
            DrainAction::DryRun(indexes) => dry_run(api, &mut state, &indexes).await?,
            DrainAction::Evict(indexes) => evict(api, &mut state, &indexes).await?,
            DrainAction::ListVolumes => state.unused_volumes = Some(api.unused_volumes(&pods.pvcs_in_use).await?),
            DrainAction::RecordObstacles(obstacles) => {
                record_obstacles(api, &orders, &obstacles).await?;
                state.known_obstacles = drained_in_vain::ids(&obstacles);
            }
            DrainAction::Wait { step, detail, until, awaited } => {
                let patience = if is_new_wait(shadow, step, &detail) { ANSWER_NEW_WAIT_AFTER } else { ANSWER_AFTER };
                let answer_at = requested_at + patience;
                if answer_at <= api.now() {
                    return Ok(RoundEnd::Answer(DrainProgress::Waiting { step, detail }));
                }
                let awaited_uids = awaited.iter().map(|&index| state.pods[index].uid.as_str()).collect();
                api.wait(&pods.resource_version, awaited_uids, until.min(answer_at)).await;
                return Ok(RoundEnd::NextRound);
            }
            DrainAction::Fail(failure) => {
                api.report_end(shadow, Some(&failure.message));
                return Ok(RoundEnd::Answer(DrainProgress::Failed(failure)));
            }
            DrainAction::Commit => {
                let commit =
                    Commit { attempt: state.permit.attempt.clone(), boot_id: node.boot_id.clone(), at: api.now() };
                return Ok(RoundEnd::Empty(orders.into(), commit));
            }
        }
    }
}

async fn dry_run(api: &impl DrainApi, state: &mut DrainState, indexes: &[PodIndex]) -> Result<(), Error> {
    let mut refusals = request_evictions(api, &state.pods, indexes, true).await?;
    // A pod whose namespace is being deleted goes by itself, so it blocks nothing.
    refusals.retain(|_, refusal| refusal.by != RefusedBy::TerminatingNamespace);
    state.dry_run_refusals = Some(refusals);
    Ok(())
}

async fn evict(api: &impl DrainApi, state: &mut DrainState, indexes: &[PodIndex]) -> Result<(), Error> {
    let refusals = request_evictions(api, &state.pods, indexes, false).await?;
    for &index in indexes {
        state.tried.insert(index);
        let is_stopping = refusals.get(&index).is_none_or(|refusal| refusal.by == RefusedBy::TerminatingNamespace);
        if is_stopping {
            // The next round's list will say how long the pod's grace period is.
            state.pods[index].stops_by = Some(api.now());
        }
    }
    state.refusals.extend(refusals);
    Ok(())
}

/// Requests the evictions concurrently, and returns the refusals.
async fn request_evictions(
    api: &impl DrainApi,
    pods: &[PodToEvict],
    indexes: &[PodIndex],
    dry_run: bool,
) -> Result<BTreeMap<PodIndex, Refusal>, Error> {
    let requests = indexes.iter().map(|&index| async move {
        let answer = api.evict(&pods[index], dry_run).await;
        (index, answer)
    });
    let mut answers = stream::iter(requests).buffer_unordered(CONCURRENT_EVICTIONS);
    let mut refusals = BTreeMap::new();
    while let Some((index, answer)) = answers.next().await {
        if let Some(refusal) = answer? {
            refusals.insert(index, refusal);
        }
    }
    Ok(refusals)
}

async fn record_obstacles(api: &impl DrainApi, orders: &Orders, obstacles: &BTreeSet<String>) -> Result<(), Error> {
    let Some(mut status) = orders.shadow.status.clone() else { return Ok(()) };
    drained_in_vain::write(&mut status, &orders.version(), obstacles, api.now());
    api.write_status(&orders.shadow, &status).await
}

/// Whether this wait differs from the one that the agent last reported on the shadow.
fn is_new_wait(shadow: &BottlerocketShadow, step: Step, detail: &str) -> bool {
    let agent = shadow.status.as_ref().and_then(|status| status.agent.as_ref());
    let Some(reported) = agent.and_then(|agent| agent.progress.as_ref()) else { return false };
    if step == Step::Draining {
        // A drain is expected to wait for pods to stop. That is reported only to replace the detail of another step.
        reported.detail.is_some() && reported.step != Step::Draining
    } else {
        reported.detail.as_deref() != Some(detail)
    }
}
