//! What a pod needs of a node. A pod goes in, and what the scheduler would check for its replacement comes out.

use k8s_openapi::api::core::v1 as core;
use models::drain::{self, Role};

use super::{
    placement::{NodeSelector, Toleration},
    resources::Requests,
};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Needs {
    pub requests: Requests,
    pub priority: i32,
    pub host_ports: Box<[HostPort]>,
    pub tolerations: Box<[Toleration]>,
    pub selectors: Box<[NodeSelector]>,
    /// The names of the pod's PersistentVolumeClaims. An ephemeral volume is left out, since a replacement gets a new one.
    pub pvcs: Box<[String]>,
    /// Whether the pod's replacement may come straight back to a cordoned node.
    pub ignores_cordon: bool,
    pub has_own_scheduler: bool,
    pub never_preempts: bool,
}

/// A port that a pod binds on every address of its node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub port: i32,
    pub protocol: String,
}

impl Needs {
    pub(super) fn of(pod: &core::Pod, role: Role) -> Self {
        let Some(spec) = &pod.spec else { return Self::default() };
        let taken = Self {
            requests: Requests::of(spec),
            priority: spec.priority.unwrap_or_default(),
            host_ports: host_ports(spec),
            ..Self::default()
        };
        // Only a replica moves. The affinity of a DaemonSet's pod names its node, so no two such pods could share a group.
        if role != Role::Replica {
            return taken;
        }
        let pvcs = spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        Self {
            tolerations: Toleration::all_of(spec),
            selectors: NodeSelector::all_of(spec),
            pvcs: pvcs.map(|pvc| pvc.claim_name.clone()).collect(),
            ignores_cordon: drain::ignores_cordon(pod),
            has_own_scheduler: spec.scheduler_name.as_deref().is_some_and(|name| name != "default-scheduler"),
            never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
            ..taken
        }
    }
}

fn host_ports(spec: &core::PodSpec) -> Box<[HostPort]> {
    let mut host_ports = Vec::new();
    for port in spec.containers.iter().flat_map(|container| container.ports.iter().flatten()) {
        let is_on_every_address = matches!(port.host_ip.as_deref(), None | Some("" | "0.0.0.0"));
        if let Some(number) = port.host_port.filter(|number| *number > 0 && is_on_every_address) {
            host_ports.push(HostPort { port: number, protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()) });
        }
    }
    host_ports.into()
}
