//! The state of one run, apart from the cluster: the operator's processes, the hosts' timers and the recorded history.
//! A script and an empty cluster go in, and a [`Run`] comes out with the cluster set up as the script describes.

use models::{
    names,
    time::{Span, Time},
};
use semver::Version;
use serde_json::json;

use super::{
    agent::Process,
    cluster::{Cluster, policy_object},
    controller::Controller,
    facts::Recorder,
    power::HostTimers,
    script::{FIRST_MINOR, Kind, Script, WorkloadSpec},
    workload::Workload,
};
use crate::host::Release;

/// The static pod that some nodes have in every run.
const STATIC_POD: WorkloadSpec = WorkloadSpec {
    name: "etcd",
    kind: Kind::Static,
    replicas: 0,
    pdb_max_unavailable: None,
    startup_time: Span::seconds(45),
    needs_dns: false,
};

pub(super) struct Run<'s> {
    pub script: &'s Script,
    /// The controller, while it runs.
    pub controller: Option<Controller>,
    /// The agent of each node, while it runs.
    pub agents: Vec<Option<Box<dyn Process>>>,
    /// The timers of each node's host.
    pub host_timers: Vec<HostTimers>,
    pub pending_reverts: Vec<PendingRevert>,
    /// Whether the script is over, and every blocker has been removed.
    pub is_ending: bool,
    /// How many steps the event loop has taken.
    pub steps_taken: usize,
    pub recorder: Recorder,
}

pub(super) struct PendingRevert {
    pub at: Time,
    pub revert: Revert,
}

/// The end of something that an event began.
#[derive(Clone, Debug)]
pub(super) enum Revert {
    ResumeFleet,
    ResumePolicy { name: &'static str },
    RemoveHold { node: usize },
    Relabel { node: usize },
    Uncordon { node: usize },
    DeactivateByHand { node: usize },
    EndMaintenance { node: usize, uid: String },
    SwitchOff { node: usize, off_for: Span },
    UncordonInMaintenance { node: usize },
    FixSetting { node: usize },
    FreeHost { node: usize },
    FixCheck { node: usize },
    EndOutage { workload: usize },
    AllowScheduling { workload: usize },
    EndPod { workload: usize },
    OpenGates,
    ReachOtherCluster,
    AcceptJobs,
    StartController,
    EndWaves(Version),
    RestoreRepository,
}

impl<'s> Run<'s> {
    pub fn new(script: &'s Script, cluster: &mut Cluster) -> Self {
        populate(cluster, script);
        let mut run = Self {
            script,
            controller: None,
            agents: Vec::new(),
            host_timers: Vec::new(),
            pending_reverts: Vec::new(),
            is_ending: false,
            steps_taken: 0,
            recorder: Recorder::new(&script.values),
        };
        run.policies_changed(cluster);
        run.start_controller(cluster);
        run
    }

    pub fn start_controller(&mut self, cluster: &mut Cluster) {
        self.controller = Some(Controller::start(cluster, &self.script.values));
    }

    /// Stops every agent, and the event loop starts each again at once. A new agent checks for updates, so this makes
    /// the agents see a change of the repository without waiting days for their next check.
    pub fn restart_agents(&mut self) {
        for agent in &mut self.agents {
            *agent = None;
        }
    }

    pub fn revert_at(&mut self, at: Time, revert: Revert) {
        self.pending_reverts.push(PendingRevert { at, revert });
    }

    /// Follows every edit of the policies: restores the generated policy as the controller would, and passes the
    /// policies to the watches and the history.
    pub fn policies_changed(&mut self, cluster: &mut Cluster) {
        let values = &self.script.values;
        let wants_default = values["defaultPolicy"]["enabled"] != false;
        if wants_default && !cluster.policies.contains_key(names::DEFAULT_POLICY) {
            let limit = values["max_concurrent_updates"].as_u64().unwrap_or(1);
            let mut policy = policy_object(names::DEFAULT_POLICY, &json!({"rollout": {"maxUnavailable": limit}}));
            policy["metadata"]["labels"] = json!({names::GENERATED_LABEL: "true"});
            cluster.policies.insert(names::DEFAULT_POLICY.into(), policy);
        }
        cluster.rules_changed_at = cluster.now;
        cluster.changes.policies = true;
        cluster.changes.any = true;
        self.recorder.record_policies(cluster);
    }
}

/// Adds the releases, nodes, workloads and policies that a script starts with.
fn populate(cluster: &mut Cluster, script: &Script) {
    for minor in [FIRST_MINOR - 1, FIRST_MINOR] {
        cluster.repository.releases.insert(Version::new(1, minor, 0), Release::default());
    }
    cluster.shows_room = script.shows_room;
    cluster.placeholders.spare_nodes = script.spare_nodes;
    for node in &script.nodes {
        cluster.add_node(node.clone(), Version::new(1, FIRST_MINOR, 0));
    }
    for workload in &script.workloads {
        cluster.workloads.push(Workload::new(workload.clone()));
    }
    cluster.workloads.push(Workload::new(STATIC_POD));
    for policy in &script.policies {
        cluster.policies.insert(policy.name.into(), policy_object(policy.name, &policy.spec));
    }
}
