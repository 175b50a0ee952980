//! Where reports go, and how the end of an attempt is reported. An attempt's outcome goes in, and its log line, Event,
//! metrics, spans and notification come out.

use kube::Client;
use models::{
    operation::OperationType,
    shadow::{Cause, Failure, Past},
    version::Version,
};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram},
};
use service::{metrics::Metrics, traces::Trace};

use super::{
    notifications::{Notification, Notifier},
    recorder::{EventRecorder, NodeRef},
};
use crate::settings::Settings;

const DURATION_BUCKETS: [f64; 12] = [1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 3600.0, 86400.0];

pub(super) struct Outputs {
    pub recorder: EventRecorder,
    pub notifier: Notifier,
    notifies_each_node: bool,
    outcomes: Counter<u64>,
    operation_outcomes: Counter<u64>,
    step_durations: Histogram<f64>,
}

impl Outputs {
    pub fn start(client: Client, settings: &Settings, metrics: &Metrics) -> Self {
        let meter = metrics.meter();
        let outcomes = meter.u64_counter("brupop_updates_total").with_description("Attempts that have ended").build();
        // Every series starts at 0, since one that first appears at 1 shows no increase.
        for cause in Cause::ALL {
            outcomes.add(0, &[failure_label(*cause)]);
        }
        outcomes.add(0, &[success_label()]);
        let operation_outcomes = meter
            .u64_counter("brupop_operation_attempts_total")
            .with_description("Attempts at a reboot or at maintenance that have ended")
            .build();
        for type_ in OperationType::ALL {
            for outcome in Cause::ALL.iter().copied().map(failure_label).chain([success_label()]) {
                operation_outcomes.add(0, &[type_label(*type_), outcome]);
            }
        }
        let step_durations = meter
            .f64_histogram("brupop_step_duration_seconds")
            .with_description("How long the steps of good updates took")
            .with_boundaries(DURATION_BUCKETS.into())
            .build();
        Self {
            recorder: EventRecorder::start(client),
            notifier: Notifier::start(settings.notification_url_file.clone(), settings.cluster_name.clone()),
            notifies_each_node: settings.notify_node_updated,
            outcomes,
            operation_outcomes,
            step_durations,
        }
    }

    /// Records a span for each step of an attempt, and the steps' durations if the attempt succeeded.
    pub fn record_steps(&self, trace: &Trace, attempt: &Past) {
        let mut start = attempt.started;
        let mut steps = attempt.durations.steps().peekable();
        while let Some((step, duration)) = steps.next() {
            // An attempt fails in the last step that it reaches.
            let is_last = steps.peek().is_none();
            let error = match &attempt.failure {
                Some(failure) if is_last => Some(failure.message.as_str()),
                _ => None,
            };
            let end = start + duration;
            trace.span(step, start, end, error);
            if attempt.failure.is_none() {
                self.step_durations.record(duration.duration().as_secs_f64(), &[KeyValue::new("step", step)]);
            }
            start = end;
        }
    }

    pub fn update_succeeded(&self, node: NodeRef, policy: Option<&str>, version: &Version) {
        tracing::info!(node = node.name, %version, "updated");
        self.outcomes.add(1, &[success_label()]);
        self.recorder.normal(node, "Updated", &format!("runs {version}"));
        if self.notifies_each_node {
            self.notifier.send(Notification {
                event: "NodeUpdated",
                version: Some(version),
                policy,
                node: Some(node.name),
                message: format!("{} now runs Bottlerocket {version}", node.name),
            });
        }
    }

    /// Reports an update that failed or was cancelled. A cancelled one needs nobody, so it sends no notification.
    pub fn update_failed(&self, node: NodeRef, policy: Option<&str>, version: &Version, failure: &Failure) {
        let cause = failure.cause;
        let message = failure.message.as_str();
        let reason = format!("Update{cause:?}");
        self.outcomes.add(1, &[failure_label(cause)]);
        if !cause.is_setback() {
            self.recorder.normal(node, &reason, message);
            tracing::info!(node = node.name, ?cause, "cancelled: {message}");
            return;
        }

        self.recorder.warning(node, &reason, message);
        tracing::warn!(node = node.name, ?cause, "not updated: {message}");
        if matches!(cause, Cause::Blocked | Cause::DrainTimedOut) {
            self.notify_blocked(node, policy, version, message);
        } else {
            self.notifier.send(Notification {
                event: "NodeFailed",
                version: Some(version),
                policy,
                node: Some(node.name),
                message: format!("Bottlerocket {version} has failed on {}: {message}", node.name),
            });
        }
    }

    /// Reports the end of an attempt at a reboot or at maintenance.
    pub fn operation_ended(
        &self,
        node: NodeRef,
        policy: Option<&str>,
        type_: OperationType,
        failure: Option<&Failure>,
    ) {
        let noun = type_.noun();
        let outcome = failure.map_or_else(success_label, |failure| failure_label(failure.cause));
        self.operation_outcomes.add(1, &[type_label(type_), outcome]);
        let Some(Failure { cause, message, .. }) = failure else {
            tracing::info!(node = node.name, "back in service after its {noun}");
            self.recorder.normal(node, &format!("{type_}Succeeded"), &format!("back in service after its {noun}"));
            if self.notifies_each_node {
                self.notifier.send(Notification {
                    event: "OperationSucceeded",
                    version: None,
                    policy,
                    node: Some(node.name),
                    message: format!("{} is back in service after its {noun}", node.name),
                });
            }
            return;
        };

        let reason = format!("{type_}{cause:?}");
        if !cause.is_setback() {
            tracing::info!(node = node.name, ?cause, "the {noun} is cancelled: {message}");
            self.recorder.normal(node, &reason, message);
            return;
        }
        tracing::warn!(node = node.name, ?cause, "the {noun} has failed: {message}");
        self.recorder.warning(node, &reason, message);
        self.notifier.send(Notification {
            event: "OperationFailed",
            version: None,
            policy,
            node: Some(node.name),
            message: format!("The {noun} of {} has failed: {message}", node.name),
        });
    }

    pub fn notify_blocked(&self, node: NodeRef, policy: Option<&str>, version: &Version, why: &str) {
        self.notifier.send(Notification {
            event: "NodeBlocked",
            version: Some(version),
            policy,
            node: Some(node.name),
            message: format!("Bottlerocket {version} is blocked on {}: {why}", node.name),
        });
    }
}

fn type_label(type_: OperationType) -> KeyValue {
    KeyValue::new("type", type_.to_string())
}

fn success_label() -> KeyValue {
    KeyValue::new("outcome", "Succeeded")
}

fn failure_label(cause: Cause) -> KeyValue {
    KeyValue::new("outcome", format!("{cause:?}"))
}
