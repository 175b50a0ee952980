//! Makes a plan's writes. Each is conditional on the version that the plan was made from.

use std::collections::HashMap;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use models::{
    marks::Marks,
    names,
    shadow::BottlerocketShadow,
    time::{Span, Time},
};
use planner::{ClusterState, Write};
use serde_json::json;
use service::{
    Checked, RetryBackoff,
    client::{self, with_timeout},
    describe, now,
    policy::StoredPolicy,
};

use crate::{
    cache::{Cache, Cached, Change},
    hooks,
    machines::Management,
    news::Herald,
};

/// So many writes go out together before the world is looked at again, so that thousands of statuses never stand
/// between a node and its next step.
const BATCH: usize = 32;
/// After a lost race, the watch normally brings the winner's version long before this.
const AFTER_LOST_RACE: Span = Span::seconds(1);
/// A minor write waits this long. By then it has mostly been overtaken, or can take others along.
const SETTLING: Span = Span::seconds(2);

pub(crate) struct Writer {
    client: Client,
    namespace: String,
    management: Option<Management>,
    herald: Herald,
    /// The objects that are not to be written to for now, so that one which cannot be holds up no other.
    resting: HashMap<Object, Rest>,
    troubles: HashMap<&'static str, RetryBackoff>,
}

/// A kind, a name, and the version that a write is conditional on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Object(&'static str, String, String);

struct Rest {
    until: Time,
    failures: u32,
}

impl Writer {
    pub fn new(client: Client, namespace: &str, management: Option<Management>, herald: Herald) -> Self {
        Self {
            client,
            namespace: namespace.into(),
            management,
            herald,
            resting: HashMap::new(),
            troubles: HashMap::new(),
        }
    }

    /// Makes the most pressing writes, and returns when more are due.
    pub async fn write(&mut self, cache: &mut Cache, writes: Vec<Write>) -> Option<Time> {
        let mut resting = std::mem::take(&mut self.resting);
        let mut batch = Vec::new();
        let is_ledger_due = writes.iter().any(|write| matches!(write, Write::Ledger(..)));
        let is_error_over = cache.world.ledger_error.take_if(|_| !is_ledger_due).is_some();
        for write in writes {
            let object = object(&cache.world, &write);
            let minor = write.is_minor(&cache.world);
            let settling = || minor.then(|| Rest { until: now() + SETTLING, failures: 0 });
            // Only a failure holds back a write that has news.
            let rest = resting.remove(&object).filter(|rest| rest.failures > 0 || minor).or_else(settling);
            if batch.len() < BATCH && rest.as_ref().is_none_or(|rest| rest.until <= now()) {
                batch.push((write, object, rest.map_or(0, |rest| rest.failures)));
            } else {
                self.resting.extend(rest.map(|rest| (object, rest)));
            }
        }
        let results = join_all(batch.iter().map(|(write, object, _)| self.send(&cache.world, write, object))).await;

        let mut next = (!batch.is_empty() || is_error_over).then(now);
        for ((write, object, failures), result) in batch.into_iter().zip(results) {
            let trouble =
                self.troubles.entry(object.0).or_insert_with(|| RetryBackoff::new(format!("write to a {}", object.0)));
            if matches!(write, Write::Ledger(..)) {
                cache.world.ledger_error = lasting_error(&result, failures);
            }
            let pause = match result {
                Ok(change) => {
                    if self.resting.iter().all(|(other, rest)| other.0 != object.0 || rest.failures == 0) {
                        trouble.succeeded();
                    }
                    self.herald.tell(&cache.world, &write);
                    // A write that changed nothing would otherwise be planned again at once, for ever.
                    if change(cache) { continue } else { AFTER_LOST_RACE }
                }
                Err(error) if client::has_code(&error, 409) || client::has_code(&error, 404) => AFTER_LOST_RACE,
                Err(error) => {
                    trouble.failed(&format!("{}: {}", object.1, describe(&error)));
                    service::jittered(Span::millis(200).times(1 << failures.min(8)))
                }
            };
            self.resting.insert(object, Rest { until: now() + pause, failures: failures + 1 });
        }
        next = next.or_else(|| self.resting.values().map(|rest| rest.until).min());
        next
    }

    async fn send(
        &self,
        world: &ClusterState,
        write: &Write,
        Object(_, name, version): &Object,
    ) -> kube::Result<Change> {
        let shadows = Api::<BottlerocketShadow>::namespaced(self.client.clone(), &self.namespace);
        let shadow = |shadow: BottlerocketShadow| stored(Checked::from(shadow));
        let known = world.shadows.get(name).and_then(|known| known.as_ref().ok());
        Ok(match write {
            Write::Ledger(content, extensions) => {
                let metadata = json!({"resourceVersion": version, "annotations": {names::RETRY_ANNOTATION: null}});
                let data = world.ledger.data(content, extensions);
                let patch = json!({"metadata": metadata, "data": data});
                stored(
                    client::merge(&Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace), name, &patch)
                        .await?,
                )
            }
            Write::CreateShadow(node) => {
                let new = BottlerocketShadow::for_node(node, &world.nodes[node].uid);
                shadow(with_timeout(shadows.create(&client::post_params(), &new)).await?)
            }
            Write::DeleteShadow(_) => {
                let unchanged = Preconditions { resource_version: Some(version.clone()), uid: None };
                with_timeout(shadows.delete(name, &DeleteParams::default().preconditions(unchanged))).await?;
                Box::new(|_| false)
            }
            Write::Spec(_, spec) => {
                shadow(client::update(&shadows, name, version, "spec", known.map(|known| &known.spec), spec).await?)
            }
            Write::Status(node, status) => {
                shadow(client::update(&shadows, name, version, "status", world.status(node), status).await?)
            }
            Write::Marks(node, marks) => stored(self.mark(world, node, marks).await?),
            Write::ReleaseNode { node, marks, slot } => {
                let (node, slot) = (self.mark(world, node, marks).await?, slot.clone());
                Box::new(move |cache| node.store(cache) | cache.world.released_slots.insert(slot))
            }
            Write::ConfirmGone { node, uid, slot } => {
                let found = client::get(&Api::<Node>::all(self.client.clone()), node).await?;
                let (gone, slot) = (found.is_none_or(|node| node.uid().as_ref() != Some(uid)), slot.clone());
                Box::new(move |cache| gone && cache.world.released_slots.insert(slot))
            }
            Write::PolicyStatus(_, status) => {
                let policies = Api::<StoredPolicy>::all(self.client.clone());
                let known = world.policies.get(name).and_then(|policy| policy.status.as_ref());
                stored(Checked::from(client::update(&policies, name, version, "status", known, status).await?))
            }
            Write::StartHook { job, cron_job, node } => {
                hooks::start(&self.client, &self.namespace, job, cron_job, node).await?
            }
            Write::SkipRemediation(machine, wanted) => {
                let (management, machine, wanted) = (self.management.clone(), machine.clone(), *wanted);
                Box::new(move |cache| {
                    management.map(|management| management.start_marking(cache, machine, wanted)).is_some()
                })
            }
        })
    }

    async fn mark(&self, world: &ClusterState, name: &str, marks: &Marks) -> kube::Result<Node> {
        let node = &world.nodes[name];
        let patch = node.marks.clone().unwrap_or_default().patch(marks, &node.resource_version);
        client::merge(&Api::all(self.client.clone()), name, &patch).await
    }
}

/// The error of a write that has failed several times, and not merely lost a race.
fn lasting_error(result: &kube::Result<Change>, earlier_failures: u32) -> Option<String> {
    let error = result.as_ref().err().filter(|error| earlier_failures >= 2 && !client::has_code(error, 409))?;
    Some(describe(error))
}

fn stored(object: impl Cached) -> Change {
    Box::new(move |cache| object.store(cache))
}

fn object(world: &ClusterState, write: &Write) -> Object {
    let of =
        |kind, name: &str, version: Option<&String>| Object(kind, name.into(), version.cloned().unwrap_or_default());
    match write {
        Write::Ledger(..) => of("ConfigMap", names::LEDGER, Some(&world.ledger.resource_version)),
        Write::CreateShadow(node) | Write::DeleteShadow(node) | Write::Spec(node, _) | Write::Status(node, _) => {
            let name = names::shadow_name(node);
            of(
                "BottlerocketShadow",
                &name,
                world.shadows.get(&name).and_then(|shadow| Some(&shadow.as_ref().ok()?.resource_version)),
            )
        }
        Write::Marks(node, _) | Write::ReleaseNode { node, .. } | Write::ConfirmGone { node, .. } => {
            of("Node", node, world.nodes.get(node).map(|node| &node.resource_version))
        }
        Write::PolicyStatus(name, _) => {
            of("UpdatePolicy", name, world.policies.get(name).map(|policy| &policy.resource_version))
        }
        Write::StartHook { job, .. } => of("Job", job, None),
        Write::SkipRemediation((_, name), _) => of("Machine", name, None),
    }
}
