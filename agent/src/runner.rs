//! The agent's loop: observe the host and the cluster, let [`Agent`] decide, and perform its action.
//!
//! The settings and a driver's I/O half go in. Requests to the host and the apiserver, logs and traces come out.

use std::rc::Rc;

use models::{
    protocol::{self, DrainProgress, DrainRequest, OperationAnswer},
    shadow::BottlerocketShadowStatus,
    time::{Span, Time},
};
use reqwest::Method;
use serde::de::IgnoredAny;
use service::{RetryBackoff, describe, now, traces::Trace};

use crate::{
    apiserver::Apiserver,
    attempt::{Action, Agent, Outcome, Timing},
    driver::{Driver, DriverIo, HostError},
    probes::Probes,
    settings::Settings,
    view::{NodeSummary, View},
    watches::Watches,
};

/// How long the agent waits for its watch to show a shadow that it has asked for, before it asks again.
const SHADOW_CREATION_WAIT: Span = Span::seconds(30);

struct Runner<D, Io> {
    settings: Settings,
    check_interval: Span,
    agent: Agent<D>,
    host: Io,
    apiserver: Apiserver,
    watches: Watches,
    probes: Rc<Probes>,
    apiserver_backoff: RetryBackoff,
    /// This backoff only limits how often errors are logged. The agent decides when to observe the host again.
    host_backoff: RetryBackoff,
    /// The view of the agent's last decision.
    previous_view: View,
    traced_command: Option<TracedCommand>,
}

/// A command that is running on the host, and becomes a span when it ends.
struct TracedCommand {
    trace: Trace,
    name: String,
    started_at: Time,
}

/// Runs the agent until it is asked to stop.
pub(crate) async fn run<D: Driver>(
    settings: Settings,
    check_interval: Span,
    host: impl DriverIo<D>,
) -> anyhow::Result<()> {
    let work = async {
        let mut runner = Runner::start(settings, check_interval, host).await?;
        loop {
            runner.run_once().await;
        }
    };
    tokio::select! {
        failed = work => failed,
        // Every step is safe to repeat, so there is nothing to finish first.
        stopped = service::terminated() => stopped,
    }
}

impl<D: Driver, Io: DriverIo<D>> Runner<D, Io> {
    /// Connects, waits for the first look at each watched object, and resumes from the shadow's status.
    async fn start(settings: Settings, check_interval: Span, host: Io) -> anyhow::Result<Self> {
        let client = service::client::connect(settings.common.kubeconfig.as_deref()).await?;
        let apiserver = Apiserver::new(&settings, client.clone());
        let mut watches = Watches::start(&client, &settings.common.namespace, &settings.node_name);
        let probes = Probes::serve(&settings)?;

        while watches.view.node.is_none() || !watches.view.shadow_known || !watches.view.operation_known {
            wait_for_usable_view(&mut watches).await;
        }
        let agent = resume_agent(&watches.view);
        tracing::info!(node = settings.node_name, "started");

        Ok(Self {
            settings,
            check_interval,
            agent,
            host,
            apiserver,
            watches,
            probes,
            apiserver_backoff: RetryBackoff::new("reach the apiserver"),
            host_backoff: RetryBackoff::new("use the host's API"),
            previous_view: View::default(),
            traced_command: None,
        })
    }

    async fn run_once(&mut self) {
        let observed = self.observe_host().await;
        self.watches.catch_up();
        let view = self.watches.view.clone();
        let node = match &view.node {
            Some(node) if view.read_error().is_none() => node,
            _ => {
                wait_for_usable_view(&mut self.watches).await;
                return;
            }
        };

        self.pass_on_changes(&view);
        let timing = Timing {
            check_interval: service::jittered(self.check_interval),
            reboot_retry: self.settings.reboot_retry_interval,
        };
        let action = self.agent.next(&view.orders_for_this_node(), observed.as_ref(), timing, now());
        if self.agent.has_reported() {
            self.probes.set_ready();
        }
        log_action(&action, Io::log);

        let is_host_busy = observed.as_ref().is_ok_and(Io::is_busy);
        if !is_host_busy {
            self.end_command_span();
        }
        self.trace_action(&action, &view, node).await;

        match self.perform(action, &view, node).await {
            Ok(Some(outcome)) => self.learn(outcome),
            Ok(None) => {}
            Err(error) => {
                let delay = self.apiserver_backoff.failed(&describe(error.as_ref()));
                self.watches.changed_or_deadline(now() + delay).await;
            }
        }
        self.previous_view = view;
    }

    async fn observe_host(&mut self) -> Result<D::Host, HostError> {
        let observed = self.host.observe().await;
        match &observed {
            Ok(_) => self.host_backoff.succeeded(),
            Err(error) => {
                self.host_backoff.failed(&error.to_string());
            }
        }
        let is_reachable = !matches!(observed, Err(HostError::Unreachable(_)));
        self.probes.record_socket(is_reachable);
        observed
    }

    /// Shows the agent and its driver what has changed in the cluster since its last decision.
    fn pass_on_changes(&mut self, view: &View) {
        let previous = &self.previous_view;
        let shadow_came_or_went = view.orders.spec.is_some() != previous.orders.spec.is_some();
        if shadow_came_or_went || view.status != previous.status {
            self.agent.see_status(view.status.as_ref());
        }
        Io::pass_on_changes(self.agent.driver_mut(), previous, view);
    }

    fn end_command_span(&mut self) {
        if let Some(traced) = self.traced_command.take() {
            traced.trace.span(&traced.name, traced.started_at, now(), None);
        }
    }

    /// Traces an action that belongs to an order.
    async fn trace_action(&mut self, action: &Action<D::Command>, view: &View, node: &NodeSummary) {
        let Some(order) = view.orders.spec.as_ref().and_then(|spec| spec.order()) else { return };
        match action {
            Action::Execute(command) if let Some(name) = Io::span_name(command) => {
                let trace = Trace::of(&self.settings.node_name, &node.uid, &order.version);
                self.traced_command = Some(TracedCommand { trace, name, started_at: now() });
            }
            // The reboot ends this process with no warning.
            Action::Reboot => service::traces::flush().await,
            _ => {}
        }
    }

    /// Performs an action, and returns its outcome if it has one. An error is a failed request to the apiserver.
    async fn perform(
        &mut self,
        action: Action<D::Command>,
        view: &View,
        node: &NodeSummary,
    ) -> anyhow::Result<Option<Outcome<D::CommandResult>>> {
        match action {
            Action::Wait(_) if view.orders.spec.is_none() && node.needs_shadow => {
                self.create_shadow(&node.uid).await?;
                Ok(None)
            }
            Action::Wait(until) => {
                self.watches.changed_or_deadline(until).await;
                Ok(None)
            }
            Action::Report(status) => {
                self.apiserver.call::<IgnoredAny>(&node.uid, Method::PUT, protocol::SHADOW, &status).await?;
                Ok(Some(Outcome::Reported))
            }
            Action::Answer(uid) => {
                let mut answer = OperationAnswer::default();
                answer.uid = uid;
                self.apiserver.call::<IgnoredAny>(&node.uid, Method::POST, protocol::ANSWER_OPERATION, &answer).await?;
                Ok(None)
            }
            Action::Drain(attempt) => self.drain(&node.uid, protocol::ADVANCE_DRAIN, attempt).await,
            Action::Empty(attempt) => self.drain(&node.uid, protocol::EMPTY_NODE, attempt).await,
            Action::Execute(command) => {
                let result = self.host.execute(command, &mut self.apiserver, &node.uid).await?;
                Ok(Some(Outcome::Executed(result)))
            }
            Action::Reboot => {
                let answer = self.host.reboot().await;
                Ok(Some(Outcome::Reboot(answer)))
            }
        }
    }

    async fn create_shadow(&mut self, node_uid: &str) -> anyhow::Result<()> {
        self.apiserver.call::<IgnoredAny>(node_uid, Method::POST, protocol::SHADOW, &()).await?;
        self.watches.changed_or_deadline(now() + SHADOW_CREATION_WAIT).await;
        Ok(())
    }

    /// Has the apiserver continue the drain. A change of the spec abandons the request, which then has no outcome.
    async fn drain(
        &mut self,
        node_uid: &str,
        route: &str,
        attempt: String,
    ) -> anyhow::Result<Option<Outcome<D::CommandResult>>> {
        let request = DrainRequest { attempt };
        let call = self.apiserver.call::<Option<DrainProgress>>(node_uid, Method::POST, route, &request);
        tokio::select! {
            progress = call => Ok(Some(progress?.map_or(Outcome::Emptied, Outcome::Drain))),
            () = self.watches.spec_changed() => Ok(None),
        }
    }

    fn learn(&mut self, outcome: Outcome<D::CommandResult>) {
        let apiserver_answered = match &outcome {
            Outcome::Reported | Outcome::Drain(_) | Outcome::Emptied => true,
            Outcome::Executed(result) => Io::is_from_apiserver(result),
            Outcome::Reboot(_) => false,
        };
        if apiserver_answered {
            self.apiserver_backoff.succeeded();
        }
        self.agent.learn(outcome, now());
    }
}

fn resume_agent<D: Driver>(view: &View) -> Agent<D> {
    let has_shadow = view.orders_for_this_node().spec.is_some();
    if has_shadow && let Some(status) = &view.status {
        return Agent::resume(Some(status), now());
    }
    // A report needs a version. With the kubelet's, the agent can report even a host that it cannot reach.
    let version = view.node.as_ref().and_then(|node| node.version.as_ref());
    let status = version.map(BottlerocketShadowStatus::running);
    Agent::resume(status.as_ref(), now())
}

/// Waits for the next change to a view that the agent cannot act on, after logging what cannot be read.
async fn wait_for_usable_view(watches: &mut Watches) {
    if let Some(error) = watches.view.read_error() {
        tracing::warn!("the agent leaves its host as it is, since {error}");
    }
    watches.changed().await;
}

fn log_action<Command>(action: &Action<Command>, log_command: fn(&Command)) {
    match action {
        Action::Wait(_) => {}
        Action::Answer(uid) => tracing::debug!(uid, "answering the NodeOperation"),
        Action::Drain(attempt) | Action::Empty(attempt) => tracing::debug!(attempt, "asking for the drain"),
        Action::Execute(command) => log_command(command),
        Action::Reboot => tracing::info!("asking the host to reboot"),
        Action::Report(status) => log_report(status),
    }
}

fn log_report(status: &BottlerocketShadowStatus) {
    let progress = status.agent.as_ref().and_then(|report| report.progress.as_ref());
    match progress.and_then(|progress| progress.failure.as_ref()) {
        Some(failure) => tracing::info!(cause = ?failure.cause, "giving up: {}", failure.message),
        None => tracing::debug!(?status, "reporting"),
    }
}
