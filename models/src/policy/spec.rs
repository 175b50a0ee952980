//! An UpdatePolicy's spec as people write it. `UpdatePolicySpec::rules` checks it and fills in the defaults.
//!
//! The doc comments of the fields are what `kubectl explain` and `docs/policy-reference.md` show, so run
//! `make generate` after an edit. The comment of an optional field ends with a sentence that begins with `Default:`,
//! and a test in `deploy` checks that. For a field whose type is an enum, kube shows the comment of the enum instead.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{IntOrString, UpdatePolicyStatus};

/// Which Bottlerocket version a set of nodes gets, when, and in what order. Every field is optional.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "brupop.bottlerocket.aws",
    version = "v1",
    kind = "UpdatePolicy",
    plural = "updatepolicies",
    status = "UpdatePolicyStatus",
    doc = "Which Bottlerocket version a set of nodes gets, when, and in what order.",
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Up To Date","type":"integer","jsonPath":".status.upToDate"}"#,
    printcolumn = r#"{"name":"Updating","type":"integer","jsonPath":".status.updating"}"#,
    printcolumn = r#"{"name":"Target","type":"string","jsonPath":".status.targetVersion"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.reason"}"#,
    printcolumn = r#"{"name":"Next Opening","type":"string","jsonPath":".status.nextOpening","priority":1}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct UpdatePolicySpec {
    /// The nodes that this policy governs, among those that are labelled for updates. Default: all of them.
    pub node_selector: Option<LabelSelector>,
    /// If several policies select a node, the one with the highest priority governs it, and then the first by name. The
    /// generated policy `default` gets only the nodes that no other policy selects; a node that has lost its policy
    /// goes to it only after the chart's `defaultPolicy.adoptAfter`. Default: 0.
    pub priority: Option<i64>,
    /// Start no update, and cancel the updates of the nodes that have not committed to a reboot. Default: false.
    pub paused: Option<bool>,
    /// Which version to install. Default: the version that each host chooses.
    pub version: Option<VersionSpec>,
    /// An urgent fix or downgrade. Until it lapses, it skips Bottlerocket's waves, `version.minAge`, `version.after`,
    /// windows and gates. PodDisruptionBudgets, `rollout.maxUnavailable` and the canary still apply. Default: none.
    pub expedite: Option<ExpediteSpec>,
    /// How many nodes are updated at once, and in what order.
    pub rollout: Option<RolloutSpec>,
    /// When updates may start. An update whose node has been cordoned runs to its end. Default: at any time.
    pub schedule: Option<ScheduleSpec>,
    /// How the pods are evicted from a node before its reboot.
    pub drain: Option<DrainSpec>,
    /// Conditions for starting an update. A gate holds back new updates while it is closed or cannot be read.
    pub gates: Option<GatesSpec>,
    /// Jobs to run around each node's update. A hook is the name of a suspended CronJob in the operator's namespace.
    /// The hooks of a list run in order, each as a Job with the variable `NODE_NAME`. A hook fails if its Job fails, or
    /// outlasts both `failure.healthTimeout` and its own `activeDeadlineSeconds`.
    pub hooks: Option<HooksSpec>,
    /// What counts as a bad release, and what happens then.
    pub failure: Option<FailureSpec>,
}

/// Which version to install.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionSpec {
    /// The versions to allow. A range such as `~1.21` or `1.20.x` means the newest version within it, and an older one
    /// only if the running one is recalled. A bare version such as `1.21.0` means exactly that one, even as a
    /// downgrade. Default: the version that the host chooses.
    pub allow: Option<String>,
    /// Versions never to install. Default: none.
    pub skip: Option<Vec<String>>,
    /// How long this cluster must have been offered a version before it is installed, such as `7d`. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub min_age: Option<String>,
    /// The names of policies that must have finished rolling out a version before this policy starts it. Default: none.
    pub after: Option<Vec<String>>,
    /// Do not wait for the waves in which Bottlerocket offers a release to hosts. Default: false.
    pub ignore_waves: Option<bool>,
}

/// An urgent fix or downgrade.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExpediteSpec {
    /// The version to install, which may be older or newer than the one that runs.
    pub version: String,
    /// When `expedite` lapses and `version` applies again, such as `2026-12-26T08:00:00Z`.
    pub until: String,
    /// Start updates during a freeze too. Default: false.
    pub cross_freezes: Option<bool>,
}

/// How many nodes are updated at once, and in what order.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// How many nodes may be out of service at once: a count, a percentage (at least one node) or `unlimited`. With 0,
    /// no update starts. Default: 1.
    pub max_unavailable: Option<IntOrString>,
    /// A node label, such as `topology.kubernetes.io/zone`. Only nodes with the same value are updated at the same
    /// time. Default: none, so any nodes may be updated together.
    pub topology_key: Option<String>,
    /// The first nodes to get a new version. The other nodes wait until these are healthy on it.
    pub canary: Option<CanarySpec>,
    /// How long each updated node must stay healthy before it frees its slot for the next node. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub soak: Option<String>,
    /// Do not update a node until it is this old. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub min_node_age: Option<String>,
    /// Also count against `maxUnavailable` the nodes that are NotReady, or that somebody else has cordoned. Default:
    /// false.
    pub count_other_unavailable: Option<bool>,
    /// After the canary, taint the waiting nodes `PreferNoSchedule`, so that evicted pods go to updated nodes and move
    /// only once. Karpenter's nodes are never tainted. Default: false.
    pub steer_pods: Option<bool>,
}

/// The first nodes to get a new version.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanarySpec {
    /// How many nodes are canaries: a count or a percentage. With 0, there is no canary. Default: 1.
    pub nodes: Option<IntOrString>,
    /// How long the other nodes wait after the last canary is done. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub soak: Option<String>,
}

/// When updates may start. An update whose node has been cordoned runs to its end.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// The IANA time zone of the windows and freezes, such as `Europe/Paris`. Default: UTC.
    pub time_zone: Option<String>,
    /// Maintenance windows. Updates start while any of them is open. A window has either `start` and `duration` with
    /// optional `days`, or `cron` with an optional `duration`. Default: none, so updates may start at any time.
    pub windows: Option<Vec<WindowSpec>>,
    /// Periods in which no update starts, even in an open window. Default: none.
    pub freezes: Option<Vec<FreezeSpec>>,
}

/// A maintenance window: `start` and `duration` with optional `days`, or `cron` with an optional `duration`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WindowSpec {
    /// The days on which the window opens, such as `Sat`, `sunday` or `Mon-Fri`. Not allowed with `cron`. Default:
    /// every day.
    pub days: Option<Vec<String>>,
    /// The time of day at which the window opens, such as `22:00`. Default: none, and then `cron` is required.
    pub start: Option<String>,
    /// When the window opens, as a cron expression: the usual five fields, or six or seven with the seconds first and 1
    /// for Sunday. Without a `duration`, an expression with `*` for the seconds is open while it matches, and any other
    /// is a trigger. A trigger's firing counts for the nodes that are eligible at that moment. It lapses for a node
    /// that is held back for an hour by anything but waiting for its turn. Default: none, and then `start` and
    /// `duration` are required.
    pub cron: Option<String>,
    /// How long the window stays open, such as `6h`. Required with `start`. Default: none, which makes `cron` a trigger
    /// unless its seconds are `*`.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub duration: Option<String>,
}

/// A period in which no update starts.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FreezeSpec {
    /// The first day of the freeze, or the time at which it begins: `2026-12-20`, `2026-12-20 18:00` or
    /// `2026-12-20T18:00:00Z`.
    pub from: String,
    /// The last day of the freeze, which is frozen too, or the time at which it ends.
    pub until: String,
    /// The reason for the freeze, which is shown in the status of the nodes that wait. Default: none.
    pub reason: Option<String>,
}

/// How the pods are evicted from a node before its reboot.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainSpec {
    /// How long a drain may take. After that the attempt fails, and the node is uncordoned and tried again later.
    /// A pod that is terminating still gets its whole grace period. Default: 15m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub timeout: Option<String>,
    /// How long to try only the pods whose eviction is refused, as by a PodDisruptionBudget. After that the other pods
    /// are evicted, in case that unblocks the refused ones; this is done once for each obstacle. Default: 2m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub blocked_timeout: Option<String>,
    /// After the cordon, how long the pods of Jobs may take to finish before evictions begin. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub wait_for_jobs: Option<String>,
    /// How long before the cordon to take the node out of load balancers. Default: 0s, which leaves load balancers
    /// alone.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub load_balancer_wait: Option<String>,
    /// How long the node's volumes may take to detach. After that the attempt fails. With 0, the drain does not
    /// wait for volumes. Default: 2m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub volume_detach_timeout: Option<String>,
    /// Pods not to evict. They stay on the node, and restart with it. Default: none.
    pub skip_pods: Option<LabelSelector>,
    /// What to do about pods that no controller would recreate. Default: Evict.
    pub unmanaged_pods: Option<UnmanagedPods>,
    /// What to do about `karpenter.sh/do-not-disrupt` on a pod or a node. Default: Respect.
    pub do_not_disrupt: Option<DoNotDisrupt>,
}

/// Conditions that hold back new updates.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatesSpec {
    /// A running pod that matches any of these selectors holds back the update of the node that it runs on. Default:
    /// none.
    pub blocking_pods: Option<Vec<LabelSelector>>,
    /// Prometheus queries. While one returns any series or a warning, it holds back every node of the policy. Default:
    /// none.
    pub prometheus: Option<Vec<PrometheusGate>>,
}

/// A gate that is closed while a query returns any series.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrometheusGate {
    /// The name of the gate, which is shown in the status of the nodes that wait.
    pub name: String,
    /// The URL of the server, such as `http://prometheus.monitoring:9090`.
    pub url: String,
    /// An instant query, such as `ALERTS{severity="page"}`.
    pub query: String,
    /// A Secret in the operator's namespace with a bearer token under `token`, a CA certificate under `ca.crt`, or
    /// both. The chart's `gates.secrets` must list it. Default: none, so no token is sent and no private CA is trusted.
    pub secret_name: Option<String>,
}

/// The names of suspended CronJobs in the operator's namespace, to run as Jobs around each node's update.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HooksSpec {
    /// The hooks to run before the node is cordoned. Default: none.
    pub before_drain: Option<Vec<String>>,
    /// The hooks to run once the node is back and healthy, before it returns to service. A failure counts against the
    /// release, unless the Job never had a pod. Default: none.
    pub after_reboot: Option<Vec<String>>,
}

/// What counts as a bad release, and what happens then.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureSpec {
    /// How long a node has to come back healthy after its reboot, and how long a pod has to become Ready on it.
    /// Default: 10m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub health_timeout: Option<String>,
    /// Halt the release when this many nodes have failed: a count or a percentage. A failed canary always halts it.
    /// Default: 1.
    pub max_failed_nodes: Option<IntOrString>,
    /// What to do with a release that fails. Default: Halt.
    pub action: Option<FailureAction>,
}

/// What to do about pods that no controller would recreate. `Evict` evicts them, and they are gone for good. `Block`
/// does not update a node while it has one. Default: Evict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnmanagedPods {
    /// Evict the pods, which are then gone for good.
    Evict,
    /// Do not update a node while it has such a pod.
    Block,
}

/// What to do about the annotation `karpenter.sh/do-not-disrupt` on a node or on one of its pods. `Respect` does not
/// update that node. `Ignore` updates it all the same. Default: Respect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DoNotDisrupt {
    /// Do not update the node.
    Respect,
    /// Update the node all the same.
    Ignore,
}

/// What to do with a release that fails. `Halt` stops its rollout. `Rollback` also returns a node to its old version,
/// if the node or a workload on it fails within `healthTimeout` plus `rollout.soak`. Default: Halt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailureAction {
    /// Stop the rollout of the release.
    Halt,
    /// Stop the rollout, and also return a node to its old version if the node or a workload on it fails within
    /// `healthTimeout` plus `rollout.soak`.
    Rollback,
}

/// Reads a duration as text. A number is accepted too, because YAML reads a bare `0` as one.
pub(super) fn duration<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = match Option::<IntOrString>::deserialize(deserializer)? {
        Some(IntOrString::Int(number)) => Some(number.to_string()),
        Some(IntOrString::String(text)) => Some(text),
        None => None,
    };
    Ok(text)
}
