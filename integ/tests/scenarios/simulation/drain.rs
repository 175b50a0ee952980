//! The apiserver's drain loop, stopped before each of its requests so that anything can happen between any two.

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
    drain::{self, DrainApi, Refusal, Resident},
};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::core::Status;
use models::{
    marks::Marks,
    protocol::DrainProgress,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    time::{self, Time},
};
use planner::cluster::{Node, Shadow};
use serde_json::json;

/// A drain that is under way.
pub struct Drain {
    answer: Pin<Box<dyn Future<Output = Result<DrainProgress, Error>>>>,
    api: Rc<Api>,
}

/// A request of a drain. A write names the version that it is conditional on.
pub enum Step {
    Read,
    Mark(String, Box<Marks>),
    Commit(String, Box<BottlerocketShadowStatus>),
    Evict,
    Wait,
}

/// The node as it is right after a request.
#[derive(Clone)]
pub struct Reply {
    pub node: Node,
    pub shadow: Option<Shadow>,
    /// The node's one pod, and whether it has been evicted.
    pub pod: Option<bool>,
    /// Whether the request, if it was a write, lost its race.
    pub conflict: bool,
}

struct Api {
    now: Cell<Time>,
    /// The request that the loop waits for. It is taken away once `reply` is the answer to it.
    step: RefCell<Option<Step>>,
    reply: RefCell<Reply>,
}

impl Drain {
    pub fn new(attempt: String, reply: Reply) -> Self {
        let api = Rc::new(Api { now: Cell::default(), step: RefCell::default(), reply: reply.into() });
        let own = api.clone();
        Self { answer: Box::pin(async move { drain::advance(&*own, Some(&attempt)).await }), api }
    }

    pub fn is_about_to_write(&self) -> bool {
        matches!(*self.api.step.borrow(), Some(Step::Mark(..) | Step::Commit(..)))
    }

    pub fn take_step(&self) -> Option<Step> {
        self.api.step.take()
    }

    /// Runs the loop until its next request, or its end.
    pub fn resume(&mut self, reply: Reply, now: Time) -> Poll<Result<DrainProgress, Error>> {
        self.api.now.set(now);
        self.api.reply.replace(reply);
        self.answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}

impl Api {
    async fn request(&self, step: Step) -> Result<(), Error> {
        self.step.replace(Some(step));
        let answered = poll_fn(|context| {
            context.waker().wake_by_ref();
            if self.step.borrow().is_some() { Poll::Pending } else { Poll::Ready(()) }
        });
        answered.await;
        if self.reply.borrow().conflict {
            return Err(kube::Error::Api(Status { code: 409, ..Status::default() }.into()).into());
        }
        Ok(())
    }
}

impl DrainApi for Api {
    fn now(&self) -> Time {
        self.now.get()
    }

    fn namespace(&self) -> &str {
        "brupop"
    }

    async fn node(&self) -> Result<OwnNode, Error> {
        let Node { uid, resource_version, boot_id, marks, .. } = self.reply.borrow().node.clone();
        Ok(OwnNode { name: uid, resource_version, boot_id, marks: marks.unwrap_or_default() })
    }

    async fn shadow(&self) -> Result<BottlerocketShadow, Error> {
        self.request(Step::Read).await?;
        let stored = self.reply.borrow().shadow.clone().ok_or(Error::NotFound("the node has no shadow"))?;
        let mut shadow = BottlerocketShadow::new("own", stored.spec);
        shadow.metadata.resource_version = Some(stored.resource_version);
        shadow.status = stored.status;
        Ok(shadow)
    }

    async fn pods(&self) -> Result<(Vec<Pod>, String), Error> {
        let pod = self.reply.borrow().pod.and_then(|evicted| {
            let deleted = evicted.then(|| time::show(self.now()));
            serde_json::from_value(json!({"metadata": {"name": "web", "uid": "web", "deletionTimestamp": deleted}}))
                .ok()
        });
        Ok((Vec::from_iter(pod), String::new()))
    }

    async fn budgets(&self, _namespace: &str) -> Result<Vec<PodDisruptionBudget>, Error> {
        Ok(Vec::new())
    }

    async fn has_stand_in(&self, _pod: &Pod) -> Result<bool, Error> {
        Ok(false)
    }

    async fn has_other_node(&self) -> Result<bool, Error> {
        Ok(true)
    }

    async fn volumes(&self, _claims_in_use: &[(String, String)]) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    async fn write_marks(&self, node: &OwnNode, marks: &Marks) -> Result<OwnNode, Error> {
        self.request(Step::Mark(node.resource_version.clone(), marks.clone().into())).await?;
        self.node().await
    }

    async fn write_status(&self, shadow: &BottlerocketShadow, status: &BottlerocketShadowStatus) -> Result<(), Error> {
        let version = shadow.metadata.resource_version.clone().unwrap_or_default();
        self.request(Step::Commit(version, status.clone().into())).await
    }

    async fn evict(&self, _pod: &Resident, dry_run: bool) -> Result<Option<Refusal>, Error> {
        if !dry_run {
            self.request(Step::Evict).await?;
        }
        Ok(None)
    }

    async fn wait(&self, _resource_version: &str, _awaited: BTreeSet<&str>, _until: Time) {
        let _ = self.request(Step::Wait).await;
    }
}
