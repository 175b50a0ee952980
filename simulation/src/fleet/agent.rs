//! The agent's decisions, run against a simulated host and the model of the cluster.

use std::{cell::RefCell, rc::Rc, task::Poll};

use agent::{
    host::{Host as Observed, HostError, Status},
    machine::{Action, Agent, Orders, Outcome, Timing},
};
use kube::ResourceExt;
use models::{
    marks::{Mark, Marks},
    names,
    protocol::{DrainProgress, HostSettings, SavedSettings},
    shadow::Cause,
    time::{Span, Time},
};
use serde_json::json;

use super::{cluster::Cluster, drain::Drain, power::Hardware};
use crate::host::{Host, Reply};

/// Checks are rare, since weeks of them would be most of the work. A new release restarts the agents, which then check.
const TIMING: Timing = Timing { check_interval: Span::minutes(3 * 24 * 60), reboot_retry: Span::minutes(2) };
/// From one action of an agent to its next.
const LATENCY: Span = Span::millis(10);

/// One run of the agent's process.
pub(super) struct Process {
    agent: Agent,
    drain: Option<Drain>,
    wake_at: Time,
    orders: Orders,
    /// The versions of the Node and the shadow that `orders` come from.
    seen: (Option<String>, Option<String>),
    saved: Option<SavedSettings>,
}

impl Process {
    pub fn start(cluster: &Cluster, node: usize) -> Self {
        let status = cluster.nodes[node].shadow.as_ref().and_then(|shadow| shadow.status.as_ref());
        Self {
            agent: Agent::resume(status, cluster.now),
            drain: None,
            wake_at: cluster.now,
            orders: Orders::default(),
            seen: (None, None),
            saved: None,
        }
    }

    pub fn wake_at(&self) -> Time {
        self.drain.as_ref().map_or(self.wake_at, Drain::wake_at)
    }

    /// Takes in what the agent's watches of its Node and its shadow show.
    pub fn watch(&mut self, cluster: &Cluster, node: usize) {
        let machine = &cluster.nodes[node];
        let shadow = machine.shadow.as_ref();
        let mut changed = false;
        if self.seen.0 != machine.node.metadata.resource_version {
            self.seen.0 = machine.node.resource_version();
            let marks = Marks::of(&machine.node).unwrap_or_default();
            let drain = marks.record.drain.as_ref();
            let lifted = drain.filter(|drain| drain.cordoned_at.is_some() && !marks.has(Mark::Cordon));
            self.orders.uncordoned = lifted.map(|drain| drain.attempt.clone());
            let info = machine.node.status.as_ref().and_then(|status| status.node_info.as_ref());
            self.orders.boot_id = info.map(|info| info.boot_id.clone()).unwrap_or_default();
            if let Some(saved) = marks.record.host_settings.as_ref().filter(|saved| self.saved.as_ref() != Some(saved))
            {
                self.agent.see_saved(saved.clone());
            }
            self.saved = marks.record.host_settings;
            changed = true;
        }
        if self.seen.1.as_ref() != shadow.and_then(|shadow| shadow.metadata.resource_version.as_ref()) {
            self.seen.1 = shadow.and_then(ResourceExt::resource_version);
            let status = shadow.and_then(|shadow| shadow.status.as_ref());
            self.agent.see_status(status);
            self.orders.commit = status.and_then(|status| status.commit.clone());
            if self.orders.spec.as_ref() != shadow.map(|shadow| &shadow.spec) {
                self.orders.spec = shadow.map(|shadow| shadow.spec.clone());
                // An agent walks away from its drain when its orders change.
                self.drain = None;
                changed = true;
            }
        }
        if changed {
            self.wake_at = self.wake_at.min(cluster.now + LATENCY);
        }
    }

    /// Carries on with the drain, or else does what the agent decides.
    pub fn step(&mut self, shared: &Rc<RefCell<Cluster>>, node: usize, hardware: &mut Hardware) {
        let now = shared.borrow().now;
        self.wake_at = now + LATENCY;
        if let Some(drain) = &mut self.drain {
            if let Poll::Ready(answer) = drain.poll() {
                self.drain = None;
                if let Ok(end @ (DrainProgress::Failed(_) | DrainProgress::Committed(_))) = &answer {
                    let timed_out =
                        matches!(end, DrainProgress::Failed(failure) if failure.cause == Cause::DrainTimedOut);
                    shared.borrow_mut().check_end_of_drain(node, timed_out);
                }
                match answer {
                    Ok(progress) => self.agent.learn(Outcome::Drain(progress), now),
                    Err(_) => self.wake_at = now + Span::seconds(1),
                }
            }
            return;
        }

        let cluster = &mut *shared.borrow_mut();
        let observed = hardware.observed.get_or_insert_with(|| observe(&mut cluster.nodes[node].host));
        let action = self.agent.next(&self.orders, observed.as_ref(), TIMING, now);
        if matches!(action, Action::Report(_) | Action::Save(_) | Action::Forget(_) | Action::Set(_)) {
            cluster.check_write(node);
        }
        let outcome = match action {
            Action::Wait(until) => {
                // Polls of a busy host are left out, since each would only find it still busy.
                self.wake_at = until.max(hardware.busy_until().unwrap_or(now)).max(self.wake_at);
                None
            }
            Action::Drain(attempt) => {
                self.drain = Some(Drain::start(shared.clone(), node, attempt, now));
                None
            }
            Action::Report(status) => {
                let mut taken = false;
                cluster.edit_shadow(node, |shadow| taken = shadow.status.get_or_insert_default().take_report(*status));
                taken.then_some(Outcome::Reported)
            }
            Action::Save(new) => Some(edit_saved(cluster, node, |saved| saved.or(Some(new)))),
            Action::Forget(old) => Some(edit_saved(cluster, node, |saved| saved.filter(|saved| *saved != old))),
            action => act_on_host(action, |method, path, body| hardware.request(cluster, node, method, path, body)),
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

fn edit_saved(
    cluster: &mut Cluster,
    node: usize,
    edit: impl FnOnce(Option<SavedSettings>) -> Option<SavedSettings>,
) -> Outcome {
    let object = &cluster.nodes[node].node;
    let marks = Marks::of(object).unwrap_or_default();
    let mut next = marks.clone();
    next.record.host_settings = edit(next.record.host_settings);
    let patch = marks.patch(&next, &object.resource_version().unwrap_or_default());
    cluster.patch_node(node, &patch);
    Outcome::Saved(next.record.host_settings)
}

/// Carries out an action that concerns the host, through `request`. Any other action gives `None`.
pub fn act_on_host(action: Action, mut request: impl FnMut(&str, &str, &[u8]) -> Option<Reply>) -> Option<Outcome> {
    let mut ask = |method, path: &str, body: &str| match request(method, path, body.as_bytes()).map(|reply| reply.code)
    {
        None => Err(HostError::NoAnswer("the answer was lost".into())),
        Some(200..300) => Ok(()),
        Some(423) => Err(HostError::Busy),
        Some(code) => Err(HostError::Refused(code.to_string())),
    };
    match action {
        Action::Run(command) => {
            let noun = if command.name() == "refresh" { "updates" } else { "update" };
            Some(Outcome::Ran(command, ask("POST", &format!("/actions/{}-{noun}", command.name()), "")))
        }
        Action::Set(wanted) => {
            let body = json!({"updates": {"version-lock": wanted.version_lock, "ignore-waves": wanted.ignore_waves}});
            let patched = ask("PATCH", "/settings", &body.to_string());
            Some(Outcome::Set(patched.and_then(|()| ask("POST", "/tx/commit_and_apply", ""))))
        }
        Action::Reboot => Some(Outcome::Reboot(ask("POST", "/actions/reboot", ""))),
        _ => None,
    }
}

/// What the agent would read from a host.
pub fn observe(host: &mut Host) -> Result<Observed, HostError> {
    let unreadable = |error: serde_json::Error| HostError::Refused(error.to_string());
    let os = serde_json::from_str(&host.request("GET", "/os", b"").body).map_err(unreadable)?;
    let reply = host.request("GET", "/updates/status", b"");
    let status = match reply.code {
        423 => None,
        404 => Some(Status::default()),
        _ => Some(serde_json::from_str(&reply.body).map_err(unreadable)?),
    };
    let settings =
        HostSettings { version_lock: host.settings.version_lock.clone(), ignore_waves: host.settings.ignore_waves };
    Ok(Observed { os, settings, status })
}
