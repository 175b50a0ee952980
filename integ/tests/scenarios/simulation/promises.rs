//! Checks the operator's promises. The store and the simulated nodes go in, and what is wrong with them comes out.

use models::{marks::Mark, shadow::Reason};

use super::{
    drain::PodState,
    node::Machine,
    setup::{RunResult, Setup},
    store::Store,
};

/// Checks the promises that hold at every moment.
pub fn check(setup: Setup, store: &Store, machines: &[Machine]) -> RunResult {
    let is_cordoned = |machine: &Machine| store.marks(&machine.name).has(Mark::Cordon);
    let out_of_service = machines.iter().filter(|machine| is_cordoned(machine) || machine.host.rebooting).count();
    if out_of_service > setup.limit {
        return Err(format!("limit: {out_of_service} nodes are out of service"));
    }

    for machine in machines {
        let may_reboot = machine.host.is_activated() || machine.host.rebooting;
        let is_drained = is_cordoned(machine) && machine.pod == PodState::Absent;
        if may_reboot && !is_drained {
            return Err(format!("drained first: {} is in service, and may reboot", machine.name));
        }
        if machine.host.boots > 1 {
            return Err(format!("crash-only: {} rebooted twice", machine.name));
        }
    }

    let boots: u32 = machines.iter().map(|machine| machine.host.boots).sum();
    if setup.falls_back && boots > 1 {
        return Err("contained: a second node got the bad release".into());
    }
    Ok(())
}

/// Why the rollout has not ended yet, or `None` if it has. A bad release must end halted, and a good one installed.
pub fn unfinished(setup: Setup, store: &Store, machines: &[Machine]) -> Option<String> {
    let ledger = &store.ledger.last().ledger;
    let is_halted = ledger.releases.values().any(|release| release.halt.is_some());
    if !ledger.slots.is_empty() || is_halted != setup.falls_back {
        return Some(format!("the ledger is {ledger:?}"));
    }

    let final_reason = if is_halted { Reason::Halted } else { Reason::UpToDate };
    let final_version = if is_halted { "1.20.0" } else { "1.21.0" };
    for machine in machines {
        let Machine { name, host, .. } = machine;
        let marks = store.marks(name);
        let reason = store.shadow(name).and_then(|shadow| shadow.status.as_ref()?.reason);
        let is_clean = *marks == Default::default() && host.settings == Default::default() && !host.is_activated();
        if !is_clean || reason != Some(final_reason) || host.version.to_string() != final_version {
            return Some(format!("{name} says {reason:?}, with {:?}, {:?}, {marks:?}", host.settings, host.version));
        }
    }
    None
}
