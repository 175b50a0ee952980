//! Runs the agent's real decisions against a simulated host and the model of the cluster.
//!
//! The Node, the shadow and the host go in. The agent's actions come out as changes to those three.

use std::{cell::RefCell, rc::Rc, task::Poll};

use agent::{
    attempt::{Action, Agent, OperationOrders, Orders, Outcome, Timing},
    driver::{Driver, HostError, bottlerocket::Bottlerocket, linux::Linux},
};
use kube::ResourceExt;
use models::{
    linux,
    marks::{Mark, Marks},
    names,
    protocol::{DrainProgress, SavedSettings},
    shadow::{BottlerocketShadow, BottlerocketShadowStatus, Cause},
    time::{Span, Time},
};

use super::{cluster::Cluster, drain::Drain, power::HostTimers};

/// Checks for updates are rare, since weeks of them would be most of a simulation's work. A new release restarts the
/// agents, which then check at once.
const TIMING: Timing = Timing { check_interval: Span::minutes(3 * 24 * 60), reboot_retry: Span::minutes(2) };
/// The time from one action of an agent to its next.
const LATENCY: Span = Span::millis(10);
/// How long an agent waits after a request to drain has failed.
const DRAIN_RETRY: Span = Span::seconds(1);

/// A driver, with the model's stand-in for its I/O half.
pub(super) trait SimulatedDriver: Driver {
    /// Lets the agent `decide` on what it would read from its host.
    fn observe<T>(
        cluster: &mut Cluster,
        node: usize,
        host_timers: &mut HostTimers,
        decide: impl FnOnce(Result<&Self::Host, &HostError>) -> T,
    ) -> T;

    /// Performs a command or a reboot.
    fn act(
        action: Action<Self::Command>,
        cluster: &mut Cluster,
        node: usize,
        host_timers: &mut HostTimers,
    ) -> Option<Outcome<Self::CommandResult>>;

    fn see_saved_settings(&mut self, _saved: SavedSettings) {}

    fn see_shadow(&mut self, _shadow: Option<&BottlerocketShadow>) {}
}

/// One run of an agent's process, for any kind of host.
pub(super) trait Process {
    fn wake_at(&self) -> Time;

    /// Takes in what the agent's watches of its Node, its shadow and its operation show.
    fn watch(&mut self, cluster: &Cluster, node: usize);

    /// Continues the drain if there is one, and otherwise does what the agent decides.
    fn step(&mut self, shared: &Rc<RefCell<Cluster>>, node: usize, host_timers: &mut HostTimers);
}

pub(super) fn start(cluster: &Cluster, node: usize) -> Box<dyn Process> {
    if cluster.nodes[node].linux.is_some() {
        Box::new(AgentProcess::<Linux>::start(cluster, node))
    } else {
        Box::new(AgentProcess::<Bottlerocket>::start(cluster, node))
    }
}

struct AgentProcess<D> {
    agent: Agent<D>,
    /// The request to drain that the agent is waiting for.
    drain: Option<Drain>,
    wake_at: Time,
    orders: Orders,
    /// The resource version of the Node that `orders` come from.
    node_version: Option<String>,
    /// The resource version of the shadow that `orders` come from.
    shadow_version: Option<String>,
    /// The resource version of the operation that `orders` come from.
    operation_version: Option<String>,
    /// The saved settings that were last seen on the Node.
    saved_settings: Option<SavedSettings>,
}

impl<D: SimulatedDriver> Process for AgentProcess<D> {
    fn wake_at(&self) -> Time {
        self.drain.as_ref().map_or(self.wake_at, Drain::wake_at)
    }

    fn watch(&mut self, cluster: &Cluster, node: usize) {
        self.watch_node(cluster, node);
        self.watch_shadow(cluster, node);
        self.watch_operation(cluster, node);
    }

    fn step(&mut self, shared: &Rc<RefCell<Cluster>>, node: usize, host_timers: &mut HostTimers) {
        let now = shared.borrow().now;
        self.wake_at = now + LATENCY;
        if self.drain.is_some() {
            self.poll_drain(shared, node, now);
        } else {
            self.decide_and_act(shared, node, host_timers, now);
        }
    }
}

impl<D: SimulatedDriver> AgentProcess<D> {
    fn start(cluster: &Cluster, node: usize) -> Self {
        let status = cluster.nodes[node].shadow.as_ref().and_then(|shadow| shadow.status.as_ref());
        Self {
            agent: Agent::resume(status, cluster.now),
            drain: None,
            wake_at: cluster.now,
            orders: Orders::default(),
            node_version: None,
            shadow_version: None,
            operation_version: None,
            saved_settings: None,
        }
    }

    fn watch_operation(&mut self, cluster: &Cluster, node: usize) {
        let machine = &cluster.nodes[node];
        let version = machine.operation.as_ref().and_then(|operation| operation.metadata.resource_version.as_ref());
        if self.operation_version.as_ref() == version {
            return;
        }
        self.operation_version = version.cloned();
        let orders = machine
            .operation
            .as_ref()
            .map(|operation| OperationOrders::of(operation, &machine.name, machine.boot_id()));
        let orders = orders.unwrap_or_default();
        if self.orders.operation.spec != orders.spec {
            self.drain = None;
        }
        self.orders.operation = orders;
        self.wake_soon(cluster.now);
    }

    fn watch_node(&mut self, cluster: &Cluster, node: usize) {
        let object = &cluster.nodes[node].node;
        if self.node_version == object.metadata.resource_version {
            return;
        }
        self.node_version = object.resource_version();

        let marks = Marks::of(object).unwrap_or_default();
        let drain = marks.record.drain.as_ref();
        let uncordoned = drain.filter(|drain| drain.cordoned_at.is_some() && !marks.has(Mark::Cordon));
        self.orders.uncordoned = uncordoned.map(|drain| drain.attempt.clone());

        let info = object.status.as_ref().and_then(|status| status.node_info.as_ref());
        self.orders.boot_id = info.map(|info| info.boot_id.clone()).unwrap_or_default();

        if let Some(saved) = &marks.record.host_settings
            && self.saved_settings.as_ref() != Some(saved)
        {
            self.agent.driver_mut().see_saved_settings(saved.clone());
        }
        self.saved_settings = marks.record.host_settings;
        self.wake_soon(cluster.now);
    }

    fn watch_shadow(&mut self, cluster: &Cluster, node: usize) {
        let shadow = cluster.nodes[node].shadow.as_ref();
        let version = shadow.and_then(|shadow| shadow.metadata.resource_version.as_ref());
        if self.shadow_version.as_ref() == version {
            return;
        }
        self.shadow_version = version.cloned();

        let status = shadow.and_then(|shadow| shadow.status.as_ref());
        self.agent.see_status(status);
        self.agent.driver_mut().see_shadow(shadow);
        self.orders.commit = status.and_then(|status| status.commit.clone());

        let spec = shadow.map(|shadow| &shadow.spec);
        if self.orders.spec.as_ref() != spec {
            self.orders.spec = spec.cloned();
            // An agent abandons its request to drain when the spec changes.
            self.drain = None;
            self.wake_soon(cluster.now);
        }
    }

    fn wake_soon(&mut self, now: Time) {
        self.wake_at = self.wake_at.min(now + LATENCY);
    }

    fn poll_drain(&mut self, shared: &Rc<RefCell<Cluster>>, node: usize, now: Time) {
        let Some(drain) = &mut self.drain else { return };
        let Poll::Ready(answer) = drain.poll() else { return };
        self.drain = None;
        let Ok(progress) = answer else {
            self.wake_at = now + DRAIN_RETRY;
            return;
        };
        let Some(progress) = progress else {
            self.agent.learn(Outcome::Emptied, now);
            return;
        };

        if matches!(progress, DrainProgress::Failed(_) | DrainProgress::Committed(_)) {
            let timed_out =
                matches!(&progress, DrainProgress::Failed(failure) if failure.cause == Cause::DrainTimedOut);
            shared.borrow_mut().check_end_of_drain(node, timed_out);
        }
        self.agent.learn(Outcome::Drain(progress), now);
    }

    fn decide_and_act(&mut self, shared: &Rc<RefCell<Cluster>>, node: usize, host_timers: &mut HostTimers, now: Time) {
        let cluster = &mut *shared.borrow_mut();
        let action = D::observe(cluster, node, host_timers, |host| self.agent.next(&self.orders, host, TIMING, now));
        let is_write = match &action {
            Action::Execute(command) => D::is_write(command),
            other => matches!(other, Action::Report(_) | Action::Answer(_)),
        };
        if is_write {
            cluster.check_write(node);
        }

        let outcome = match action {
            Action::Wait(until) => {
                // Polls of a busy host are skipped, since each would only find it still busy.
                let host_free_at = host_timers.busy_until().unwrap_or(now);
                self.wake_at = self.wake_at.max(until).max(host_free_at);
                None
            }
            Action::Drain(attempt) => {
                cluster.check_host_is_quiet(node, "a commit");
                self.drain = Some(Drain::start(shared.clone(), node, attempt, true, now));
                None
            }
            Action::Empty(attempt) => {
                cluster.check_host_is_quiet(node, "a drain");
                self.drain = Some(Drain::start(shared.clone(), node, attempt, false, now));
                None
            }
            Action::Answer(uid) => {
                cluster.answer_operation(node, &uid);
                None
            }
            Action::Report(status) => store_report(cluster, node, *status),
            action => D::act(action, cluster, node, host_timers),
        };
        if let Some(outcome) = outcome {
            self.agent.learn(outcome, now);
        }
    }
}

/// Whether the agent's DaemonSet selects a node.
pub(super) fn is_wanted(cluster: &Cluster, node: usize) -> bool {
    let labels = cluster.nodes[node].node.labels();
    let is_kept = labels.contains_key(names::KEEP_AGENT_LABEL);
    match cluster.nodes[node].linux {
        Some(_) => linux::is_linux_node(labels),
        None => labels.contains_key(names::INTERFACE_LABEL) || is_kept,
    }
}

/// Stores a report as the apiserver would. There is no outcome if the shadow is gone, or has a later report.
fn store_report<R>(cluster: &mut Cluster, node: usize, status: BottlerocketShadowStatus) -> Option<Outcome<R>> {
    let mut is_stored = false;
    cluster.edit_shadow(node, |shadow| is_stored = shadow.status.get_or_insert_default().take_report(status));
    if is_stored { Some(Outcome::Reported) } else { None }
}
