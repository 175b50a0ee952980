//! The events on Linux hosts. An event goes in, and the hosts' packages, sentinels or locks change.
//!
//! Checks are rare in the model, so an event that a check would find restarts the agent, which then checks at once.

use crate::fleet::{
    cluster::Cluster,
    run::{Revert, Run},
    script::LinuxEvent,
};

impl Run<'_> {
    pub fn apply_linux_event(&mut self, cluster: &mut Cluster, node: usize, event: LinuxEvent) {
        let now = cluster.now;
        let Some(state) = &mut cluster.nodes[node].linux else { return };
        match event {
            LinuxEvent::Patch { sentinel_returns } => {
                state.sentinel_returns = sentinel_returns;
                self.patch(cluster, node);
            }
            LinuxEvent::PatchAll { bad_kernel_lasts } => {
                let hosts = cluster.present().filter(|(_, machine)| machine.linux.is_some());
                for host in hosts.map(|(index, _)| index).collect::<Vec<_>>() {
                    self.patch(cluster, host);
                    if let Some(lasts) = bad_kernel_lasts {
                        cluster.nodes[host].has_bad_setting = true;
                        self.revert_at(now + lasts, Revert::FixSetting { node: host });
                    }
                }
            }
            LinuxEvent::RemoveSentinel => {
                state.has_sentinel = false;
                state.sentinel_returns = false;
                self.agents[node] = None;
            }
            LinuxEvent::Lock { lasts } => {
                state.obstacles += 1;
                self.revert_at(now + lasts, Revert::FreeHost { node });
            }
            LinuxEvent::BreakCheck { lasts } => {
                self.set_check_broken(cluster, node, true);
                self.revert_at(now + lasts, Revert::FixCheck { node });
            }
        }
    }

    pub fn set_check_broken(&mut self, cluster: &mut Cluster, node: usize, is_broken: bool) {
        cluster.nodes[node].linux.get_or_insert_default().is_check_broken = is_broken;
        self.agents[node] = None;
    }

    fn patch(&mut self, cluster: &mut Cluster, node: usize) {
        let state = cluster.nodes[node].linux.get_or_insert_default();
        state.installed += 1;
        state.has_sentinel = true;
        state.was_due = true;
        self.agents[node] = None;
    }
}
