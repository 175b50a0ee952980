//! A policy as people write it. These comments are what `kubectl explain` and the field reference show.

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
    /// The nodes to govern, among those that are labelled for updates. Default: all of them.
    pub node_selector: Option<LabelSelector>,
    /// Where policies overlap the highest priority wins, and then the first by name. The generated policy `default`
    /// gets only the nodes that no other selects, and one that has lost its policy only after the chart's
    /// `defaultPolicy.adoptAfter`. Default: 0.
    pub priority: Option<i64>,
    /// Start nothing, and hand back the nodes that have not committed to a reboot. Default: false.
    pub paused: Option<bool>,
    /// Which version to install. Default: the one that each host chooses.
    pub version: Option<VersionSpec>,
    /// An urgent fix or downgrade. It skips waves, `minAge`, `after`, windows and gates, and then lapses. Budgets, the
    /// limit and the canary still hold.
    pub expedite: Option<ExpediteSpec>,
    /// How many nodes go at once, and in what order.
    pub rollout: Option<RolloutSpec>,
    /// When updates may start. Default: always.
    pub schedule: Option<ScheduleSpec>,
    /// How a node is emptied.
    pub drain: Option<DrainSpec>,
    /// Each gate holds back new updates while it is closed, or cannot be read.
    pub gates: Option<GatesSpec>,
    /// Jobs to run around each node's update.
    pub hooks: Option<HooksSpec>,
    /// What counts as a bad release, and what happens then.
    pub failure: Option<FailureSpec>,
}

/// Which version to install.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionSpec {
    /// A range such as `~1.21` or `1.20.x`: the newest version within it, and an older one only if the running one is recalled. A bare version
    /// such as `1.21.0`: exactly that one, older or newer. Default: the host's choice.
    pub allow: Option<String>,
    /// Versions never to install.
    pub skip: Option<Vec<String>>,
    /// How long this cluster must have been offered a version, such as `7d`. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub min_age: Option<String>,
    /// Policies that must have finished with a version first.
    pub after: Option<Vec<String>>,
    /// Do not wait for Bottlerocket's own release waves. Default: false.
    pub ignore_waves: Option<bool>,
}

/// An urgent fix or downgrade.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExpediteSpec {
    /// The version, older or newer than what runs.
    pub version: String,
    /// When it lapses, such as `2026-12-26T08:00:00Z`.
    pub until: String,
    /// Go ahead during a freeze too. Default: false.
    pub cross_freezes: Option<bool>,
}

/// How many nodes go at once, and in what order.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// How many nodes may be out of service: a count, a percentage (at least one node) or `unlimited`. Zero starts
    /// nothing. Default: 1.
    pub max_unavailable: Option<IntOrString>,
    /// A node label, such as `topology.kubernetes.io/zone`. Only nodes with the same value go together. Default: none.
    pub topology_key: Option<String>,
    /// A new version's first nodes go alone.
    pub canary: Option<CanarySpec>,
    /// How long each node must stay healthy before its slot is free. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub soak: Option<String>,
    /// Leave nodes alone until they are this old. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub min_node_age: Option<String>,
    /// Nodes that are NotReady, or cordoned by others, use up the limit too. Default: false.
    pub count_other_unavailable: Option<bool>,
    /// After the canary, taint the waiting nodes `PreferNoSchedule`, so that pods move only once. This never taints
    /// Karpenter's nodes. Default: false.
    pub steer_pods: Option<bool>,
}

/// A new version's first nodes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanarySpec {
    /// How many: a count or a percentage. Zero turns the canary off. Default: 1.
    pub nodes: Option<IntOrString>,
    /// How long the others wait after the last of them is done. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub soak: Option<String>,
}

/// When updates may start. One that has been cordoned goes on to its end.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// An IANA time zone, such as `Europe/Paris`. Default: UTC.
    pub time_zone: Option<String>,
    /// Updates start while any of these is open. Default: always.
    pub windows: Option<Vec<WindowSpec>>,
    /// Nothing starts during any of these.
    pub freezes: Option<Vec<FreezeSpec>>,
}

/// A maintenance window: `start` and `duration` with optional `days`, or `cron` with an optional `duration`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WindowSpec {
    /// The days on which it opens, such as `Sat`, `sunday` or `Mon-Fri`. Default: every day.
    pub days: Option<Vec<String>>,
    /// The time of day at which it opens, such as `22:00`.
    pub start: Option<String>,
    /// When it opens: ordinary cron of five fields, or six or seven with the seconds first (there 1 is Sunday). With no
    /// duration, `*` for the seconds is open while it matches, and anything else is a trigger. A firing counts for
    /// the nodes that are eligible then, and lapses for one that anything but its turn holds back for an hour.
    pub cron: Option<String>,
    /// How long it stays open, such as `6h`.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub duration: Option<String>,
}

/// A stretch of time in which nothing starts.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FreezeSpec {
    /// Its first day, or a time: `2026-12-20`, `2026-12-20 18:00` or `2026-12-20T18:00:00Z`.
    pub from: String,
    /// Its last day, which is frozen too, or the time at which it ends.
    pub until: String,
    /// Shown in the status of the nodes that wait.
    pub reason: Option<String>,
}

/// How a node is emptied.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainSpec {
    /// Hand the node back after this long, and try later. A pod that is stopping still gets its whole grace period.
    /// Default: 15m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub timeout: Option<String>,
    /// How long to try only the pods whose eviction is refused. After that the others are moved, once for each
    /// obstacle, in case that frees them. Default: 2m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub blocked_timeout: Option<String>,
    /// Cordon, and let the pods of Jobs finish for up to this long before evicting. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub wait_for_jobs: Option<String>,
    /// Take the node out of load balancers this long before the cordon. Default: 0s, which leaves them alone.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub load_balancer_wait: Option<String>,
    /// Hand the node back if its volumes take longer to detach. Zero does not wait for them. Default: 2m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub volume_detach_timeout: Option<String>,
    /// Pods to leave on the node. They restart with it.
    pub skip_pods: Option<LabelSelector>,
    /// What to do about pods that nothing would recreate. Default: Evict.
    pub unmanaged_pods: Option<UnmanagedPods>,
    /// What to do about `karpenter.sh/do-not-disrupt` on a pod or a node. Default: Respect.
    pub do_not_disrupt: Option<DoNotDisrupt>,
}

/// Conditions that hold back new updates.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatesSpec {
    /// A running pod that matches any of these holds back the node that it runs on.
    pub blocking_pods: Option<Vec<LabelSelector>>,
    /// A query that returns any series, or a warning, holds back every node.
    pub prometheus: Option<Vec<PrometheusGate>>,
}

/// A gate that is closed while a query returns any series.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrometheusGate {
    /// Shown in the status of the nodes that wait.
    pub name: String,
    /// The server, such as `http://prometheus.monitoring:9090`.
    pub url: String,
    /// An instant query, such as `ALERTS{severity="page"}`.
    pub query: String,
    /// A Secret in the operator's namespace with a bearer token under `token`, an authority under `ca.crt`, or both.
    /// The chart's `gates.secrets` must list it.
    pub secret_name: Option<String>,
}

/// Suspended CronJobs in the operator's namespace. Each is run as a Job, in order, with the variable `NODE_NAME`.
/// One that fails, or outlasts `failure.healthTimeout` and its own `activeDeadlineSeconds`, fails the step.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HooksSpec {
    /// Run before the node is cordoned.
    pub before_drain: Option<Vec<String>>,
    /// Run once the node is back and healthy, before it returns to service. A failure counts against the release,
    /// unless the Job never had a pod.
    pub after_reboot: Option<Vec<String>>,
}

/// What counts as a bad release, and what happens then.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureSpec {
    /// How long a node has to come back healthy, and a pod to become Ready on it. Default: 10m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub health_timeout: Option<String>,
    /// Halt the release when this many nodes have failed: a count or a percentage. A failed canary always halts it.
    /// Default: 1.
    pub max_failed_nodes: Option<IntOrString>,
    /// What to do with a release that fails. Default: Halt.
    pub action: Option<FailureAction>,
}

/// What to do about pods that nothing would recreate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnmanagedPods {
    /// Evict them; they are gone for good.
    Evict,
    /// Leave the node alone while it has any.
    Block,
}

/// What to do about `karpenter.sh/do-not-disrupt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DoNotDisrupt {
    /// Leave the node alone.
    Respect,
    /// Update it all the same.
    Ignore,
}

/// What to do with a release that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailureAction {
    /// Stop it.
    Halt,
    /// Also return a node to its old version, if it or a workload on it fails within `healthTimeout` plus the soak.
    Rollback,
}

/// Reads the text of a duration. YAML makes a number of a bare `0`.
fn duration<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|written| match written {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(text) => text,
    }))
}
