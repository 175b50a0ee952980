//! A machine: its host, its kubelet, one pod, and the agent.

use agent::machine::{Action, Agent, Orders, Outcome, Timing};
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
    Setup, Verdict,
    request::{Call, Request},
    store::{Cursor, Store},
};

const TIMING: Timing = Timing { check_interval: Span::minutes(2), reboot_retry: Span::minutes(6) };

pub struct Machine {
    pub name: String,
    pub host: Host,
    /// The node's one pod, and whether it has been evicted.
    pub pod: Option<bool>,
    repository: Repository,
    down: bool,
    process: Option<Process>,
    calls: u32,
}

struct Process {
    agent: Agent,
    cursors: [Cursor; 2],
    seen: (Option<BottlerocketShadowStatus>, Option<SavedSettings>),
    /// The call to the apiserver that it waits for.
    waiting: Option<u32>,
}

impl Machine {
    pub fn new(name: String, setup: Setup) -> Self {
        let release = Release { defect: setup.falls_back.then_some(Defect::FallsBack), ..Release::default() };
        let minors = if setup.pinned { 20..=22 } else { 20..=21 };
        let repository = Repository {
            releases: minors.map(|minor| (Version::new(1, minor, 0), release.clone())).collect(),
            error: None,
        };
        Self {
            host: Host::new(&name, Version::new(1, 20, 0)),
            name,
            pod: Some(false),
            repository,
            down: false,
            process: None,
            calls: 0,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.host.rebooting || self.host.running().is_some() || self.pod == Some(true)
    }

    pub fn kill_agent(&mut self) {
        self.process = None;
    }

    /// The agent's call times out, and goes on without it.
    pub fn stop_waiting(&mut self) {
        self.process.iter_mut().for_each(|process| process.waiting = None);
    }

    pub fn answer(&mut self, call: u32, outcome: Option<Outcome>, now: Time) {
        if let Some(process) = self.process.as_mut().filter(|process| process.waiting == Some(call)) {
            process.waiting = None;
            outcome.into_iter().for_each(|outcome| process.agent.learn(outcome, now));
        }
    }

    /// One thing that happens by itself.
    pub fn pass_time(&mut self, store: &mut Store, rng: &mut Rng) -> Verdict {
        self.host.finish(&self.repository);
        if rng.bool() {
            self.host.apply_settings();
            let (boots, version) = (self.host.boots, self.host.version.clone());
            store.edit_node(&self.name, None, |node| (node.boot_id, node.version) = (boots.to_string(), Some(version)));
        }
        if self.down {
            self.host.boot(&self.repository);
            self.down = false;
        } else if self.host.rebooting && rng.u8(..3) == 0 {
            (self.down, self.process) = (true, None);
        }
        self.pod =
            self.pod.filter(|evicted| !evicted).or((!store.marks(&self.name).has(Mark::Cordon)).then_some(false));
        Ok(())
    }

    pub fn run_agent(
        &mut self,
        store: &Store,
        mut faults: Option<&mut Rng>,
        requests: &mut Vec<Request>,
        node: usize,
        now: Time,
    ) -> Verdict {
        let record = &store.marks(&self.name).record;
        // The DaemonSet selects either label.
        if self.down || !(store.node(&self.name).managed || record.claim.is_some() || record.host_settings.is_some()) {
            self.process = None;
            return Ok(());
        }
        let observed = observe(&mut self.host).map_err(|error| error.to_string())?;
        let process = self.process.get_or_insert_with(|| Process {
            agent: Agent::resume(store.shadow(&self.name).and_then(|shadow| shadow.status.as_ref()), now),
            cursors: [store.nodes.end(), store.shadows.end()],
            seen: Default::default(),
            waiting: None,
        });
        if process.waiting.is_some() {
            return Ok(());
        }

        let own = &store.nodes.follow(&mut process.cursors[0], faults.as_deref_mut())[&self.name];
        let shadow =
            store.shadows.follow(&mut process.cursors[1], faults.as_deref_mut()).get(&names::shadow_name(&self.name));
        let shadow = shadow.and_then(|shadow| shadow.as_ref().ok());
        let seen = (
            shadow.and_then(|shadow| shadow.status.clone()),
            own.marks.clone().ok().and_then(|marks| marks.record.host_settings),
        );
        if seen.0 != process.seen.0 {
            process.agent.see_status(seen.0.as_ref());
        }
        seen.1.iter().filter(|_| seen.1 != process.seen.1).for_each(|saved| process.agent.see_saved(saved.clone()));
        let commit = seen.0.as_ref().and_then(|status| status.commit.clone());
        let orders = Orders {
            spec: shadow.map(|shadow| shadow.spec.clone()),
            commit,
            boot_id: own.boot_id.clone(),
            uncordoned: None,
        };
        process.seen = seen;

        let request = |method: &str, path: &str, body: &[u8]| {
            let reply = self.host.request(method, path, body);
            faults.as_mut().is_none_or(|rng| rng.u8(..10) > 0).then_some(reply)
        };
        match process.agent.next(&orders, Ok(&observed), TIMING, now) {
            Action::Wait(_) => {}
            action @ (Action::Run(_) | Action::Set(_) | Action::Reboot) => {
                if let Some(outcome) = act_on_host(action, request) {
                    process.agent.learn(outcome, now);
                }
            }
            action => {
                self.calls += 1;
                process.waiting = Some(self.calls);
                requests.push(Request::Agent(Call { node, id: self.calls }, action));
            }
        }
        Ok(())
    }
}
