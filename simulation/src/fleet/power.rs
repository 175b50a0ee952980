//! Gives a simulated host a clock. Requests to its API and power cuts go in. Timers come out, which end its commands,
//! shut it down and boot it, and make Kubernetes notice that it is down.

use agent::host::{Host as Observed, HostError};
use models::time::{Span, Time};

use super::{cluster::Cluster, script::Cue};
use crate::host::{Command, Defect, Reply, Repository, Started};

/// How long the node controller waits for a silent kubelet.
const NODE_MONITOR_GRACE_PERIOD: Span = Span::seconds(40);
/// How long replicas tolerate a node that is not Ready.
const NOT_READY_TOLERATION: Span = Span::minutes(5);

/// The timers of one host.
#[derive(Default)]
pub(super) struct HostTimers {
    /// A cache of what the host's API shows. Whatever changes the host clears the cache.
    pub observed: Option<Result<Observed, HostError>>,
    timers: Vec<Timer>,
    /// When the last shutdown stopped the containers gracefully, if it did.
    stopped_gracefully_at: Option<Time>,
}

struct Timer {
    at: Time,
    action: TimerAction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TimerAction {
    FinishCommand,
    ApplySettings,
    ShutDown,
    Boot,
    SetNodeNotReady,
    EvictPods,
}

impl HostTimers {
    /// When the next timer is due.
    pub fn wake_at(&self) -> Option<Time> {
        self.timers.iter().map(|timer| timer.at).min()
    }

    /// When the update command that is running ends.
    pub fn busy_until(&self) -> Option<Time> {
        let timer = self.timers.iter().find(|timer| timer.action == TimerAction::FinishCommand)?;
        Some(timer.at)
    }

    /// Sends a request to the host's API, and sets a timer for the work that the request starts.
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
        let now = cluster.now;
        match reply.started {
            None => {}
            Some(Started::Command(Command::Prepare)) => {
                let download_time = Span::millis(cluster.rng.u64(2_000..40_000));
                self.set_timer(now + download_time, TimerAction::FinishCommand);
            }
            Some(Started::Command(_)) => self.set_timer(now + Span::millis(200), TimerAction::FinishCommand),
            Some(Started::Apply) => self.set_timer(now + Span::millis(100), TimerAction::ApplySettings),
            Some(Started::Reboot) => {
                cluster.cues.push(Cue::Reboot);
                cluster.check_reboot(node);
                self.set_timer(now + Span::seconds(1), TimerAction::ShutDown);
            }
        }
        Some(reply)
    }

    /// Runs the first timer that is due.
    pub fn step(&mut self, cluster: &mut Cluster, node: usize) {
        let Some(index) = self.timers.iter().position(|timer| timer.at <= cluster.now) else { return };
        let timer = self.timers.remove(index);
        self.observed = None;
        match timer.action {
            TimerAction::FinishCommand => finish_command(cluster, node),
            TimerAction::ApplySettings => cluster.nodes[node].host.apply_settings(),
            TimerAction::ShutDown => self.shut_down(cluster, node),
            TimerAction::Boot => self.boot(cluster, node),
            TimerAction::SetNodeNotReady => {
                cluster.set_node_ready(node, false);
                cluster.set_pods_not_ready(node);
                self.set_timer(cluster.now + NOT_READY_TOLERATION, TimerAction::EvictPods);
            }
            TimerAction::EvictPods => evict_pods(cluster, node),
        }
    }

    /// Cuts the power until `boots_at`.
    pub fn power_off(&mut self, cluster: &mut Cluster, node: usize, boots_at: Time) {
        self.stopped_gracefully_at = None;
        self.timers.clear();
        self.set_timer(boots_at, TimerAction::Boot);
        self.set_timer(cluster.now + NODE_MONITOR_GRACE_PERIOD, TimerAction::SetNodeNotReady);
        cluster.nodes[node].kubelet_runs = false;
        for index in cluster.pod_indexes_on(node) {
            cluster.pods[index].due = None;
        }
    }

    /// Lets the kubelet post its status, and starts the kubelet if it has not been running. Nothing happens while the
    /// host is down, or while its version has no working kubelet.
    pub fn resume_kubelet(&mut self, cluster: &mut Cluster, node: usize) {
        let is_down = self.timers.iter().any(|timer| timer.action == TimerAction::Boot);
        if is_down || cluster.defect(node) == Some(Defect::NoKubelet) {
            return;
        }
        self.timers.retain(|timer| !matches!(timer.action, TimerAction::SetNodeNotReady | TimerAction::EvictPods));
        cluster.post_node_status(node);
        if !cluster.nodes[node].kubelet_runs {
            cluster.nodes[node].kubelet_runs = true;
            cluster.restart_pods(node, self.stopped_gracefully_at);
        }
    }

    /// Downloads and activates the newest release, unless the host is down, busy or about to reboot. With
    /// `mislabelled`, the refresh misses that release, so the API names the wrong version for the image.
    pub fn activate_by_hand(&mut self, cluster: &mut Cluster, node: usize, mislabelled: bool) {
        let machine = &mut cluster.nodes[node];
        if !self.timers.is_empty() || machine.committed_at().is_some() || machine.host.is_activated() {
            return;
        }
        let mut repository_at_refresh = cluster.repository.clone();
        if mislabelled {
            repository_at_refresh.releases.pop_last();
        }
        machine.host.run(&repository_at_refresh, &[Command::Refresh]);
        machine.host.run(&cluster.repository, &[Command::Prepare, Command::Activate]);
        machine.activated_by_hand = machine.host.is_activated();
        self.observed = None;
    }

    /// Deactivates an image that was activated by hand.
    pub fn deactivate_by_hand(&mut self, cluster: &mut Cluster, node: usize) {
        let machine = &mut cluster.nodes[node];
        if !machine.activated_by_hand {
            return;
        }
        machine.activated_by_hand = false;
        // A person would keep trying while the repository is down, so the command always succeeds here.
        let reachable = Repository { error: None, ..cluster.repository.clone() };
        machine.host.run(&reachable, &[Command::Deactivate]);
        self.observed = None;
    }

    fn set_timer(&mut self, at: Time, action: TimerAction) {
        self.timers.push(Timer { at, action });
    }

    fn shut_down(&mut self, cluster: &mut Cluster, node: usize) {
        let downtime = Span::seconds(cluster.rng.u64(20..100));
        let boots_at = cluster.now + downtime;
        self.power_off(cluster, node, boots_at);
        if cluster.rng.bool() {
            self.stopped_gracefully_at = Some(cluster.now);
        }
    }

    fn boot(&mut self, cluster: &mut Cluster, node: usize) {
        let machine = &mut cluster.nodes[node];
        let mut expected_version = None;
        if machine.is_activated_by_agent() {
            expected_version = machine.update_admission().map(|admission| admission.order.version.clone());
        }
        machine.activated_by_hand = false;
        machine.host.boot(&cluster.repository);
        machine.fell_back_from = expected_version.filter(|expected| *expected != machine.host.version);
        if let Some(state) = &mut machine.linux {
            state.boot();
        }
        machine.power_cut = false;
        machine.checks.is_off_for_maintenance = false;
        machine.booted_with_bad_setting = machine.has_bad_setting;
        machine.booted_at = cluster.now;

        cluster.needs_recording = true;
        cluster.log(|cluster| format!("{} boots {}", cluster.nodes[node].name, cluster.nodes[node].host.version));
        self.resume_kubelet(cluster, node);
    }
}

fn finish_command(cluster: &mut Cluster, node: usize) {
    let machine = &mut cluster.nodes[node];
    machine.host.finish(&cluster.repository);
    if !machine.host.is_activated() {
        machine.activated_by_hand = false;
    }
}

/// Deletes the pods that no longer tolerate their node's being not Ready.
fn evict_pods(cluster: &mut Cluster, node: usize) {
    for index in cluster.pod_indexes_on(node) {
        let pod = &cluster.pods[index];
        if !cluster.workload_of(pod).is_per_node() && !pod.is_terminating() {
            cluster.delete_pod(index);
        }
    }
}
