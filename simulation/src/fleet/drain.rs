//! The apiserver's drain loop, run against the model of the cluster in virtual time.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use apiserver::{
    Error, OwnNode,
    drain::{self, DrainApi, Refusal, Refuser, Resident},
};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{ResourceExt, core::Status};
use models::{
    marks::Marks,
    protocol::DrainProgress,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    time::{Span, Time},
};

use super::cluster::{Cluster, NAMESPACE};

/// How long a request takes to reach the API server. Anything may happen meanwhile.
const LATENCY: Span = Span::millis(20);

/// One request of an agent to carry its drain forward.
pub(super) struct Drain {
    answer: Pin<Box<dyn Future<Output = Result<DrainProgress, Error>>>>,
    wake_at: Rc<Cell<Time>>,
}

struct Api {
    cluster: Rc<RefCell<Cluster>>,
    node: usize,
    wake_at: Rc<Cell<Time>>,
}

impl Drain {
    pub fn start(cluster: Rc<RefCell<Cluster>>, node: usize, attempt: String, now: Time) -> Self {
        let wake_at = Rc::new(Cell::new(now));
        let api = Api { cluster, node, wake_at: wake_at.clone() };
        Self { answer: Box::pin(async move { drain::advance(&api, Some(&attempt)).await }), wake_at }
    }

    pub fn wake_at(&self) -> Time {
        self.wake_at.get()
    }

    /// Runs the loop until it waits, and returns its answer if it has one.
    pub fn poll(&mut self) -> Poll<Result<DrainProgress, Error>> {
        self.answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}

impl Api {
    async fn sleep_until(&self, until: Time) {
        self.wake_at.set(until);
        poll_fn(|_| if self.now() < until { Poll::Pending } else { Poll::Ready(()) }).await;
    }

    async fn travel(&self) {
        self.sleep_until(self.now() + LATENCY).await;
    }

    fn read_node(&self) -> Result<OwnNode, Error> {
        let cluster = self.cluster.borrow();
        let node = &cluster.nodes[self.node].node;
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        Ok(OwnNode {
            name: node.name_any(),
            resource_version: node.resource_version().unwrap_or_default(),
            boot_id: info.map(|info| info.boot_id.clone()).unwrap_or_default(),
            marks: Marks::of(node).map_err(|bad| Error::Refused(bad.to_string()))?,
        })
    }
}

fn conflict() -> Error {
    Error::Kubernetes(kube::Error::Api(Status { code: 409, ..Status::default() }.into()))
}

impl DrainApi for Api {
    fn now(&self) -> Time {
        self.cluster.borrow().now
    }

    fn namespace(&self) -> &str {
        NAMESPACE
    }

    async fn node(&self) -> Result<OwnNode, Error> {
        self.read_node()
    }

    async fn shadow(&self) -> Result<BottlerocketShadow, Error> {
        self.travel().await;
        self.cluster.borrow().nodes[self.node].shadow.clone().ok_or(Error::NotFound("the node has no shadow"))
    }

    async fn pods(&self) -> Result<(Vec<Pod>, String), Error> {
        let cluster = self.cluster.borrow();
        let own = cluster.pods.iter().filter(|pod| pod.node == Some(self.node));
        Ok((own.map(|pod| cluster.pod_object(pod)).collect(), String::new()))
    }

    async fn budgets(&self, _namespace: &str) -> Result<Vec<PodDisruptionBudget>, Error> {
        Ok(self.cluster.borrow().budgets())
    }

    /// The operator has no pods in the model.
    async fn has_stand_in(&self, _pod: &Pod) -> Result<bool, Error> {
        Ok(false)
    }

    async fn has_other_node(&self) -> Result<bool, Error> {
        Ok(self.cluster.borrow().present().count() > 1)
    }

    /// The model has no volumes.
    async fn volumes(&self, _claims_in_use: &[(String, String)]) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    async fn write_marks(&self, node: &OwnNode, marks: &Marks) -> Result<OwnNode, Error> {
        self.travel().await;
        let written = self.cluster.borrow_mut().patch_node(self.node, &node.marks.patch(marks, &node.resource_version));
        if written { self.read_node() } else { Err(conflict()) }
    }

    async fn write_status(&self, shadow: &BottlerocketShadow, status: &BottlerocketShadowStatus) -> Result<(), Error> {
        self.travel().await;
        let cluster = &mut *self.cluster.borrow_mut();
        let stored = cluster.nodes[self.node].shadow.as_ref();
        if stored.is_none_or(|stored| stored.metadata.resource_version != shadow.metadata.resource_version) {
            return Err(conflict());
        }
        cluster.edit_shadow(self.node, |stored| stored.status = Some(status.clone()));
        Ok(())
    }

    async fn evict(&self, pod: &Resident, dry_run: bool) -> Result<Option<Refusal>, Error> {
        let cluster = &mut *self.cluster.borrow_mut();
        let Some(index) = cluster.pods.iter().position(|own| own.uid == pod.uid) else { return Ok(None) };
        let own = &cluster.pods[index];
        // Kubernetes lets a pod that is not Ready go while its budget wants some healthy pods, and has them.
        let needed = |wanted| usize::from(own.is_ready() || wanted == 0);
        if cluster.budget_state(own.workload).is_some_and(|(healthy, wanted)| healthy < wanted + needed(wanted)) {
            return Ok(Some(Refusal { by: Refuser::Budget, message: "it would violate its disruption budget".into() }));
        }
        if !dry_run && own.deleted_at.is_none() {
            cluster.note_eviction(self.node, own.workload);
            cluster.delete_pod(index);
        }
        Ok(None)
    }

    async fn wait(&self, _resource_version: &str, awaited: BTreeSet<&str>, until: Time) {
        let gone_by = {
            let cluster = self.cluster.borrow();
            let ends = cluster.pods.iter().filter(|pod| awaited.contains(pod.uid.as_str()));
            ends.map(|pod| pod.due.filter(|_| pod.deleted_at.is_some()).unwrap_or(until)).max()
        };
        let nothing_to_watch = if awaited.is_empty() { until } else { self.now() };
        self.sleep_until(gone_by.unwrap_or(nothing_to_watch).min(until)).await;
    }
}
