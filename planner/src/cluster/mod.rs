//! What the planner knows of the cluster. Each type keeps only the fields that a decision needs.

mod budget;
mod cursor;
mod machines;
mod node;
mod pod;
mod pods;
mod policy;
mod shadow;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use budget::Anchor;
pub use budget::Pdb;
use cursor::Cursor;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
pub use machines::{Machine, MachineName, Machines};
use models::{
    ledger::{self, BadLedger, Ledger},
    ledger_extensions::{self, LedgerExtensions},
    names,
    policy::{Limit, PrometheusGate},
    schedule::Freeze,
    shadow::BottlerocketShadowStatus,
    stored::UnknownFields,
    text::one_line,
    time::{Span, Time},
};
pub use node::Node;
#[cfg(test)]
pub(crate) use node::whole_quantity;
pub(crate) use pod::{Pod, PodGroup, PodHealth, RESTART_MEMORY, STATIC_POD};
pub(crate) use pods::PodCount;
pub use pods::Pods;
pub use policy::Policy;
use serde_json::{Value, json};
pub use shadow::{Shadow, VersionLists};

/// Everything that a plan is made from.
#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    /// The controller's settings.
    pub fleet: FleetSettings,
    /// The ledger.
    pub ledger: StoredLedger,
    /// Why the last write to the ledger failed, if it did.
    pub ledger_error: Option<String>,
    /// The policies, by name.
    pub policies: BTreeMap<String, Policy>,
    /// All Nodes, managed or not, by name.
    pub nodes: BTreeMap<String, Node>,
    /// The shadows by their own names, or why one cannot be read.
    pub shadows: BTreeMap<String, Result<Shadow, String>>,
    /// What [`ClusterState::store_shadow`] lets them share.
    pub version_lists: VersionLists,
    /// The pods that have not finished.
    pub pods: Pods,
    /// The names of the CSI drivers that are registered on each node that has any.
    pub csi_drivers: BTreeMap<String, Vec<String>>,
    /// How many pods each DaemonSet should have, by `namespace/DaemonSet/name`.
    pub daemon_sets: BTreeMap<String, u32>,
    /// The PodDisruptionBudgets, by namespace and name.
    pub pdbs: BTreeMap<(String, String), Pdb>,
    /// The suspended CronJobs that hooks may name.
    pub hook_templates: BTreeSet<String>,
    /// The hooks' Jobs, by name.
    pub hooks: BTreeMap<String, HookRun>,
    /// The hooks' Jobs that could not be created, by name.
    pub refused_hooks: BTreeMap<String, HookRefusal>,
    /// The last readings of Prometheus gates.
    pub gates: BTreeMap<PrometheusGate, GateReading>,
    /// The Cluster API Machines, if that integration is on.
    pub machines: Option<Machines>,
    /// The IDs of the slots that this process has settled; see [`Write::ReleaseNode`](crate::Write::ReleaseNode).
    pub released_slots: BTreeSet<String>,
    /// What a request to decommission must name to be meant for this installation.
    pub installation: String,
}

/// Stores a value, and returns whether it differs from the one that was there.
pub fn put<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: V) -> bool {
    let changed = map.get(&key) != Some(&value);
    map.insert(key, value);
    changed
}

impl ClusterState {
    /// Takes in a shadow, and returns whether it differs from the one that was known.
    pub fn store_shadow(&mut self, name: String, mut shadow: Result<Shadow, String>) -> bool {
        shadow.iter_mut().for_each(|shadow| self.version_lists.share(shadow));
        put(&mut self.shadows, name, shadow)
    }

    /// Every Node in order of name, with the shadow of its name if that can be read.
    pub fn nodes_with_shadows(&self) -> impl Iterator<Item = (&String, &Node, Option<&Shadow>)> {
        let mut shadows = Cursor::new(&self.shadows);
        self.nodes.iter().map(move |(name, node)| {
            (name, node, shadows.get(&names::shadow_name(name)).and_then(|shadow| shadow.as_ref().ok()))
        })
    }

    /// The status of a node's shadow.
    pub fn status(&self, node: &str) -> Option<&BottlerocketShadowStatus> {
        self.shadows.get(&names::shadow_name(node))?.as_ref().ok()?.status.as_ref()
    }

    /// The status of every shadow that has one.
    pub fn statuses(&self) -> impl Iterator<Item = &BottlerocketShadowStatus> {
        self.shadows.values().flatten().filter_map(|shadow| shadow.status.as_ref())
    }

    /// Whether the chart, the pre-delete hook or the plugin has asked the operator to stand down.
    pub fn is_decommissioning(&self) -> bool {
        self.fleet.decommission || self.ledger.decommission.as_ref() == Some(&self.installation)
    }
}

/// What holds across all policies.
#[derive(Clone, Debug)]
pub struct FleetSettings {
    /// How many nodes may be out of service.
    pub max_unavailable: Limit,
    /// Whether everything is paused.
    pub paused: bool,
    /// Whether the operator is to stand down.
    pub decommission: bool,
    /// When nothing starts.
    pub freezes: Vec<Freeze>,
    /// A node that has failed n times waits 2^n times this.
    pub retry_backoff: Span,
    /// How long an emptied node stays protected from autoscalers after its update.
    pub autoscaler_grace: Span,
    /// How long a node that has lost a user's policy waits before the generated `default` applies. `None` is for ever.
    pub adopt_after: Option<Span>,
    /// A mistake in the controller's settings. No update starts while there is one.
    pub mistake: Option<String>,
}

impl Default for FleetSettings {
    fn default() -> Self {
        Self {
            max_unavailable: Limit::Unlimited,
            paused: false,
            decommission: false,
            freezes: Vec::new(),
            retry_backoff: Span::minutes(1),
            autoscaler_grace: Span::minutes(2),
            adopt_after: Some(Span::minutes(24 * 60)),
            mistake: None,
        }
    }
}

/// The ledger, with what people ask for through its annotations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredLedger {
    /// The content.
    pub ledger: Ledger,
    /// Its extensions.
    pub extensions: LedgerExtensions,
    /// What a later release has added to each of the two.
    pub unknown: [UnknownFields; 2],
    /// The size of both, as they are stored.
    pub bytes: usize,
    /// The version that was read.
    pub resource_version: String,
    /// The reason for a pause of the whole fleet.
    pub paused: Option<String>,
    /// The version whose halt is to be lifted.
    pub retry: Option<String>,
    /// The installation that is to stand down.
    pub decommission: Option<String>,
}

impl TryFrom<&ConfigMap> for StoredLedger {
    type Error = BadLedger;
    fn try_from(stored: &ConfigMap) -> Result<Self, BadLedger> {
        let text = |key| stored.data.as_ref()?.get(key).map(String::as_str);
        let ledger = text(ledger::KEY).map(Ledger::parse).transpose()?.unwrap_or_default();
        let extensions = text(ledger_extensions::KEY).map(LedgerExtensions::parse).transpose()?.unwrap_or_default();
        let unknown = |key, known: String| match text(key).filter(|stored| *stored != known) {
            Some(stored) => UnknownFields::of(&tree(stored), &tree(&known)),
            None => UnknownFields::default(),
        };
        Ok(Self {
            unknown: [
                unknown(ledger::KEY, ledger.to_json()),
                unknown(ledger_extensions::KEY, extensions.to_json().unwrap_or_default()),
            ],
            ledger,
            extensions,
            bytes: stored.data.iter().flatten().map(|(_, text)| text.len()).sum(),
            resource_version: stored.resource_version().unwrap_or_default(),
            paused: stored.annotations().get(names::PAUSE_ANNOTATION).map(|reason| one_line(reason)),
            retry: stored.annotations().get(names::RETRY_ANNOTATION).cloned(),
            decommission: stored.annotations().get(names::DECOMMISSION_ANNOTATION).cloned(),
        })
    }
}

impl StoredLedger {
    /// The ConfigMap's `data` that replaces this ledger, as a merge patch. It keeps what a later release has added.
    pub fn data(&self, ledger: &Ledger, extensions: &LedgerExtensions) -> Value {
        let text = |known: String, unknown: &UnknownFields| match *unknown == UnknownFields::default() {
            true => known,
            false => unknown.restore(tree(&known)).to_string(),
        };
        let extensions = text(extensions.to_json().unwrap_or("{}".into()), &self.unknown[1]);
        json!({
            ledger::KEY: text(ledger.to_json(), &self.unknown[0]),
            ledger_extensions::KEY: Some(extensions).filter(|text| text != "{}"),
        })
    }
}

fn tree(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// A hook's Job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookRun {
    /// Under way.
    Running {
        /// Since when.
        since: Time,
        /// Its `activeDeadlineSeconds`, or zero.
        allowed: Span,
        /// Whether it has got as far as a pod. A quota or an admission webhook can keep it from that.
        has_pod: bool,
    },
    /// Complete.
    Succeeded {
        /// When.
        at: Time,
    },
    /// It failed.
    Failed {
        /// Why.
        why: String,
        /// Whether it had got as far as a pod.
        had_pod: bool,
    },
}

/// The last failure to create a hook's Job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookRefusal {
    /// When.
    pub at: Time,
    /// The error.
    pub why: String,
}

/// One reading of a Prometheus gate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateReading {
    /// When it was taken.
    pub at: Time,
    /// Why the gate is closed, if it is.
    pub closed: Option<String>,
}
