//! Runs the apiserver's drain loop against the simulated cluster, in virtual time. An agent's request goes in, and the
//! apiserver's answer comes out once the simulation has polled it to its end.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use apiserver::{
    AgentNode, Error,
    drain::{self, DrainApi, PodList, PodToEvict, PvcRef, Refusal, RefusedBy},
};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{ResourceExt, core::Status};
use models::{
    linux,
    marks::Marks,
    operation::{NodeOperation, NodeOperationStatus},
    protocol::DrainProgress,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    time::{Span, Time},
};

use super::cluster::{Cluster, NAMESPACE};

/// How long a request takes to reach kube-apiserver. The cluster may change meanwhile.
const LATENCY: Span = Span::millis(20);

/// One request of an agent to carry its drain forward.
pub(super) struct Drain {
    answer: Pin<Box<dyn Future<Output = Result<Option<DrainProgress>, Error>>>>,
    /// When the loop next needs to be polled. [`SimulatedApi`] sets it each time that the loop sleeps.
    wake_at: Rc<Cell<Time>>,
}

/// Answers the drain's requests from the simulated cluster.
struct SimulatedApi {
    cluster: Rc<RefCell<Cluster>>,
    /// The index of the node that is being drained.
    node: usize,
    wake_at: Rc<Cell<Time>>,
}

impl Drain {
    /// Unless the drain `may_commit`, its answer is `None` once the node is empty.
    pub fn start(cluster: Rc<RefCell<Cluster>>, node: usize, attempt: String, may_commit: bool, now: Time) -> Self {
        let wake_at = Rc::new(Cell::new(now));
        let api = SimulatedApi { cluster, node, wake_at: wake_at.clone() };
        let answer = Box::pin(async move {
            if may_commit {
                drain::advance(&api, Some(&attempt)).await.map(Some)
            } else {
                drain::advance_until_empty(&api, &attempt).await
            }
        });
        Self { answer, wake_at }
    }

    pub fn wake_at(&self) -> Time {
        self.wake_at.get()
    }

    /// Runs the loop until it waits, and returns its answer if it has one.
    pub fn poll(&mut self) -> Poll<Result<Option<DrainProgress>, Error>> {
        self.answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}

impl SimulatedApi {
    async fn sleep_until(&self, until: Time) {
        self.wake_at.set(until);
        poll_fn(|_| if self.now() < until { Poll::Pending } else { Poll::Ready(()) }).await;
    }

    async fn wait_for_latency(&self) {
        self.sleep_until(self.now() + LATENCY).await;
    }

    /// When the last of these pods will be gone. A pod that is not being deleted counts as staying until `until`.
    fn all_gone_at(&self, uids: &BTreeSet<&str>, until: Time) -> Time {
        let cluster = self.cluster.borrow();
        let pods = cluster.pods.iter().filter(|pod| uids.contains(pod.uid.as_str()));
        let gone_at = pods.map(|pod| match pod.due {
            Some(due) if pod.deleted_at.is_some() => due,
            _ => until,
        });
        gone_at.max().unwrap_or(cluster.now)
    }

    fn read_node(&self) -> Result<AgentNode, Error> {
        let cluster = self.cluster.borrow();
        let node = &cluster.nodes[self.node].node;
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        Ok(AgentNode {
            name: node.name_any(),
            uid: node.uid().unwrap_or_default(),
            resource_version: node.resource_version().unwrap_or_default(),
            boot_id: info.map(|info| info.boot_id.clone()).unwrap_or_default(),
            is_linux: linux::is_linux_node(node.labels()),
            marks: Marks::of(node).map_err(|bad_record| Error::Refused(bad_record.to_string()))?,
        })
    }
}

/// The error of a conditional write that lost to another writer.
fn conflict() -> Error {
    Error::Kubernetes(kube::Error::Api(Status { code: 409, ..Status::default() }.into()))
}

impl DrainApi for SimulatedApi {
    fn now(&self) -> Time {
        self.cluster.borrow().now
    }

    fn namespace(&self) -> &str {
        NAMESPACE
    }

    async fn node(&self) -> Result<AgentNode, Error> {
        self.read_node()
    }

    async fn shadow(&self) -> Result<BottlerocketShadow, Error> {
        self.wait_for_latency().await;
        let shadow = self.cluster.borrow().nodes[self.node].shadow.clone();
        shadow.ok_or(Error::NotFound("the node has no shadow"))
    }

    async fn operation(&self) -> Result<Option<NodeOperation>, Error> {
        self.wait_for_latency().await;
        Ok(self.cluster.borrow().nodes[self.node].operation.clone())
    }

    async fn pods(&self) -> Result<PodList, Error> {
        let cluster = self.cluster.borrow();
        let on_node = cluster.pods.iter().filter(|pod| pod.node == Some(self.node));
        let pods = on_node.map(|pod| cluster.pod_object(pod)).collect();
        Ok(PodList { pods, resource_version: String::new() })
    }

    async fn pdbs(&self, _namespace: &str) -> Result<Vec<PodDisruptionBudget>, Error> {
        Ok(self.cluster.borrow().pdbs())
    }

    /// The operator has no pods in the simulated cluster.
    async fn has_ready_replica_elsewhere(&self, _pod: &Pod) -> Result<bool, Error> {
        Ok(false)
    }

    async fn has_other_node(&self) -> Result<bool, Error> {
        Ok(self.cluster.borrow().present().count() > 1)
    }

    /// The simulated cluster has no volumes.
    async fn unused_volumes(&self, _pvcs_in_use: &[PvcRef]) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    async fn write_marks(&self, node: &AgentNode, marks: &Marks) -> Result<AgentNode, Error> {
        self.wait_for_latency().await;
        let patch = node.marks.patch(marks, &node.resource_version);
        let written = self.cluster.borrow_mut().patch_node(self.node, &patch);
        if written { self.read_node() } else { Err(conflict()) }
    }

    async fn write_status(&self, shadow: &BottlerocketShadow, status: &BottlerocketShadowStatus) -> Result<(), Error> {
        self.wait_for_latency().await;
        let cluster = &mut *self.cluster.borrow_mut();
        let stored = cluster.nodes[self.node].shadow.as_ref();
        if stored.is_none_or(|stored| stored.metadata.resource_version != shadow.metadata.resource_version) {
            return Err(conflict());
        }
        cluster.edit_shadow(self.node, |stored| stored.status = Some(status.clone()));
        Ok(())
    }

    async fn write_operation_status(
        &self,
        operation: &NodeOperation,
        status: &NodeOperationStatus,
    ) -> Result<(), Error> {
        self.wait_for_latency().await;
        let cluster = &mut *self.cluster.borrow_mut();
        let stored = cluster.nodes[self.node].operation.as_ref();
        if stored.is_none_or(|stored| stored.metadata.resource_version != operation.metadata.resource_version) {
            return Err(conflict());
        }
        cluster.edit_operation(self.node, |stored| stored.status = Some(status.clone()));
        Ok(())
    }

    async fn evict(&self, pod: &PodToEvict, dry_run: bool) -> Result<Option<Refusal>, Error> {
        let cluster = &mut *self.cluster.borrow_mut();
        let Some(index) = cluster.pods.iter().position(|stored| stored.uid == pod.uid) else { return Ok(None) };
        let stored = &cluster.pods[index];
        let workload = stored.workload;
        if let Some(pdb) = cluster.pdb_status(workload) {
            // Kubernetes evicts a pod that is not Ready for free, while its PDB wants some healthy pods and has them.
            let needs_a_disruption = stored.is_ready() || pdb.desired_healthy == 0;
            let required_healthy = if needs_a_disruption { pdb.desired_healthy + 1 } else { pdb.desired_healthy };
            if pdb.current_healthy < required_healthy {
                let message = "it would violate its disruption budget".into();
                return Ok(Some(Refusal { by: RefusedBy::Pdb, message }));
            }
        }
        if !dry_run && stored.deleted_at.is_none() {
            cluster.check_eviction(self.node, index);
            cluster.note_eviction(self.node, workload);
            cluster.delete_pod(index);
        }
        Ok(None)
    }

    async fn wait(&self, _resource_version: &str, awaited_uids: BTreeSet<&str>, until: Time) {
        let wake_at = if awaited_uids.is_empty() { until } else { self.all_gone_at(&awaited_uids, until) };
        self.sleep_until(wake_at.min(until)).await;
    }
}
