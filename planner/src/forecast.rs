//! What the planner would do from here, if every write landed and every node behaved.

use std::time::{Duration, Instant};

use models::{
    names,
    shadow::{Commit, Progress, Reason, State, Step},
    time::{Span, Time},
    version::Version,
};

use crate::{
    ClusterState, Write,
    cluster::{HookRun, Shadow},
    member,
    pass::Pass,
    plan,
    queue::{self, Budgets},
};

/// Enough for a node's whole update, with every hook.
const PASSES: usize = 100;
/// So many deadlines in a row that start nothing mean that nothing will.
const IDLE_WAKES: usize = 30;

/// The future of a rollout.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    /// The nodes that go together, in order.
    pub waves: Vec<Wave>,
    /// The nodes that are due an update and get none, with the reason and its particulars.
    pub left: Vec<(String, Reason, String)>,
    /// How many nodes were still queued when the time for thinking ran out.
    pub unplanned: usize,
}

/// Nodes that go together.
#[derive(Clone, Debug)]
pub struct Wave {
    /// When.
    pub starts: Time,
    /// Each with the version that it gets.
    pub nodes: Vec<(String, Version)>,
}

/// Plays the rollout forward, with `each` for one node's update. Gates that are not closed now are taken to stay open.
pub fn forecast(mut world: ClusterState, mut now: Time, each: Span, thinking: Duration) -> Forecast {
    let (mut forecast, started, mut idle) = (Forecast::default(), Instant::now(), 0);
    set_blocked_aside(&mut world, now, &mut forecast);
    world
        .policies
        .values_mut()
        .filter_map(|policy| policy.rules.as_mut().ok())
        .for_each(|rules| rules.prometheus.clear());
    world.shadows.values_mut().flatten().for_each(download);
    // Nodes that are proving their health will succeed.
    let admissions = world.shadows.values_mut().flatten().filter_map(|shadow| shadow.spec.admission.as_mut());
    for admission in admissions.filter(|admission| admission.failure.is_none()) {
        admission.baseline = Default::default();
        world.ledger.extensions.slots.remove(&admission.id);
    }
    while idle < IDLE_WAKES {
        let wake_at = settle(&mut world, now);
        if started.elapsed() > thinking {
            break;
        }
        let draining = world.ledger.ledger.slots.iter().filter(|(node, _)| {
            let shadow = world.shadows.get(&names::shadow_name(node)).and_then(|shadow| shadow.as_ref().ok());
            shadow.is_some_and(|shadow| shadow.spec.state == State::RebootedIntoUpdate)
        });
        let nodes: Vec<_> = draining.map(|(node, slot)| (node.clone(), slot.version.clone())).collect();
        if nodes.is_empty() {
            let Some(wake_at) = wake_at else { break };
            (now, idle) = (wake_at, idle + 1);
            continue;
        }
        // A window that closes meanwhile lets a cordoned node finish, so the commit is made before the time passes.
        for (node, _) in &nodes {
            arrive(&mut world, node, now);
            world.pods.empty(node);
            shadow(&mut world, node)
                .and_then(|shadow| shadow.spec.admission.as_mut())
                .into_iter()
                .for_each(|own| own.baseline = Default::default());
        }
        forecast.waves.push(Wave { starts: now, nodes });
        (now, idle) = (now + each, 0);
    }

    for member in member::all(&world, now).iter().filter(|member| member.node.hold.as_deref() != Some(ASIDE)) {
        match member.status().and_then(|status| Some((status.reason?, status.message.clone()?))) {
            None | Some((Reason::UpToDate, _)) => {}
            Some((Reason::Queued | Reason::Updating | Reason::Downloading, _)) if started.elapsed() > thinking => {
                forecast.unplanned += 1
            }
            Some((reason, message)) => forecast.left.push((member.name.into(), reason, message)),
        }
    }
    forecast
}

/// The reason of the hold that keeps such nodes out of the forecast. No annotation can have it.
const ASIDE: &str = "\0";

fn set_blocked_aside(world: &mut ClusterState, now: Time, forecast: &mut Forecast) {
    let (members, mut budgets) = (member::all(world, now), Budgets::new(world));
    let mut pass = Pass::new(world, &members, now);
    for member in
        members.iter().filter(|member| member.admission().is_none() && queue::wanted(&mut pass, member).is_ok())
    {
        let said = member.status().and_then(|status| status.reason);
        // A budget is often spent while others drain, and a node that failed before is tried again.
        let plain =
            world.ledger.ledger.slots.is_empty() && member.last_attempt().is_none_or(|past| past.failure.is_none());
        let blocker = (plain || said == Some(Reason::Blocked)).then(|| budgets.blocker(member)).flatten();
        let gate =
            member.status().filter(|_| said == Some(Reason::GateClosed)).and_then(|status| status.message.clone());
        let gate = gate.filter(|message| message.starts_with("gate ") && !member.rules().prometheus.is_empty());
        let why = blocker.map(|why| (Reason::Blocked, why)).or(gate.map(|why| (Reason::GateClosed, why)));
        forecast.left.extend(why.map(|(reason, why)| (member.name.into(), reason, why)));
    }
    for (node, ..) in &forecast.left {
        world.nodes.entry(node.clone()).and_modify(|node| node.hold = Some(ASIDE.into()));
    }
}

fn settle(world: &mut ClusterState, now: Time) -> Option<Time> {
    // The controller would have kept its heartbeats through the time that has been skipped.
    world.ledger.extensions.triggers.values_mut().for_each(|heartbeat| *heartbeat = now);
    for _ in 0..PASSES {
        let plan = plan(world, now);
        if plan.writes.is_empty() {
            return plan.deadline;
        }
        plan.writes.into_iter().for_each(|write| apply(world, write));
    }
    None
}

fn shadow<'w>(world: &'w mut ClusterState, node: &str) -> Option<&'w mut Shadow> {
    world.shadows.get_mut(&names::shadow_name(node))?.as_mut().ok()
}

/// Makes a write, and has the agent download at once whatever it orders.
pub fn apply(world: &mut ClusterState, write: Write) {
    match write {
        Write::Ledger(ledger, extensions) => {
            world.ledger.bytes = ledger.to_json().len() + extensions.to_json().map_or(0, |text| text.len());
            world.ledger.ledger = *ledger;
            world.ledger.extensions = *extensions;
            world.ledger.retry = None;
        }
        Write::Spec(node, spec) => {
            let Some(shadow) = shadow(world, &node) else { return };
            (shadow.spec, shadow.generation) = (*spec, shadow.generation + 1);
            download(shadow);
        }
        Write::Status(node, status) => {
            shadow(world, &node).into_iter().for_each(|shadow| shadow.status = Some((*status).clone()))
        }
        Write::Marks(node, marks) => _ = world.nodes.entry(node).and_modify(|node| node.marks = Ok(*marks)),
        Write::ReleaseNode { node, marks, slot } => {
            apply(world, Write::Marks(node, marks));
            world.released_slots.insert(slot);
        }
        Write::ConfirmGone { slot, .. } => _ = world.released_slots.insert(slot),
        Write::PolicyStatus(name, status) => {
            _ = world.policies.entry(name).and_modify(|policy| policy.status = Some(*status))
        }
        Write::StartHook { job, .. } => _ = world.hooks.insert(job, HookRun::Succeeded { at: Time::UNIX_EPOCH }),
        Write::CreateShadow(node) => {
            _ = world.shadows.insert(names::shadow_name(&node), Err("it is not there yet".into()))
        }
        Write::DeleteShadow(node) => _ = world.shadows.remove(&names::shadow_name(&node)),
        Write::SkipRemediation(..) => {}
    }
}

/// Has a node come back on the version that it was admitted for.
pub fn arrive(world: &mut ClusterState, node: &str, at: Time) -> Option<()> {
    let order = shadow(world, node)?.spec.order()?.clone();
    let boot_id = std::mem::replace(&mut world.nodes.get_mut(node)?.boot_id, order.attempt.clone());
    let status = shadow(world, node)?.status.as_mut()?;
    (status.commit, status.current_version) =
        (Some(Commit { attempt: order.attempt, boot_id, at }), order.version.to_string());
    status.agent.as_mut()?.chosen.take_if(|chosen| *chosen == order.version).map(drop)
}

fn download(shadow: &mut Shadow) {
    let Some((order, report)) =
        shadow.spec.order().zip(shadow.status.as_mut().and_then(|status| status.agent.as_mut()))
    else {
        return;
    };
    let is_past_it =
        |own: &Progress| own.attempt == order.attempt && (own.step != Step::Downloading || own.failure.is_some());
    if !report.progress.as_ref().is_some_and(is_past_it) {
        let (attempt, step) = (order.attempt.clone(), Step::Downloaded);
        report.progress = Some(Progress { attempt, step, detail: None, reboot_asked_at: None, failure: None });
        report.downloaded = Some(order.version.clone());
    }
}
