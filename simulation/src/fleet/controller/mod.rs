//! Runs the planner as the controller does. The cluster's changes go into a cache, the planner reads the cache, and
//! its writes come out a moment later, when they may lose a race.

mod cache;
mod settings;
mod shortcuts;
mod writes;

use fastrand::Rng;
use models::{
    policy::ClusterSpec,
    time::{Span, Time},
};
use planner::{ClusterState, Planner, Write, cluster::Gate, forecast};
use serde_json::Value;

use super::{
    cluster::{Cluster, NAMESPACE},
    script::{SET_HOOK, UNSET_HOOK},
};

/// The time from a change to the plan that follows it, and from a plan to its writes.
const LATENCY: Span = Span::millis(40);
/// The time between two tries of a write that keeps being refused.
const LONGEST_RETRY: Span = Span::seconds(50);
/// The shortcuts are checked against one plan in this many. Checking every plan would triple the cost of a seed.
const SHORTCUT_CHECK_INTERVAL: u32 = 7;
/// The CronJobs that the scripts' policies name as hooks.
const HOOK_TEMPLATES: [&str; 5] = ["prepare", "verify", "announce", SET_HOOK, UNSET_HOOK];

/// One run of the controller's process.
pub(super) struct Controller {
    /// The controller's cache, which may be behind the cluster.
    state: ClusterState,
    planner: Planner,
    /// The writes of the last plan, which are on their way to the API server.
    pending_writes: Vec<Write>,
    /// The gates that the last plan wants read.
    gates: Vec<Gate>,
    /// The policies in other clusters that the last plan wants read.
    clusters: Vec<ClusterSpec>,
    wake_at: Option<Time>,
    /// When the watch of Cluster API Machines finishes its first list, if that integration is on.
    machines_listed_at: Option<Time>,
    /// How many plans this process has made.
    plans: u32,
}

/// The state of the controller's process after a step.
#[derive(PartialEq, Eq)]
pub(super) enum Liveness {
    Alive,
    Died,
}

/// What becomes of one write.
enum Delivery {
    Applied,
    Lost,
    /// The write is applied, and the process dies before the next one.
    AppliedThenDied,
}

impl Delivery {
    /// Draws what becomes of a write of a flaky controller.
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..150) {
            0 => Self::AppliedThenDied,
            1..=5 => Self::Lost,
            _ => Self::Applied,
        }
    }
}

impl Controller {
    /// Starts a controller with these chart values.
    pub fn start(cluster: &mut Cluster, values: &Value) -> Self {
        let mut state = ClusterState { fleet: settings::from_chart_values(values), ..ClusterState::default() };
        state.namespace = NAMESPACE.into();
        state.hook_templates = HOOK_TEMPLATES.map(String::from).into();
        let list_time = Span::seconds(cluster.rng.u64(..200));
        let uses_cluster_api = values["clusterApi"]["enabled"] == true;
        let mut controller = Self {
            state,
            planner: Planner::default(),
            pending_writes: Vec::new(),
            gates: Vec::new(),
            clusters: Vec::new(),
            wake_at: Some(cluster.now),
            machines_listed_at: uses_cluster_api.then_some(cluster.now + list_time),
            plans: 0,
        };
        controller.relist(cluster);
        controller
    }

    /// Lists everything again, as after a watch that has expired.
    pub fn relist(&mut self, cluster: &mut Cluster) {
        cache::relist(&mut self.state, cluster);
    }

    /// Brings the next step forward if anything has changed in the cluster.
    pub fn notice_changes(&mut self, cluster: &Cluster) {
        let soon = cluster.now + LATENCY;
        if cluster.changes.any && self.wake_at.is_none_or(|wake_at| soon < wake_at) {
            self.wake_at = Some(soon);
        }
    }

    /// The controller's cache, as of its last step.
    pub fn state(&self) -> &ClusterState {
        &self.state
    }

    /// What the plugin would read from the cluster now. It knows nothing that only the controller polls or watches.
    pub fn plugin_view(&self) -> ClusterState {
        let mut state = self.state.clone();
        state.gates.clear();
        state.clusters.clear();
        state.hooks.clear();
        state.machines = None;
        forecast::assume_last_readings(&mut state);
        state
    }

    /// Whether the last plan had nothing to write.
    pub fn is_idle(&self) -> bool {
        self.pending_writes.is_empty()
    }

    /// When the next step is due.
    pub fn wake_at(&self) -> Option<Time> {
        self.wake_at
    }

    /// Delivers the last plan's writes, and plans again.
    pub fn step(&mut self, cluster: &mut Cluster, flaky: bool) -> Liveness {
        for write in std::mem::take(&mut self.pending_writes) {
            let delivery = if flaky { Delivery::random(&mut cluster.rng) } else { Delivery::Applied };
            match delivery {
                Delivery::Applied => writes::apply(&mut self.state, cluster, write),
                Delivery::Lost => {}
                Delivery::AppliedThenDied => {
                    writes::apply(&mut self.state, cluster, write);
                    return Liveness::Died;
                }
            }
        }

        cache::catch_up(&mut self.state, cluster);
        cache::read_gates(&mut self.state, cluster, &self.gates);
        cache::read_clusters(&mut self.state, cluster, &self.clusters);
        if let Some(listed_at) = self.machines_listed_at {
            cache::list_machines(&mut self.state, cluster, listed_at);
        }
        self.plan(cluster);
        Liveness::Alive
    }

    fn plan(&mut self, cluster: &mut Cluster) {
        let now = cluster.now;
        self.plans += 1;
        let is_checked = self.plans.is_multiple_of(SHORTCUT_CHECK_INTERVAL);
        let for_slots = is_checked.then(|| self.planner.plan_slots(&mut self.state, now));
        let plan = self.planner.plan(&mut self.state, now);
        if let Some(for_slots) = for_slots
            && let Err(difference) = shortcuts::check(&self.state, &plan, for_slots, now)
        {
            cluster.report_violation("incremental equals full", difference);
        }
        if plan.wake_at == Some(Time::MAX_UTC) {
            cluster.report_violation("never is not a time", "the controller waits for the end of time".into());
        }
        // A write that is refused for as long as a quota stands is tried less and less often, as the real writer does.
        let is_refused = |write: &Write| cluster.refuses_jobs && matches!(write, Write::CreatePlaceholders(_));
        let has_work =
            !plan.writes.iter().all(is_refused) || plan.gates != self.gates || plan.clusters != self.clusters;
        let retry_due = (!plan.writes.is_empty()).then_some(now + LONGEST_RETRY);
        let work_due = has_work.then_some(now + LATENCY).or(retry_due);
        let wake_times = [plan.wake_at, work_due, self.next_watch_event(cluster)];
        self.wake_at = wake_times.into_iter().flatten().min();
        self.pending_writes = plan.writes;
        self.gates = plan.gates;
        self.clusters = plan.clusters;
        cluster.silenced = plan.silences.into_iter().map(|silence| silence.node).collect();
    }

    /// The next time at which a watch delivers something with no edit behind it: a Job ends or expires, or the first
    /// list of Machines arrives.
    fn next_watch_event(&self, cluster: &Cluster) -> Option<Time> {
        let job_times = cluster.jobs.values().flat_map(|job| [job.ends_at, job.ends_at + cache::JOB_TTL]);
        job_times.chain(self.machines_listed_at).filter(|at| *at > cluster.now).min()
    }
}
