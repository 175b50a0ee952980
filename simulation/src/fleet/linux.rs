//! A Linux host in the model, with the I/O half of the agent's driver for it and the oracles of its reboots. Commands go in,
//! and their results come out, or a violation is reported to the cluster.
//!
//! The machine's Bottlerocket host stands in for its power supply. It runs a version that is never released.

use agent::{
    attempt::{Action, Outcome},
    driver::{
        HostError,
        linux::{Command, CommandResult, Linux, LinuxHost},
    },
};
use kube::ResourceExt;
use models::{
    linux::LinuxReport,
    operation::{NodeOperation, OperationType},
    shadow::BottlerocketShadow,
};

use super::{agent::SimulatedDriver, cluster::Cluster, power::HostTimers};

impl SimulatedDriver for Linux {
    fn observe<T>(
        cluster: &mut Cluster,
        node: usize,
        _: &mut HostTimers,
        decide: impl FnOnce(Result<&LinuxHost, &HostError>) -> T,
    ) -> T {
        let machine = &mut cluster.nodes[node];
        let state = machine.linux.get_or_insert_default();
        decide(Ok(&LinuxHost {
            boot_id: machine.host.boots.to_string(),
            kernel: format!("6.{}", state.kernel),
            installed: state.installed.to_string(),
            obstacle: Ok((state.obstacles > 0).then(|| "dpkg holds its lock".into())),
        }))
    }

    fn act(
        action: Action<Command>,
        cluster: &mut Cluster,
        node: usize,
        host_timers: &mut HostTimers,
    ) -> Option<Outcome<CommandResult>> {
        let result = match action {
            Action::Execute(Command::Check) => {
                let state = cluster.nodes[node].linux.as_ref()?;
                let packages = state.has_sentinel.then(|| vec![format!("linux-image-6.{}", state.installed)]);
                CommandResult::Checked(if state.is_check_broken { Err("no such program".into()) } else { Ok(packages) })
            }
            Action::Execute(Command::Store(report)) => {
                cluster.nodes[node].shadow.as_ref()?;
                cluster.edit_shadow(node, |shadow| shadow.annotations_mut().extend(report.annotations()));
                CommandResult::Stored(report)
            }
            Action::Reboot => {
                cluster.check_host_is_quiet(node, "a reboot");
                cluster.check_automatic_reboot(node);
                host_timers.request(cluster, node, "POST", "/actions/reboot", b"");
                return Some(Outcome::Reboot(Ok(())));
            }
            _ => return None,
        };
        Some(Outcome::Executed(result))
    }

    fn see_shadow(&mut self, shadow: Option<&BottlerocketShadow>) {
        self.see_stored(shadow.and_then(|shadow| LinuxReport::of(&shadow.metadata)));
    }
}

impl Cluster {
    /// The oracle `quiet host`: no step of a reboot is asked for while a lock or an inhibitor is held.
    pub fn check_host_is_quiet(&mut self, node: usize, step: &str) {
        let machine = &self.nodes[node];
        let is_busy = machine.linux.as_ref().is_some_and(|state| state.obstacles > 0);
        if is_busy && machine.admitted_operation() == Some(OperationType::Reboot) {
            self.report_violation("quiet host", format!("the agent of {} asked for {step} under a lock", machine.name));
        }
    }

    /// The oracle `no reboot loop`: a node is rebooted unasked only if it was due, and only once for the same packages.
    fn check_automatic_reboot(&mut self, node: usize) {
        let machine = &mut self.nodes[node];
        let is_automatic = machine.operation.as_ref().is_some_and(NodeOperation::is_automatic);
        let Some(state) = machine.linux.as_mut().filter(|_| is_automatic) else { return };
        let is_repeated = state.rebooted_with.replace(state.installed) == Some(state.installed);
        if is_repeated || !state.was_due {
            let message = format!("{} was rebooted with no new cause", machine.name);
            self.report_violation("no reboot loop", message);
        }
    }

    /// Lets the next automatic reboot have the same packages as the last.
    pub fn allow_repeated_reboot(&mut self, node: usize) {
        if let Some(state) = &mut self.nodes[node].linux {
            state.rebooted_with = None;
        }
    }
}
