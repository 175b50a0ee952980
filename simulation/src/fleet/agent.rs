//! Runs the agent's real decisions against a simulated host and the model of the cluster.
//!
//! The Node, the shadow and the host go in. The agent's actions come out as changes to those three.

use std::{cell::RefCell, rc::Rc, task::Poll};

use agent::{
    attempt::{Action, Agent, OperationOrders, Orders, Outcome, Timing},
    driver::bottlerocket::{Bottlerocket, Command, CommandResult},
    host::{Host as ObservedHost, HostError, Status},
};
use kube::ResourceExt;
use models::{
    marks::{Mark, Marks},
    names,
    protocol::{DrainProgress, HostSettings, SavedSettings},
    shadow::{BottlerocketShadowStatus, Cause},
    time::{Span, Time},
};
use serde_json::json;

use super::{cluster::Cluster, drain::Drain, power::HostTimers};
use crate::host::{Host, Reply};

/// Checks for updates are rare, since weeks of them would be most of a simulation's work. A new release restarts the
/// agents, which then check at once.
const TIMING: Timing = Timing { check_interval: Span::minutes(3 * 24 * 60), reboot_retry: Span::minutes(2) };
/// The time from one action of an agent to its next.
const LATENCY: Span = Span::millis(10);
/// How long an agent waits after a request to drain has failed.
const DRAIN_RETRY: Span = Span::seconds(1);

/// One run of the agent's process.
pub(super) struct Process {
    agent: Agent<Bottlerocket>,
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

impl Process {
    pub fn start(cluster: &Cluster, node: usize) -> Self {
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

    pub fn wake_at(&self) -> Time {
        self.drain.as_ref().map_or(self.wake_at, Drain::wake_at)
    }

    /// Takes in what the agent's watches of its Node, its shadow and its operation show.
    pub fn watch(&mut self, cluster: &Cluster, node: usize) {
        self.watch_node(cluster, node);
        self.watch_shadow(cluster, node);
        self.watch_operation(cluster, node);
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
            self.agent.driver_mut().see_saved(saved.clone());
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

    /// Continues the drain if there is one, and otherwise does what the agent decides.
    pub fn step(&mut self, shared: &Rc<RefCell<Cluster>>, node: usize, host_timers: &mut HostTimers) {
        let now = shared.borrow().now;
        self.wake_at = now + LATENCY;
        if self.drain.is_some() {
            self.poll_drain(shared, node, now);
        } else {
            self.decide_and_act(shared, node, host_timers, now);
        }
    }

    fn poll_drain(&mut self, shared: &Rc<RefCell<Cluster>>, node: usize, now: Time) {
        let Some(drain) = &mut self.drain else { return };
        let Poll::Ready(answer) = drain.poll() else { return };
        self.drain = None;
        let Ok(progress) = answer else {
            self.wake_at = now + DRAIN_RETRY;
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
        let observed = host_timers.observed.get_or_insert_with(|| observe(&mut cluster.nodes[node].host));
        let action = self.agent.next(&self.orders, observed.as_ref(), TIMING, now);
        if is_write(&action) {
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
                self.drain = Some(Drain::start(shared.clone(), node, attempt, now));
                None
            }
            Action::Answer(uid) => {
                cluster.answer_operation(node, &uid);
                None
            }
            Action::Report(status) => store_report(cluster, node, *status),
            Action::Execute(Command::Save(new)) => {
                // Settings that are already saved stay.
                Some(edit_saved_settings(cluster, node, |saved| saved.or(Some(new))))
            }
            Action::Execute(Command::Forget(old)) => {
                Some(edit_saved_settings(cluster, node, |saved| saved.filter(|saved| *saved != old)))
            }
            action => act_on_host(action, |method, path, body| host_timers.request(cluster, node, method, path, body)),
        };
        if let Some(outcome) = outcome {
            self.agent.learn(outcome, now);
        }
    }
}

/// Whether the agent's DaemonSet selects a node.
pub(super) fn is_wanted(cluster: &Cluster, node: usize) -> bool {
    let labels = cluster.nodes[node].node.labels();
    labels.contains_key(names::INTERFACE_LABEL) || labels.contains_key(names::KEEP_AGENT_LABEL)
}

fn is_write(action: &Action<Command>) -> bool {
    matches!(
        action,
        Action::Report(_)
            | Action::Answer(_)
            | Action::Execute(Command::Save(_) | Command::Forget(_) | Command::Set(_))
    )
}

/// Stores a report as the apiserver would. There is no outcome if the shadow is gone, or has a later report.
fn store_report(
    cluster: &mut Cluster,
    node: usize,
    status: BottlerocketShadowStatus,
) -> Option<Outcome<CommandResult>> {
    let mut is_stored = false;
    cluster.edit_shadow(node, |shadow| is_stored = shadow.status.get_or_insert_default().take_report(status));
    if is_stored { Some(Outcome::Reported) } else { None }
}

/// Changes the host settings that are saved on the Node, as the apiserver would.
fn edit_saved_settings(
    cluster: &mut Cluster,
    node: usize,
    edit: impl FnOnce(Option<SavedSettings>) -> Option<SavedSettings>,
) -> Outcome<CommandResult> {
    let object = &cluster.nodes[node].node;
    let marks = Marks::of(object).unwrap_or_default();
    let mut edited = marks.clone();
    edited.record.host_settings = edit(edited.record.host_settings);
    let patch = marks.patch(&edited, &object.resource_version().unwrap_or_default());
    cluster.patch_node(node, &patch);
    Outcome::Executed(CommandResult::Saved(edited.record.host_settings))
}

/// Performs an action that goes to the host, and returns `None` for any other action.
///
/// `request` takes a method, a path and a body. It returns the host's reply, or `None` if the reply is lost.
pub fn act_on_host(
    action: Action<Command>,
    mut request: impl FnMut(&str, &str, &[u8]) -> Option<Reply>,
) -> Option<Outcome<CommandResult>> {
    match action {
        Action::Execute(Command::Run(command)) => {
            let answer = check_reply(request("POST", command.path(), b""));
            Some(Outcome::Executed(CommandResult::Started(command, answer)))
        }
        Action::Execute(Command::Set(settings)) => {
            let body = json!({
                "updates": {"version-lock": settings.version_lock, "ignore-waves": settings.ignore_waves},
            });
            let mut answer = check_reply(request("PATCH", "/settings", body.to_string().as_bytes()));
            if answer.is_ok() {
                answer = check_reply(request("POST", "/tx/commit_and_apply", b""));
            }
            Some(Outcome::Executed(CommandResult::Set(answer)))
        }
        Action::Reboot => {
            let answer = check_reply(request("POST", "/actions/reboot", b""));
            Some(Outcome::Reboot(answer))
        }
        _ => None,
    }
}

fn check_reply(reply: Option<Reply>) -> Result<(), HostError> {
    let Some(reply) = reply else {
        return Err(HostError::NoAnswer("the answer was lost".into()));
    };
    match reply.code {
        200..300 => Ok(()),
        423 => Err(HostError::Busy),
        code => Err(HostError::Refused(code.to_string())),
    }
}

/// What the agent would read from a host.
pub fn observe(host: &mut Host) -> Result<ObservedHost, HostError> {
    let unreadable = |error: serde_json::Error| HostError::Refused(error.to_string());

    let os_reply = host.request("GET", "/os", b"");
    let os = serde_json::from_str(&os_reply.body).map_err(unreadable)?;

    let status_reply = host.request("GET", "/updates/status", b"");
    let status = match status_reply.code {
        423 => None,
        404 => Some(Status::default()),
        _ => Some(serde_json::from_str(&status_reply.body).map_err(unreadable)?),
    };

    let settings =
        HostSettings { version_lock: host.settings.version_lock.clone(), ignore_waves: host.settings.ignore_waves };
    Ok(ObservedHost { os, settings, status })
}
