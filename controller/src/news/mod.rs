//! What a write means to people, told through logs, Events, metrics, traces and notifications.
//!
//! It is told after the write, by the leader that made it, so it is told once; a crash in between loses it.

mod events;
mod notifications;

use std::{cell::RefCell, collections::HashMap};

use kube::Client;
use models::{
    ledger::Ledger,
    shadow::{BottlerocketShadowStatus, Cause, Due, Past, Reason},
    time::{Span, Time},
    version::Version,
};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram},
};
use planner::{ClusterState, POLICY_LOST, Write};
use service::{metrics::Metrics, traces::Trace};

use self::{events::Events, notifications::Notifier};
use crate::Settings;

const DURATION_BUCKETS: [f64; 12] = [1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 3600.0, 86400.0];
/// Events and notifications that wait to be sent. Beyond this they are dropped, never waited for.
const BACKLOG: usize = 1000;
/// A deleted policy takes all its nodes along. One notification stands for those that lose it within this time.
const ONE_LOSS: Span = Span::minutes(10);

pub(crate) struct Herald {
    events: Events,
    notifier: Notifier,
    /// For each node, the version that it was last said to be blocked on before any try.
    blocked: RefCell<HashMap<String, Version>>,
    /// For each policy that nodes have lately lost, when a notification told of that.
    lost_policies: RefCell<HashMap<String, Time>>,
    outcomes: Counter<u64>,
    durations: Histogram<f64>,
}

impl Herald {
    pub fn start(settings: &Settings, client: Client, metrics: &Metrics) -> Self {
        let meter = metrics.meter();
        let outcomes = meter.u64_counter("brupop_updates_total").with_description("Attempts that have ended").build();
        // A series that first appears at 1 shows no increase.
        Cause::ALL.iter().copied().map(Some).chain([None]).for_each(|cause| outcomes.add(0, &outcome(cause)));
        let durations = meter
            .f64_histogram("brupop_step_duration_seconds")
            .with_description("How long the steps of good updates took");
        Self {
            events: Events::start(client),
            notifier: Notifier::start(settings.notification_url_file.clone()),
            durations: durations.with_boundaries(DURATION_BUCKETS.into()).build(),
            blocked: RefCell::default(),
            lost_policies: RefCell::default(),
            outcomes,
        }
    }

    /// Tells of a write that has been made, while `world` is still as it was before.
    pub fn tell(&self, world: &ClusterState, write: &Write) {
        match write {
            Write::Ledger(new, _) => self.ledger(world, new),
            Write::Status(node, status) => self.status(world, node, status),
            _ => tracing::debug!(?write),
        }
    }

    fn ledger(&self, world: &ClusterState, new: &Ledger) {
        let old = &world.ledger.ledger;
        for (node, slot) in new.slots.iter().filter(|(node, _)| !old.slots.contains_key(*node)) {
            tracing::info!(node, version = %slot.version, policy = slot.policy, "admitted");
            self.events.post(
                node,
                &slot.node_uid,
                "Normal",
                "UpdateAdmitted",
                &format!("admitted for {} by policy {}", slot.version, slot.policy),
            );
        }
        if let Some(left) = new.leftovers.as_ref().filter(|_| new.leftovers != old.leftovers) {
            tracing::info!("decommissioning: {left}");
        }
        let is_halted = |text: &&String| models::version::parse(text).is_ok_and(|version| old.halt(&version).is_some());
        if let Some(asked) = world.ledger.retry.as_ref().filter(|asked| !is_halted(asked)) {
            tracing::warn!("a retry was asked for {asked:?}, which is not a halted version");
        }
        for (version, release) in &new.releases {
            match (old.halt(version), &release.halt) {
                (None, Some(halt)) => {
                    tracing::warn!(%version, "halted after a failure on {}", halt.message);
                    self.notifier.send(
                        "RolloutHalted",
                        version,
                        None,
                        None,
                        &format!("is halted after a failure on {}", halt.message),
                    );
                }
                (Some(_), None) => tracing::info!(%version, "the halt is lifted"),
                _ => {}
            }
            for (policy, rollout) in &release.rollouts {
                let (event, verb) = match (old.rollout(version, policy), rollout.finished) {
                    (before, _) if before.is_none_or(|before| before.started != rollout.started) => {
                        ("RolloutStarted", "started")
                    }
                    (Some(before), Some(_)) if before.finished.is_none() => ("RolloutFinished", "finished"),
                    _ => continue,
                };
                tracing::info!(%version, policy, "the rollout has {verb}");
                self.notifier.send(
                    event,
                    version,
                    Some(policy),
                    None,
                    &format!("has {verb} rolling out under policy {policy}"),
                );
            }
            // These have no attempt to end: their nodes were back in service when their pods failed.
            let was_known = |node| old.releases.get(version).is_some_and(|before| before.failures.contains_key(node));
            for (node, blame) in
                release.failures.iter().filter(|(node, blame)| blame.revision.is_some() && !was_known(*node))
            {
                self.failed(world, node, Some(&blame.policy), version, blame.failure.cause, &blame.failure.message);
            }
        }
    }

    fn status(&self, world: &ClusterState, node: &str, new: &BottlerocketShadowStatus) {
        let old = world.status(node);
        let uid = world.nodes.get(node).map_or("", |node| &node.uid);
        if let Some(step) = new.step.filter(|step| old.and_then(|old| old.step) != Some(*step)) {
            self.events.post(
                node,
                uid,
                "Normal",
                &format!("Update{step:?}"),
                new.message.as_deref().unwrap_or_default(),
            );
        }
        // A node whose policy forbids an eviction is never tried, so no failure would tell of it.
        let untried = |due: &&Due| new.history.last().is_none_or(|past| past.to != due.version);
        if let Some(due) =
            new.due.as_ref().filter(untried).filter(|_| new.reason == Some(Reason::Blocked) && new.step.is_none())
            && self.blocked.borrow_mut().insert(node.into(), due.version.clone()).as_ref() != Some(&due.version)
        {
            let message = new.message.as_deref().unwrap_or_default();
            self.blocked.borrow_mut().retain(|node, _| world.nodes.contains_key(node));
            self.events.post(node, uid, "Warning", "UpdateBlocked", message);
            self.notifier.send(
                "NodeBlocked",
                &due.version,
                new.policy.as_deref(),
                Some(node),
                &format!("is blocked on {node}: {message}"),
            );
        }
        if has_lost_its_policy(new) && !old.is_some_and(has_lost_its_policy) {
            self.policy_lost(node, uid, old.and_then(|old| old.policy.as_deref()).unwrap_or_default(), new);
        }
        let last_known = old.and_then(|old| old.history.last());
        let is_news = |past: &&Past| last_known.is_none_or(|known| known != *past && !is_amendment(known, past));
        let Some(past) = new.history.last().filter(is_news) else { return };
        let trace = Trace::of(node, uid, &past.to);
        self.time_steps(&trace, past);
        match &past.failure {
            // The ledger's write has told of a workload's failure.
            Some(failure) if failure.cause == Cause::WorkloadsFailed => {}
            Some(failure) => self.failed(world, node, new.policy.as_deref(), &past.to, failure.cause, &failure.message),
            None => {
                tracing::info!(node, version = %past.to, "updated");
                self.outcomes.add(1, &outcome(None));
                self.events.post(node, uid, "Normal", "Updated", &format!("runs {}", past.to));
                trace.finish(new.due.as_ref().map_or(past.started, |due| due.since.min(past.started)), past.ended);
            }
        }
    }

    fn policy_lost(&self, node: &str, uid: &str, policy: &str, status: &BottlerocketShadowStatus) {
        let state = status.message.as_deref().filter(|_| status.reason == Some(Reason::NoPolicy));
        let message =
            format!("policy {policy} no longer governs {node}: {}", state.unwrap_or("it starts no new update"));
        tracing::warn!(node, "{message}");
        self.events.post(node, uid, "Warning", POLICY_LOST, &message);
        let (now, mut told) = (service::now(), self.lost_policies.borrow_mut());
        told.retain(|_, at| now < *at + ONE_LOSS);
        if !told.contains_key(policy) {
            told.insert(policy.into(), now);
            self.notifier.send_message(
                POLICY_LOST,
                None,
                Some(policy),
                Some(node),
                &format!("Bottlerocket updates: {message}"),
            );
        }
    }

    fn time_steps(&self, trace: &Trace, past: &Past) {
        let mut start = past.started;
        let mut steps = past.durations.steps().peekable();
        while let Some((step, took)) = steps.next() {
            let error =
                past.failure.as_ref().filter(|_| steps.peek().is_none()).map(|failure| failure.message.as_str());
            trace.span(step, start, start + took, error);
            start = start + took;
            if past.failure.is_none() {
                self.durations.record(took.duration().as_secs_f64(), &[KeyValue::new("step", step)]);
            }
        }
    }

    fn failed(
        &self,
        world: &ClusterState,
        node: &str,
        policy: Option<&str>,
        version: &Version,
        cause: Cause,
        message: &str,
    ) {
        let uid = world.nodes.get(node).map_or("", |node| &node.uid);
        self.outcomes.add(1, &outcome(Some(cause)));
        self.events.post(
            node,
            uid,
            if cause.is_setback() { "Warning" } else { "Normal" },
            &format!("Update{cause:?}"),
            message,
        );
        if !cause.is_setback() {
            return tracing::info!(node, ?cause, "handed back: {message}");
        }
        tracing::warn!(node, ?cause, "not updated: {message}");
        let (event, verb) = match cause {
            Cause::Blocked | Cause::DrainTimedOut => ("NodeBlocked", "is blocked"),
            _ => ("NodeFailed", "has failed"),
        };
        self.notifier.send(event, version, policy, Some(node), &format!("{verb} on {node}: {message}"));
    }
}

fn has_lost_its_policy(status: &BottlerocketShadowStatus) -> bool {
    status.conditions.iter().any(|condition| condition.type_ == POLICY_LOST && condition.status == "True")
}

/// Whether an attempt has only gained or lost the failure of a workload, which the ledger's write has told of.
fn is_amendment(before: &Past, after: &Past) -> bool {
    let is_of_workload =
        |past: &Past| past.failure.as_ref().is_some_and(|failure| failure.cause == Cause::WorkloadsFailed);
    before.attempt == after.attempt && (is_of_workload(before) || is_of_workload(after))
}

fn outcome(failure: Option<Cause>) -> [KeyValue; 1] {
    [KeyValue::new("outcome", failure.map_or("Succeeded".into(), |cause| format!("{cause:?}")))]
}
