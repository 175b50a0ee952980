//! Runs the apiserver's drain loop, and stops it before each of its requests so that anything can happen between any
//! two. A [`DrainRequest`] comes out, the simulation carries it out, and the [`Reply`] goes back in.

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
    drain::{self, DrainApi, PodList, PodToEvict, PvcRef, Refusal},
};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::core::Status;
use models::{
    marks::Marks,
    operation::{NodeOperation, NodeOperationStatus},
    protocol::DrainProgress,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    time::{self, Time},
};
use planner::cluster::{Node, Shadow};

/// A drain that is under way.
pub struct Drain {
    answer: Pin<Box<dyn Future<Output = Result<DrainProgress, Error>>>>,
    api: Rc<SteppedApi>,
}

/// A request of a drain.
pub enum DrainRequest {
    /// Read the shadow.
    Read,
    /// Write these marks, if the Node is still at this resource version.
    Mark(String, Box<Marks>),
    /// Write this status, if the shadow is still at this resource version.
    Commit(String, Box<BottlerocketShadowStatus>),
    /// Evict the node's one pod.
    Evict,
    /// Let time pass.
    Wait,
}

/// The state of a node's one pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PodState {
    Running,
    /// The pod has been evicted, and has yet to stop.
    Terminating,
    /// The node has no pod.
    Absent,
}

/// The node as it is right after a request.
#[derive(Clone)]
pub struct Reply {
    pub node: Node,
    pub shadow: Option<Shadow>,
    pub pod: PodState,
    /// Whether the request, if it was a write, lost its race.
    pub conflict: bool,
}

/// Turns each request of the drain into a [`DrainRequest`], and answers from the latest [`Reply`].
struct SteppedApi {
    now: Cell<Time>,
    /// The request that the loop waits for. It is taken away once `reply` is the answer to it.
    pending: RefCell<Option<DrainRequest>>,
    reply: RefCell<Reply>,
}

impl Drain {
    pub fn new(attempt: String, reply: Reply) -> Self {
        let api = Rc::new(SteppedApi { now: Cell::default(), pending: RefCell::default(), reply: reply.into() });
        let loop_api = api.clone();
        let answer = Box::pin(async move { drain::advance(&*loop_api, Some(&attempt)).await });
        Self { answer, api }
    }

    pub fn is_about_to_write(&self) -> bool {
        matches!(*self.api.pending.borrow(), Some(DrainRequest::Mark(..) | DrainRequest::Commit(..)))
    }

    /// Takes the request that the loop waits for. The next [`Drain::resume`] answers it.
    pub fn take_request(&self) -> Option<DrainRequest> {
        self.api.pending.take()
    }

    /// Runs the loop until its next request, or its end.
    pub fn resume(&mut self, reply: Reply, now: Time) -> Poll<Result<DrainProgress, Error>> {
        self.api.now.set(now);
        self.api.reply.replace(reply);
        self.answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}

impl SteppedApi {
    /// Stops the loop until the simulation has taken `request` and replied.
    async fn request(&self, request: DrainRequest) -> Result<(), Error> {
        self.pending.replace(Some(request));
        let answered = poll_fn(|context| {
            context.waker().wake_by_ref();
            if self.pending.borrow().is_some() { Poll::Pending } else { Poll::Ready(()) }
        });
        answered.await;
        if self.reply.borrow().conflict {
            let conflict = Status { code: 409, ..Status::default() };
            return Err(Error::Kubernetes(kube::Error::Api(conflict.into())));
        }
        Ok(())
    }
}

impl DrainApi for SteppedApi {
    fn now(&self) -> Time {
        self.now.get()
    }

    fn namespace(&self) -> &str {
        "brupop"
    }

    async fn node(&self) -> Result<AgentNode, Error> {
        let Node { uid, resource_version, boot_id, marks, .. } = self.reply.borrow().node.clone();
        Ok(AgentNode {
            is_linux: false,
            name: uid.clone(),
            uid,
            resource_version,
            boot_id,
            marks: marks.unwrap_or_default(),
        })
    }

    async fn shadow(&self) -> Result<BottlerocketShadow, Error> {
        self.request(DrainRequest::Read).await?;
        let stored = self.reply.borrow().shadow.clone().ok_or(Error::NotFound("the node has no shadow"))?;
        let mut shadow = BottlerocketShadow::new("shadow", stored.spec);
        shadow.metadata.resource_version = Some(stored.resource_version);
        shadow.status = stored.status;
        Ok(shadow)
    }

    /// This simulation races the requests of updates. The whole-fleet simulation is the one with operations.
    async fn operation(&self) -> Result<Option<NodeOperation>, Error> {
        Ok(None)
    }

    async fn write_operation_status(&self, _: &NodeOperation, _: &NodeOperationStatus) -> Result<(), Error> {
        Err(Error::NotFound("the node has no operation"))
    }

    async fn pods(&self) -> Result<PodList, Error> {
        let mut pods = Vec::new();
        let pod_state = self.reply.borrow().pod;
        if pod_state != PodState::Absent {
            let mut pod = Pod::default();
            pod.metadata.name = Some("web".into());
            pod.metadata.uid = Some("web".into());
            if pod_state == PodState::Terminating {
                pod.metadata.deletion_timestamp = Some(time::to_kubernetes(self.now()));
            }
            pods.push(pod);
        }
        Ok(PodList { pods, resource_version: String::new() })
    }

    async fn pdbs(&self, _namespace: &str) -> Result<Vec<PodDisruptionBudget>, Error> {
        Ok(Vec::new())
    }

    async fn has_ready_replica_elsewhere(&self, _pod: &Pod) -> Result<bool, Error> {
        Ok(false)
    }

    async fn has_other_node(&self) -> Result<bool, Error> {
        Ok(true)
    }

    async fn unused_volumes(&self, _pvcs_in_use: &[PvcRef]) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    async fn write_marks(&self, node: &AgentNode, marks: &Marks) -> Result<AgentNode, Error> {
        self.request(DrainRequest::Mark(node.resource_version.clone(), marks.clone().into())).await?;
        self.node().await
    }

    async fn write_status(&self, shadow: &BottlerocketShadow, status: &BottlerocketShadowStatus) -> Result<(), Error> {
        let version = shadow.metadata.resource_version.clone().unwrap_or_default();
        self.request(DrainRequest::Commit(version, status.clone().into())).await
    }

    async fn evict(&self, _pod: &PodToEvict, dry_run: bool) -> Result<Option<Refusal>, Error> {
        if !dry_run {
            self.request(DrainRequest::Evict).await?;
        }
        Ok(None)
    }

    async fn wait(&self, _resource_version: &str, _awaited_uids: BTreeSet<&str>, _until: Time) {
        // A wait is not a write, so it cannot meet a conflict.
        self.request(DrainRequest::Wait).await.ok();
    }
}
