//! One simulated node: its host, its kubelet, one pod, and the agent.
//!
//! The store and the random faults go in. Changes to the host, and the agent's requests to the apiserver, come out.

use agent::{
    attempt::{Action, Agent, Orders, Outcome, Timing},
    driver::bottlerocket::{Bottlerocket, Command, CommandResult},
};
use brupop_integ::host::{Defect, Host, Release, Repository};
use fastrand::Rng;
use models::{
    marks::Mark,
    names,
    protocol::SavedSettings,
    shadow::BottlerocketShadowStatus,
    time::{Span, Time},
    version::Version,
};
use simulation::fleet::{act_on_host, observe};

use super::{
    drain::PodState,
    request::{Call, Request},
    setup::{RunResult, Setup},
    store::{Cursor, Store},
};

const TIMING: Timing = Timing { check_interval: Span::minutes(2), reboot_retry: Span::minutes(6) };

pub struct Machine {
    pub name: String,
    pub host: Host,
    pub pod: PodState,
    repository: Repository,
    /// Whether the host has shut down and has yet to boot.
    is_down: bool,
    /// Whether the kubelet has had no contact with the API server since the host booted, and so has started no pod.
    is_cut_off: bool,
    process: Option<Process>,
    /// The ID of the latest call to the apiserver, by any agent process of this node.
    last_call_id: u32,
}

/// One run of the agent's process.
struct Process {
    agent: Agent<Bottlerocket>,
    node_cursor: Cursor,
    shadow_cursor: Cursor,
    seen_status: Option<BottlerocketShadowStatus>,
    seen_saved_settings: Option<SavedSettings>,
    /// The ID of the call to the apiserver that the agent is waiting for.
    pending_call: Option<u32>,
}

impl Machine {
    pub fn new(name: String, setup: Setup) -> Self {
        let defect = if setup.falls_back { Some(Defect::FallsBack) } else { None };
        let release = Release { defect, ..Release::default() };
        // The policy of a pinned setup wants 1.21.0, which the host would not choose while 1.22.0 is on offer.
        let minors = if setup.pinned { 20..=22 } else { 20..=21 };
        let releases = minors.map(|minor| (Version::new(1, minor, 0), release.clone())).collect();
        Self {
            host: Host::new(&name, Version::new(1, 20, 0)),
            name,
            pod: PodState::Running,
            repository: Repository { releases, error: None },
            is_down: false,
            is_cut_off: false,
            process: None,
            last_call_id: 0,
        }
    }

    pub fn is_busy(&self) -> bool {
        let is_pod_terminating = self.pod == PodState::Terminating;
        self.host.rebooting || self.host.running().is_some() || is_pod_terminating
    }

    /// Lets minutes pass. A kubelet posts its boot ID within seconds, so one that has not is cut off from the API server.
    pub fn jump_ahead(&mut self, store: &Store) {
        if store.node(&self.name).boot_id != self.host.boots.to_string() {
            self.is_cut_off = true;
            self.process = None;
        }
    }

    pub fn kill_agent(&mut self) {
        self.process = None;
    }

    /// Times out the agent's call to the apiserver. The request stays under way, and may still land.
    pub fn stop_waiting(&mut self) {
        if let Some(process) = &mut self.process {
            process.pending_call = None;
        }
    }

    /// Ends a call to the apiserver, if the agent is still waiting for it. A call that failed has no outcome.
    pub fn answer(&mut self, call_id: u32, outcome: Option<Outcome<CommandResult>>, now: Time) {
        let Some(process) = &mut self.process else { return };
        if process.pending_call != Some(call_id) {
            return;
        }
        process.pending_call = None;
        if let Some(outcome) = outcome {
            process.agent.learn(outcome, now);
        }
    }

    /// Lets the host, the kubelet and the pod each take one step of their own.
    pub fn pass_time(&mut self, store: &mut Store, rng: &mut Rng) -> RunResult {
        self.host.finish(&self.repository);
        if rng.bool() {
            self.host.apply_settings();
            self.post_node_status(store);
            self.is_cut_off = false;
        }

        if self.is_down {
            self.host.boot(&self.repository);
            self.is_down = false;
        } else if self.host.rebooting && rng.u8(..3) == 0 {
            self.is_down = true;
            self.process = None;
        }

        // An evicted pod terminates, and a new one is scheduled unless the node is cordoned.
        if self.pod == PodState::Terminating {
            self.pod = PodState::Absent;
        }
        if !store.marks(&self.name).has(Mark::Cordon) {
            self.pod = PodState::Running;
        }
        Ok(())
    }

    fn post_node_status(&self, store: &mut Store) {
        store.edit_node(&self.name, None, |node| {
            node.boot_id = self.host.boots.to_string();
            node.version = Some(self.host.version.clone());
        });
    }

    /// Lets the agent decide once. With `faults`, its watches may lag and the host's replies may be lost.
    pub fn run_agent(
        &mut self,
        store: &Store,
        mut faults: Option<&mut Rng>,
        requests: &mut Vec<Request>,
        node: usize,
        now: Time,
    ) -> RunResult {
        if self.is_down || self.is_cut_off || !self.is_selected_by_daemon_set(store) {
            self.process = None;
            return Ok(());
        }
        let observed = observe(&mut self.host).map_err(|error| error.to_string())?;
        let process = self.process.get_or_insert_with(|| Process::start(store, &self.name, now));
        if process.pending_call.is_some() {
            return Ok(());
        }
        let Some(orders) = process.watch(store, &self.name, faults.as_deref_mut()) else {
            return Ok(());
        };

        let send_to_host = |method: &str, path: &str, body: &[u8]| {
            let reply = self.host.request(method, path, body);
            let is_lost = faults.as_mut().is_some_and(|rng| rng.u8(..10) == 0);
            if is_lost { None } else { Some(reply) }
        };
        let action = process.agent.next(&orders, Ok(&observed), TIMING, now);
        match action {
            Action::Wait(_) => {}
            Action::Answer(id) | Action::Empty(id) => {
                return Err(format!("the agent acted on operation {id}, and there is none"));
            }
            Action::Execute(Command::Run(_) | Command::Set(_)) | Action::Reboot => {
                if let Some(outcome) = act_on_host(action, send_to_host) {
                    process.agent.learn(outcome, now);
                }
            }
            Action::Execute(Command::Save(_) | Command::Forget(_)) | Action::Report(_) | Action::Drain(_) => {
                self.last_call_id += 1;
                process.pending_call = Some(self.last_call_id);
                requests.push(Request::Agent(Call { node, id: self.last_call_id }, action));
            }
        }
        Ok(())
    }

    /// The agent's DaemonSet selects managed nodes, and nodes with the `keep-agent` label.
    fn is_selected_by_daemon_set(&self, store: &Store) -> bool {
        let record = &store.marks(&self.name).record;
        let keeps_agent = record.claim.is_some() || record.host_settings.is_some();
        store.node(&self.name).managed || keeps_agent
    }
}

impl Process {
    fn start(store: &Store, node_name: &str, now: Time) -> Self {
        let status = store.shadow(node_name).and_then(|shadow| shadow.status.as_ref());
        Self {
            agent: Agent::resume(status, now),
            node_cursor: store.nodes.end(),
            shadow_cursor: store.shadows.end(),
            seen_status: None,
            seen_saved_settings: None,
            pending_call: None,
        }
    }

    /// Advances both watches and returns the orders that they show, or `None` if the shadow cannot be read.
    fn watch(&mut self, store: &Store, node_name: &str, mut lag: Option<&mut Rng>) -> Option<Orders> {
        let nodes = store.nodes.follow(&mut self.node_cursor, lag.as_deref_mut());
        let shadows = store.shadows.follow(&mut self.shadow_cursor, lag);
        let node = &nodes[node_name];
        let shadow = match shadows.get(&names::shadow_name(node_name)) {
            Some(Ok(shadow)) => Some(shadow),
            Some(Err(_)) => return None,
            None => None,
        };

        let status = shadow.and_then(|shadow| shadow.status.as_ref());
        if status != self.seen_status.as_ref() {
            self.agent.see_status(status);
            self.seen_status = status.cloned();
        }

        let marks = node.marks.as_ref().ok();
        let saved_settings = marks.and_then(|marks| marks.record.host_settings.as_ref());
        if saved_settings != self.seen_saved_settings.as_ref() {
            if let Some(saved) = saved_settings {
                self.agent.driver_mut().see_saved(saved.clone());
            }
            self.seen_saved_settings = saved_settings.cloned();
        }

        Some(Orders {
            spec: shadow.map(|shadow| shadow.spec.clone()),
            commit: status.and_then(|status| status.commit.clone()),
            boot_id: node.boot_id.clone(),
            uncordoned: None,
            operation: Default::default(),
        })
    }
}
