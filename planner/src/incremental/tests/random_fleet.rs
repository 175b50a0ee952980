//! A fleet that is large enough for its queues to have tails. A seed goes in, and its events come out.

use fastrand::Rng;
use models::{
    marks::Mark,
    names,
    operation::NodeOperationSpec,
    pause::Pause,
    shadow::{BudgetRef, Cause, State},
    time::{Span, Time},
    version::Version,
};
use serde_json::json;

use super::random_policy::{self, Feature};
use crate::{
    Plan,
    cluster::{Machine, Machines, Reading},
    fixture::{Cluster, PodState, v},
};

const POOLS: [&str; 2] = ["first", "second"];
const WORKLOADS: [&str; 5] = ["web", "db", "cache", "backup", "queue"];
const OFFERS: [&[&str]; 3] = [&["1.21.0", "1.20.0"], &["1.22.0", "1.21.0", "1.20.0"], &["1.20.0"]];

pub(super) struct RandomFleet {
    pub cluster: Cluster,
    pub rng: Rng,
    /// The events that this fleet has, each as often as its weight says.
    events: Vec<(&'static str, Event)>,
    features: Vec<Feature>,
    /// Each pod's name, and the name of its node.
    pods: Vec<(String, String)>,
    joined: usize,
    wake_at: Option<Time>,
}

type Event = fn(&mut RandomFleet, &str);

/// What may happen to a node or to the whole fleet, each with its weight.
const EVENTS: [(&str, u32, Event); 30] = [
    ("a pod starts", 12, RandomFleet::start_pod),
    ("a pod changes", 25, |fleet, _| fleet.change_pod()),
    ("a PDB changes", 12, |fleet, _| fleet.change_pdb()),
    ("a Node is Ready", 4, |fleet, node| fleet.cluster.set_ready(node)),
    ("a Node is not Ready", 4, |fleet, node| fleet.cluster.set_not_ready(node)),
    ("somebody cordons a Node", 4, RandomFleet::cordon_by_hand),
    ("a hold", 4, |fleet, node| fleet.cluster.node(node).hold = fleet.pause()),
    ("a Node's label for updates", 2, |fleet, node| fleet.cluster.node(node).managed ^= true),
    ("a node joins", 4, |fleet, _| fleet.join()),
    ("a Node is deleted", 2, |fleet, node| _ = fleet.cluster.state.nodes.remove(node)),
    ("a shadow is damaged", 2, RandomFleet::damage_shadow),
    ("a host checks", 4, RandomFleet::check_for_updates),
    ("a host has the image", 4, |fleet, node| fleet.set_downloaded(node, Some(v("1.21.0")))),
    ("a download is slow", 8, |fleet, _| fleet.undo_downloads()),
    ("a request", 2, RandomFleet::request),
    ("a request is deleted", 2, |fleet, _| fleet.delete_request()),
    ("an attempt fails", 3, |fleet, _| fleet.fail_attempt()),
    ("a policy is edited", 1, |fleet, _| fleet.edit_policy()),
    ("a pause", 1, |fleet, _| fleet.cluster.state.ledger.paused = fleet.pause()),
    ("a retry", 2, |fleet, _| fleet.cluster.retry("1.21.0")),
    ("a rollback", 1, RandomFleet::roll_back),
    ("an approval", 2, |fleet, _| fleet.approve()),
    ("a Machine changes", 1, RandomFleet::change_machine),
    ("a node's room changes", 2, RandomFleet::resize),
    ("Brupop's controller", 1, |fleet, _| fleet.start_or_stop_old_controller()),
    ("a new list of pods", 1, |fleet, _| fleet.relist_pods()),
    ("the next deadline", 12, |fleet, _| fleet.cluster.now = fleet.wake_at.unwrap_or(fleet.cluster.now)),
    ("seconds pass", 12, |fleet, _| fleet.cluster.now = fleet.cluster.now + Span::seconds(fleet.rng.u64(..60))),
    ("minutes pass", 4, |fleet, _| fleet.cluster.now = fleet.cluster.now + Span::seconds(fleet.rng.u64(..900))),
    ("the clock is set back", 1, |fleet, _| fleet.cluster.now -= Span::seconds(90).duration()),
];

impl RandomFleet {
    /// Each fleet has only some of the events and of the policies' features, so that those meet often.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut events = Vec::new();
        for (name, weight, event) in EVENTS {
            if rng.u8(..3) == 0 || name == "the next deadline" {
                events.extend(std::iter::repeat_n((name, event), weight as usize));
            }
        }
        let features = random_policy::features(&mut rng);
        let cluster = Cluster::new(0, json!({}));
        let mut fleet = Self { cluster, rng, events, features, pods: Vec::new(), joined: 0, wake_at: None };
        fleet.cluster.state.fleet.surge_enabled = true;
        fleet.cluster.state.fleet.adopt_after = Some(Span::minutes(5));
        if fleet.one_in(6) {
            fleet.cluster.state.machines = Some(Machines { listed: true, ..Machines::default() });
        }
        for _ in 0..fleet.rng.usize(15..70) {
            fleet.join();
        }
        for _ in 0..3 {
            fleet.edit_policy();
            fleet.change_pdb();
        }
        fleet.cluster.now = fleet.cluster.now + Span::seconds(fleet.rng.u64(..300));
        fleet
    }

    /// Lets a moment pass, in which drained nodes may reboot and anything may happen. Returns what has.
    pub fn change(&mut self) -> Vec<String> {
        self.cluster.now = self.cluster.now + Span::millis(self.rng.u64(..3000));
        for node in self.holders() {
            let is_draining =
                self.cluster.state.shadow(&node).is_some_and(|it| it.spec.state == State::RebootedIntoUpdate);
            if (is_draining || self.cluster.state.operations.contains_key(&node)) && self.one_in(2) {
                self.cluster.finish_reboot(&node);
            }
        }
        let mut happened = Vec::new();
        while self.one_in(3) && self.cluster.state.nodes.len() > 1 {
            let (name, event) = self.events[self.rng.usize(..self.events.len())];
            let node = self.any_node();
            event(self, &node);
            happened.push(format!("{name} ({node})"));
        }
        happened
    }

    /// Applies a plan's writes, of which some may be lost, and reads its gates.
    pub fn carry_out(&mut self, mut plan: Plan) {
        self.wake_at = plan.wake_at;
        for gate in std::mem::take(&mut plan.gates) {
            if self.one_in(4) {
                let value = self.one_in(6).then(|| "it is firing".into());
                self.cluster.state.gates.insert(gate, Reading { at: self.cluster.now, value });
            }
        }
        if self.one_in(6) {
            plan.writes.retain(|_| self.rng.bool());
        }
        self.cluster.apply(plan);
    }

    fn one_in(&mut self, many: u32) -> bool {
        self.rng.u32(..many) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn any_node(&mut self) -> String {
        self.rng.choice(self.cluster.state.nodes.keys()).unwrap().clone()
    }

    fn holders(&self) -> Vec<String> {
        self.cluster.ledger().slots.keys().cloned().collect()
    }

    fn has_report(&self, node: &str) -> bool {
        self.cluster.state.status(node).is_some_and(|status| status.agent.is_some())
    }

    fn join(&mut self) {
        // Names do not follow the order of joining, so the first of a queue is not always the first by name.
        let node = format!("{}{:03}", self.rng.char('a'..='z'), self.joined);
        self.joined += 1;
        let mut labels = json!({"pool": self.pick(&POOLS), "zone": self.pick(&["east", "west"])});
        if self.one_in(8) {
            labels["karpenter.sh/nodepool"] = json!("spot");
        }
        self.cluster.join(&node, labels);
        self.resize(&node);
        if self.one_in(10) {
            self.cluster.status(&node).current_version = self.pick(&["1.19.0", "1.21.0"]).into();
            self.cluster.offer_to(&node, OFFERS[0]);
        }
        if self.one_in(15) {
            self.cluster.node(&node).is_linux = true;
        }
        if let Some(machines) = &mut self.cluster.state.machines {
            machines.known.insert(("capi".into(), node.clone()), Machine::default());
            self.cluster.node(&node).machine = Some(("capi".into(), node.clone()));
        }
        for _ in 0..self.rng.usize(..3) {
            self.start_pod(&node);
        }
    }

    fn resize(&mut self, node: &str) {
        let cpus = self.pick(&["1", "2", "8"]);
        self.cluster.resize(node, json!({"status": {"allocatable": {"cpu": cpus}}}));
    }

    fn start_pod(&mut self, node: &str) {
        let name = format!("{}{}", self.pick(&WORKLOADS), self.pods.len());
        self.pods.push((name.clone(), node.into()));
        self.store_pod(&name, node, PodState::Ready);
    }

    fn change_pod(&mut self) {
        use PodState::{Crashing, Flapping, Gone, Ready, RestartedAfterError, Starting};
        let Some((name, node)) = self.rng.choice(&self.pods).cloned() else { return };
        let state = self.pick(&[Ready, Ready, Starting, Crashing, Gone, RestartedAfterError, Flapping]);
        self.store_pod(&name, &node, state);
    }

    fn relist_pods(&mut self) {
        self.cluster.forget_pods();
        for (name, node) in self.pods.clone() {
            self.store_pod(&name, &node, PodState::Ready);
        }
    }

    fn store_pod(&mut self, name: &str, node: &str, state: PodState) {
        self.cluster.edited_pod(name, node, state, |pod| {
            pod["spec"]["containers"] = json!([{"name": "main", "resources": {"requests": {"cpu": "1"}}}]);
            if name.starts_with("db") {
                pod["metadata"]["ownerReferences"][0]["kind"] = json!("StatefulSet");
            }
        });
    }

    fn change_pdb(&mut self) {
        let name = self.pick(&WORKLOADS[..3]);
        if self.one_in(6) {
            self.cluster.state.pdbs.remove(&("shop".into(), name.into()));
            return;
        }
        let app = if self.one_in(8) { self.pick(&WORKLOADS) } else { name };
        let allowed = self.pick(&[0, 1, 5]);
        self.cluster.pdb("shop", name, json!({"matchLabels": {"app": app}}), allowed);
    }

    fn cordon_by_hand(&mut self, node: &str) {
        let by_hand = serde_json::from_value(json!({"metadata": {}, "spec": {"unschedulable": true}})).unwrap();
        let marks = &mut self.cluster.node(node).marks;
        let is_cordoned = marks.as_ref().unwrap().has(Mark::Cordon);
        *marks = models::marks::Marks::of(&if is_cordoned { Default::default() } else { by_hand });
    }

    fn pause(&mut self) -> Option<Pause> {
        let until = self.cluster.now + Span::seconds(self.rng.u64(..120));
        self.rng.bool().then(|| Pause::new("", Some(until)))
    }

    fn check_for_updates(&mut self, node: &str) {
        if !self.has_report(node) {
            return;
        }
        let offer = self.pick(&OFFERS);
        self.cluster.offer_to(node, offer);
        let check_error = self.one_in(5).then(|| "the repository is down".into());
        let version_lock = self.one_in(5).then(|| "v1.20.0".into());
        let report = self.cluster.report(node);
        report.check_error = check_error;
        report.version_lock = version_lock;
    }

    fn set_downloaded(&mut self, node: &str, version: Option<Version>) {
        if self.has_report(node) {
            self.cluster.report(node).downloaded = version;
        }
    }

    fn undo_downloads(&mut self) {
        let nodes = self.cluster.state.nodes_with_shadows();
        let ordered = nodes.filter(|(_, _, shadow)| shadow.is_some_and(|shadow| shadow.spec.download.is_some()));
        for node in ordered.map(|(name, _, _)| name.clone()).collect::<Vec<_>>() {
            self.set_downloaded(&node, None);
        }
    }

    fn damage_shadow(&mut self, node: &str) {
        let name = names::shadow_name(node);
        if self.cluster.state.shadow(node).is_some() && self.rng.bool() {
            self.cluster.shadow(node).status = None;
        } else {
            self.cluster.state.store_shadow(name, Err("it has an unknown state".into()));
        }
    }

    fn start_or_stop_old_controller(&mut self) {
        let state = self.pick(&[PodState::Ready, PodState::Gone, PodState::Gone]);
        self.cluster.edited_pod("controller1", "", state, |pod| {
            pod["metadata"]["namespace"] = json!("brupop");
            pod["metadata"]["labels"][names::COMPONENT_LABEL] = json!("brupop-controller");
        });
    }

    fn request(&mut self, node: &str) {
        let reboot = NodeOperationSpec::reboot(&self.cluster.node(node).boot_id);
        let spec = self.pick(&[reboot, NodeOperationSpec::maintenance()]);
        self.cluster.request(node, spec);
    }

    fn delete_request(&mut self) {
        if let Some(node) = self.rng.choice(self.cluster.state.operations.keys()).cloned() {
            self.cluster.delete_request(&node);
        }
    }

    fn fail_attempt(&mut self) {
        let Some(node) = self.rng.choice(self.holders()) else { return };
        if self.has_report(&node) && self.cluster.report(&node).progress.is_some() {
            self.cluster.report_failure(&node, Cause::Blocked, "a PodDisruptionBudget allows no eviction");
            self.cluster.report_reverted(&node);
            let name = self.pick(&WORKLOADS).into();
            let failure = self.cluster.report(&node).progress.as_mut().unwrap().failure.as_mut().unwrap();
            failure.budget = Some(BudgetRef { namespace: "shop".into(), name, generation: 0 });
        }
    }

    fn roll_back(&mut self, node: &str) {
        let scope = self.pick(&[json!({"nodes": [node]}), json!({"policies": ["first"]})]);
        if self.one_in(3) {
            self.cluster.roll_back(json!({"1.21.0": scope}));
        }
    }

    fn approve(&mut self) {
        for policy in self.cluster.state.policies.values_mut() {
            policy.approvals.insert(v("1.21.0"), "dana".into());
        }
    }

    fn change_machine(&mut self, node: &str) {
        let machines = self.cluster.state.machines.as_mut();
        if let Some(machine) = machines.and_then(|machines| machines.known.get_mut(&("capi".into(), node.into()))) {
            machine.deleting ^= true;
        }
    }

    fn edit_policy(&mut self) {
        let mut spec = random_policy::spec(&mut self.rng, &self.features);
        match self.pick(&["all", "all", "first", "first", "default"]) {
            "all" => self.cluster.policy("all", spec),
            "first" => {
                spec["priority"] = json!(1);
                spec["nodeSelector"] = json!({"matchLabels": {"pool": "first"}});
                self.cluster.policy("first", spec);
            }
            _ => {
                self.cluster.state.policies.remove("all");
                self.cluster.generate_default_policy(spec);
            }
        }
    }
}
