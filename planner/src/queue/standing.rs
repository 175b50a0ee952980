//! Everything that can keep one node from starting, apart from the other nodes.

use models::{
    names,
    policy::Limit,
    shadow::{Cause, Reason},
    text::one_line,
    time::{self, Span, Time},
};

use crate::{
    calendar::Gap,
    cluster::{Pod, PodHealth},
    conditions::Hold,
    member::Member,
    pass::{Pass, Verdict},
    target::{self, Target, Urgency},
    trigger,
};

const LONGEST_BACKOFF: Span = Span::minutes(24 * 60);
/// The controller reads a gate more often than this, for as long as a node waits behind it.
const GATE_FRESHNESS: Span = Span::seconds(30);

/// The target of a node that may go now but for a slot, or why it may not.
pub(super) fn standing<'w>(
    pass: &mut Pass<'w>,
    member: &Member<'w>,
    other_ready_nodes: bool,
) -> Result<Target, Verdict> {
    let target = wanted_and_tracked(pass, member)?;
    let available = available(pass, member, &target, other_ready_nodes);
    timed(pass, member, target, available, gates)
}

/// The same for a node that an update has left unhealthy. It has a slot already, and is in no state to pass a gate.
pub(crate) fn repair_standing<'w>(pass: &mut Pass<'w>, member: &Member<'w>) -> Result<Target, Verdict> {
    let target = wanted_and_tracked(pass, member)?;
    timed(pass, member, target, Ok(()), |_, _, _| Ok(()))
}

fn wanted_and_tracked<'w>(pass: &mut Pass<'w>, member: &Member<'w>) -> Result<Target, Verdict> {
    wanted(pass, member)
        .inspect_err(|verdict| trigger::track(pass, member, verdict.due.as_ref(), Some(Hold::NotEligible)))
}

/// Checks whether it is the time for a node that has a target, and tells its policy's trigger what holds it back.
fn timed<'w>(
    pass: &mut Pass<'w>,
    member: &Member<'w>,
    target: Target,
    available: Result<(), Verdict>,
    gates: fn(&mut Pass<'w>, &Member<'w>, &Target) -> Result<(), Verdict>,
) -> Result<Target, Verdict> {
    let backoff = backoff(pass, member, &target);
    let mut hold = (available.is_err() || backoff.is_err()).then_some(Hold::NotEligible);
    let mut checks = available.and_then(|()| opening(pass, member, &target)).and(backoff);
    if checks.is_ok() {
        checks = gates(pass, member, &target);
        hold = (checks.is_err() || pass.doubt(&target.version).is_some()).then_some(Hold::Gate);
    }
    trigger::track(pass, member, Some(&target.version), hold);
    checks.map_err(|verdict| verdict.due(&target.version)).map(|()| target)
}

/// The node's target, if it has one and nobody objects. Losing this hands back a node that has not committed.
pub(crate) fn wanted(pass: &mut Pass, member: &Member) -> Result<Target, Verdict> {
    governed(pass, member)?;
    let target = target::of(pass, member)?;
    permitted(pass, member).map_err(|verdict| verdict.due(&target.version))?;
    Ok(target)
}

fn governed(pass: &mut Pass, member: &Member) -> Result<(), Verdict> {
    match member.policy {
        None if !member.node.managed => Err(Verdict::new(Reason::NoPolicy, "the node's label was taken off")),
        None => Err(Verdict::new(Reason::NoPolicy, without_policy(pass, member))),
        Some(policy) => policy.rules.as_ref().map(drop).map_err(|mistake| {
            Verdict::new(Reason::InvalidPolicy, format!("policy {} is invalid: {mistake}", policy.name))
        }),
    }
}

fn without_policy(pass: &mut Pass, member: &Member) -> String {
    let has_default = pass.world.policies.get(names::DEFAULT_POLICY).is_some_and(|policy| policy.generated);
    let Some(lost_at) = member.policy_lost.filter(|_| has_default) else {
        return "no UpdatePolicy selects the node".into();
    };
    let Some(wait) = pass.world.fleet.adopt_after else {
        return "the node has lost its UpdatePolicy, and waits for another, since defaultPolicy.adoptAfter is never"
            .into();
    };
    pass.wake_at(lost_at + wait);
    let adopted_at = time::show(lost_at + wait);
    format!("the node has lost its UpdatePolicy; policy default takes over at {adopted_at} (defaultPolicy.adoptAfter)")
}

/// Whether anybody has said no.
pub(crate) fn permitted(pass: &mut Pass, member: &Member) -> Result<(), Verdict> {
    governed(pass, member)?;
    let (world, node, rules) = (pass.world, member.node, member.rules());
    let refuse = |reason, what: &str, why: &str| {
        Err(Verdict::new(reason, if why.is_empty() { what.to_owned() } else { format!("{what}: {why}") }))
    };
    let is_zero = |limit: Limit| limit.of(1) == 0;
    let machine = node.machine.as_ref().and_then(|name| world.machines.as_ref()?.known.get(name));

    if world.is_decommissioning() {
        refuse(Reason::Paused, "the operator is decommissioned", "")
    } else if let Some(why) = world.ledger.paused.as_deref().or(world.fleet.paused.then_some("fleet.paused is set")) {
        refuse(Reason::Paused, "the whole fleet is paused", why)
    } else if let Some((policy, why)) = member.policy.and_then(|policy| Some((policy, policy.paused.as_ref()?))) {
        refuse(Reason::Paused, &format!("policy {} is paused", policy.name), why)
    } else if is_zero(rules.max_unavailable) || is_zero(world.fleet.max_unavailable) {
        refuse(Reason::Paused, "the limit of unavailable nodes is zero", "")
    } else if let Some(why) = &node.hold {
        refuse(Reason::Held, "the node is held", why)
    } else if node.do_not_disrupt && rules.drain.respect_do_not_disrupt {
        refuse(Reason::Held, "the node has the annotation karpenter.sh/do-not-disrupt", "")
    } else if let Some(remover) = node.remover() {
        refuse(Reason::Unavailable, remover, "")
    } else if machine.is_some_and(|machine| machine.deleting) {
        refuse(Reason::Unavailable, "its Machine is being deleted", "")
    } else {
        Ok(())
    }
}

fn available(pass: &mut Pass, member: &Member, target: &Target, other_ready_nodes: bool) -> Result<(), Verdict> {
    let unavailable = |message: &str| Err(Verdict::new(Reason::Unavailable, message));
    let (node, min_age) = (member.node, member.rules().min_node_age);
    let unknown_machine =
        pass.world.machines.as_ref().zip(node.machine.as_ref()).filter(|(all, own)| !all.known.contains_key(own));
    if let Err(bad) = &node.marks {
        unavailable(&bad.to_string())
    } else if node.ready_since.is_none() {
        unavailable("the Node is not Ready")
    } else if member.is_cordoned_by_another() {
        unavailable("somebody else has cordoned it")
    } else if node.boot_id.is_empty() {
        unavailable("the kubelet reports no boot ID, so a reboot could not be seen")
    } else if !other_ready_nodes {
        unavailable("every other node is NotReady, and the last one working is not drained")
    } else if let Some((machines, (namespace, name))) = unknown_machine {
        let why = if machines.listed { "was not found in" } else { "has not been read yet from" };
        unavailable(&format!("its Machine {namespace}/{name} {why} the management cluster"))
    } else if min_age > Span::ZERO && target.urgency != Urgency::Rollback && !pass.is_past(node.created + min_age) {
        Err(Verdict::new(Reason::TooNew, format!("the node is too new until {}", time::show(node.created + min_age))))
    } else {
        Ok(())
    }
}

/// Whether windows and freezes let the node be cordoned now.
pub(crate) fn opening<'w>(pass: &mut Pass<'w>, member: &Member<'w>, target: &Target) -> Result<(), Verdict> {
    if let Some(standstill) = &pass.standstill {
        return Err(standstill.clone());
    }
    let crosses_freezes = target::expedite(pass, member.rules()).is_some_and(|expedite| expedite.cross_freezes);
    let Some(policy) = member.policy.filter(|_| target.urgency != Urgency::Rollback && !crosses_freezes) else {
        return Ok(());
    };
    let waiting_since = trigger::eligible_since(pass, member, Some(&target.version)).unwrap_or(pass.now);
    let until = |opens: Option<Time>| {
        opens.map_or("for good: the schedule never opens again".into(), |t| format!("until {}", time::show(t)))
    };

    match pass.opening(policy, waiting_since, target.urgency == Urgency::Expedited) {
        Gap::None => Ok(()),
        Gap::Closed { opens } => {
            Err(Verdict::new(Reason::OutsideWindow, format!("outside the window {}", until(opens))))
        }
        Gap::Frozen { reason, opens } if reason.is_empty() => {
            Err(Verdict::new(Reason::Frozen, format!("frozen {}", until(opens))))
        }
        Gap::Frozen { reason, opens } => {
            Err(Verdict::new(Reason::Frozen, format!("frozen ({reason}) {}", until(opens))))
        }
    }
}

/// Whether enough time has passed since the node's last failure, or its cause has gone.
fn backoff(pass: &mut Pass, member: &Member, target: &Target) -> Result<(), Verdict> {
    let last = member.last_attempt().and_then(|past| Some((past, past.failure.as_ref()?)));
    let Some((past, failure)) = last.filter(|(_, failure)| failure.cause.is_setback()) else { return Ok(()) };
    let budget_gave_way = failure.budget.as_ref().is_some_and(|then| {
        let budget = pass.world.pdbs.get(&(then.namespace.clone(), then.name.clone()));
        // A budget that ran out during the drain recovers because the node was handed back, which proves nothing.
        budget
            .is_none_or(|now| now.generation != then.generation || (now.allowed > 0 && failure.cause == Cause::Blocked))
    });
    if budget_gave_way || (failure.cause.blames_release() && past.to != target.version) {
        return Ok(());
    }
    let crashes = member.status().map_or(0, |status| status.crash_count).min(32);
    let retry_at = past.ended + pass.world.fleet.retry_backoff.times(1 << crashes).min(LONGEST_BACKOFF);
    if pass.is_past(retry_at) {
        return Ok(());
    }
    let budget =
        failure.budget.as_ref().and_then(|then| pass.world.pdbs.get(&(then.namespace.clone(), then.name.clone())));
    let is_blocked = failure.cause == Cause::Blocked || budget.is_some_and(|budget| budget.allowed == 0);
    let reason = if is_blocked { Reason::Blocked } else { Reason::BackingOff };
    Err(Verdict::new(reason, format!("{}; next try at {}", failure.message, time::show(retry_at))))
}

fn gates<'w>(pass: &mut Pass<'w>, member: &Member<'w>, target: &Target) -> Result<(), Verdict> {
    let rules = member.rules();
    let pods = member.pods;
    // A pod that stays on the node goes down with it, so its protection counts too.
    let is_disrupted = |pod: &&Pod| pod.health != PodHealth::Terminating && !rules.drain.skips(&pod.group.labels);
    for pod in pods.iter().filter(is_disrupted) {
        if let Some(why) = rules.drain.forbids(pod.group.role, pod.protected_until, pass.now) {
            if let Some(until) = pod.protected_until {
                pass.wake_at(until);
            }
            return Err(Verdict::new(Reason::Blocked, format!("pod {} {why}", pod.path())));
        }
    }
    let mut hooks = rules.before_drain.iter().chain(&rules.after_reboot);
    if let Some(hook) = hooks.find(|hook| !pass.world.hook_templates.contains(*hook)) {
        let message =
            format!("hook {hook} is not a suspended CronJob in the operator's namespace, or hooks.enabled is off");
        return Err(Verdict::new(Reason::GateClosed, message));
    }
    if target.urgency != Urgency::Ordinary {
        return Ok(());
    }
    if let Some(pod) = pods.iter().find(|pod| rules.blocking_pods.iter().any(|gate| gate.matches(&pod.group.labels))) {
        return Err(Verdict::new(Reason::GateClosed, format!("pod {} matches gates.blockingPods", pod.path())));
    }
    rules.prometheus.iter().for_each(|gate| pass.read_gate(gate));
    for gate in &rules.prometheus {
        // Another policy may have had the same gate read just before this one's trigger fired.
        let firing = trigger::firing(pass, member, Some(&target.version));
        let reading = pass.world.gates.get(gate).filter(|reading| Some(reading.at) >= firing);
        let fresh = reading.filter(|reading| pass.now < reading.at + GATE_FRESHNESS);
        if let Some(why) = fresh.map_or(Some("it has not been read yet"), |reading| reading.closed.as_deref()) {
            return Err(Verdict::new(Reason::GateClosed, one_line(&format!("gate {} is closed: {why}", gate.name))));
        }
    }
    Ok(())
}
