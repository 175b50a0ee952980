//! A host in time: its commands take a while, and it goes down and boots.

use agent::host::{Host as Observed, HostError};
use models::time::{Span, Time};

use super::{cluster::Cluster, script::Cue};
use crate::host::{Command, Defect, Reply, Repository, Started};

/// How long the node controller waits for a silent kubelet.
const SILENCE_NOTICED: Span = Span::seconds(40);
/// How long replicas tolerate a node that is not Ready.
const TOLERATION: Span = Span::minutes(5);

#[derive(Default)]
pub(super) struct Hardware {
    /// What the host's API shows, until something changes it.
    pub observed: Option<Result<Observed, HostError>>,
    timers: Vec<(Time, Timer)>,
    /// When the host last stopped its containers in order, if it did.
    stopped_gracefully: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timer {
    CommandEnds,
    SettingsApply,
    ShutsDown,
    Boots,
    SilenceIsNoticed,
    PodsAreEvicted,
}

impl Hardware {
    pub fn wake_at(&self) -> Option<Time> {
        self.timers.iter().map(|(at, _)| *at).min()
    }

    pub fn busy_until(&self) -> Option<Time> {
        self.timers.iter().find(|(_, timer)| *timer == Timer::CommandEnds).map(|(at, _)| *at)
    }

    pub fn request(
        &mut self,
        cluster: &mut Cluster,
        node: usize,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> Option<Reply> {
        self.observed = None;
        let reply = cluster.nodes[node].host.request(method, path, body);
        let (millis, timer) = match reply.started {
            None => return Some(reply),
            Some(Started::Command(Command::Prepare)) => (cluster.rng.u64(2_000..40_000), Timer::CommandEnds),
            Some(Started::Command(_)) => (200, Timer::CommandEnds),
            Some(Started::Apply) => (100, Timer::SettingsApply),
            Some(Started::Reboot) => {
                cluster.cues.push(Cue::Reboot);
                cluster.check_reboot(node);
                (1000, Timer::ShutsDown)
            }
        };
        self.timers.push((cluster.now + Span::millis(millis), timer));
        Some(reply)
    }

    /// Does the first thing that is due.
    pub fn step(&mut self, cluster: &mut Cluster, node: usize) {
        let Some(index) = self.timers.iter().position(|(at, _)| *at <= cluster.now) else { return };
        self.observed = None;
        match self.timers.remove(index).1 {
            Timer::CommandEnds => {
                let machine = &mut cluster.nodes[node];
                machine.host.finish(&cluster.repository);
                machine.activated_by_hand &= machine.host.is_activated();
            }
            Timer::SettingsApply => cluster.nodes[node].host.apply_settings(),
            Timer::ShutsDown => {
                let boots_at = cluster.now + Span::seconds(cluster.rng.u64(20..100));
                self.go_down(cluster, node, boots_at);
                self.stopped_gracefully = cluster.rng.bool().then_some(cluster.now);
            }
            Timer::Boots => self.boot(cluster, node),
            Timer::SilenceIsNoticed => {
                cluster.set_node_ready(node, false);
                cluster.mark_pods_unready(node);
                self.timers.push((cluster.now + TOLERATION, Timer::PodsAreEvicted));
            }
            Timer::PodsAreEvicted => {
                for index in cluster.pods_on(node) {
                    let pod = &cluster.pods[index];
                    if !cluster.workloads[pod.workload].stays() && pod.deleted_at.is_none() {
                        cluster.delete_pod(index);
                    }
                }
            }
        }
    }

    /// Cuts the power until `boots_at`.
    pub fn go_down(&mut self, cluster: &mut Cluster, node: usize, boots_at: Time) {
        self.stopped_gracefully = None;
        self.timers = vec![(boots_at, Timer::Boots), (cluster.now + SILENCE_NOTICED, Timer::SilenceIsNoticed)];
        cluster.nodes[node].kubelet_runs = false;
        for index in cluster.pods_on(node) {
            cluster.pods[index].due = None;
        }
    }

    /// Lets a host that is up show what its version does now.
    pub fn recover(&mut self, cluster: &mut Cluster, node: usize) {
        let is_down = self.timers.iter().any(|(_, timer)| *timer == Timer::Boots);
        if is_down || cluster.defect(node) == Some(Defect::NoKubelet) {
            return;
        }
        self.timers.retain(|(_, timer)| !matches!(timer, Timer::SilenceIsNoticed | Timer::PodsAreEvicted));
        cluster.post_node_status(node);
        if !std::mem::replace(&mut cluster.nodes[node].kubelet_runs, true) {
            cluster.restart_pods(node, self.stopped_gracefully);
        }
    }

    fn boot(&mut self, cluster: &mut Cluster, node: usize) {
        let machine = &mut cluster.nodes[node];
        let is_ours = machine.host.is_activated() && !machine.activated_by_hand;
        let tried = machine.admission().filter(|_| is_ours).map(|own| own.order.version.clone());
        machine.activated_by_hand = false;
        machine.host.boot(&cluster.repository);
        machine.fell_back_from = tried.filter(|tried| *tried != machine.host.version);
        machine.power_cut = false;
        machine.booted = cluster.now;
        cluster.needs_recording = true;
        cluster.tell(|cluster| format!("{} boots {}", cluster.nodes[node].name, cluster.nodes[node].host.version));
        self.recover(cluster, node);
    }

    /// Downloads and activates the newest release, unless the host is down, busy or about to reboot.
    pub fn activate_by_hand(&mut self, cluster: &mut Cluster, node: usize, mislabelled: bool) {
        let machine = &mut cluster.nodes[node];
        if !self.timers.is_empty() || machine.committed_at().is_some() || machine.host.is_activated() {
            return;
        }
        let mut at_refresh = cluster.repository.clone();
        if mislabelled {
            at_refresh.releases.pop_last();
        }
        machine.host.run(&at_refresh, &[Command::Refresh]);
        machine.host.run(&cluster.repository, &[Command::Prepare, Command::Activate]);
        machine.activated_by_hand = machine.host.is_activated();
        self.observed = None;
    }

    /// Deactivates an image that was activated by hand. Its owner keeps trying while the repository is down.
    pub fn deactivate_by_hand(&mut self, cluster: &mut Cluster, node: usize) {
        let machine = &mut cluster.nodes[node];
        if std::mem::take(&mut machine.activated_by_hand) {
            let reachable = Repository { error: None, ..cluster.repository.clone() };
            machine.host.run(&reachable, &[Command::Deactivate]);
            self.observed = None;
        }
    }
}
