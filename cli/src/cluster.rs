//! Finding the operator, and reading what it has written.

use std::{collections::BTreeMap, convert::identity, path::Path};

use anyhow::{Context, Result, bail};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::Deployment, core::v1::ConfigMap},
};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher::{self, Event},
};
use models::{
    names,
    schedule::Cron,
    shadow::{self, BottlerocketShadow, BottlerocketShadowStatus},
    text::BadValue,
    time::Span,
};
use planner::cluster::{FleetSettings, StoredLedger};
use service::{
    Checked,
    client::{self, list, list_checked},
    policy::{ReadPolicy, StoredPolicy},
};

pub(crate) struct Cluster {
    pub client: Client,
    pub namespace: String,
}

/// What the operator says of the cluster.
#[derive(Default)]
pub(crate) struct Fleet {
    pub policies: BTreeMap<String, ReadPolicy>,
    /// By their own names.
    pub shadows: BTreeMap<String, Checked<BottlerocketShadow>>,
    pub ledgers: BTreeMap<String, ConfigMap>,
    pub settings: FleetSettings,
}

impl Cluster {
    pub async fn find(
        kubeconfig: Option<&Path>,
        context: Option<String>,
        namespace: Option<String>,
        uninstalled_too: bool,
    ) -> Result<Self> {
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = match kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await?,
        };
        let client = client::with_config(config)?;
        if let Some(namespace) = namespace {
            return Ok(Self { client, namespace });
        }
        let mut namespaces =
            operator_namespaces(&client).await.context("cannot look for the operator; name its namespace with -n")?;
        if namespaces.is_empty() && uninstalled_too {
            let ledgers = list(Api::<ConfigMap>::all(client.clone()), ListParams::default().fields(&ledger_selector()));
            namespaces.extend(ledgers.await?.iter().filter_map(|ledger| ledger.namespace()));
            // With its namespace gone too, only the Nodes can hold anything.
            namespaces.extend(namespaces.is_empty().then(|| "default".into()));
        }
        match &namespaces[..] {
            [only] => Ok(Self { client, namespace: only.clone() }),
            [] => {
                bail!("the operator is not installed in this cluster; if it runs elsewhere, name its namespace with -n")
            }
            many => bail!("the operator is in several namespaces; choose with -n: {many:?}"),
        }
    }

    pub async fn has_ready_controller(&self) -> Result<bool> {
        let controllers = list(self.own::<Deployment>(), controller_selector()).await?;
        Ok(controllers.into_iter().filter_map(|deployment| deployment.status?.ready_replicas).any(|ready| ready > 0))
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn own<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn fleet(&self) -> Result<Fleet> {
        fn by_name<K: Resource>(objects: Vec<K>) -> BTreeMap<String, K> {
            objects.into_iter().map(|object| (object.name_any(), object)).collect()
        }
        let any = ListParams::default;
        let read = tokio::try_join!(
            list_checked(self.all::<StoredPolicy>(), any()),
            list_checked(self.own(), any()),
            list(self.own(), any().fields(&ledger_selector()))
        );
        let (policies, shadows, ledgers) =
            read.context("cannot read the operator's objects; `kubectl brs doctor` may say why")?;
        // Whoever may not read the Deployment still gets the rest.
        let settings = fleet_settings(self).await.unwrap_or_default();
        let policies = policies.into_iter().map(|stored| (stored.name_any(), stored.into())).collect();
        Ok(Fleet { settings, policies, shadows: by_name(shadows), ledgers: by_name(ledgers) })
    }

    /// Calls `look` now and after each change, until it has an answer.
    pub async fn follow<T>(&self, mut look: impl FnMut(&Fleet) -> Result<Option<T>>) -> Result<T> {
        // A plain read first, so that a lack of rights is an error and not a silent wait.
        let mut fleet = self.fleet().await?;
        let any = watcher::Config::default;
        let what = "the operator's objects";
        let policies = service::watch(self.all::<StoredPolicy>(), any(), what);
        let ledgers = service::watch(self.own(), any().fields(&ledger_selector()), what);
        let mut changes = stream::select_all([
            changes(policies, |stored| stored.read(), |fleet| &mut fleet.policies),
            changes(service::watch_checked(self.own(), any(), what), identity, |fleet| &mut fleet.shadows),
            changes(ledgers, identity, |fleet| &mut fleet.ledgers),
        ]);
        loop {
            if let Some(answer) = look(&fleet)? {
                return Ok(answer);
            }
            // The ages on the screen move on by themselves.
            if let Ok(Some(change)) = tokio::time::timeout(Span::seconds(1).duration(), changes.next()).await {
                change(&mut fleet);
            }
            // Changes come in bursts, and one look does for all of them.
            let settled = tokio::time::Instant::now() + Span::millis(100).duration();
            while let Ok(Some(change)) = tokio::time::timeout_at(settled, changes.next()).await {
                change(&mut fleet);
            }
        }
    }
}

type Change = Box<dyn FnOnce(&mut Fleet)>;

fn changes<K: Resource + 'static, T: 'static>(
    events: impl Stream<Item = Event<K>> + 'static,
    read: fn(K) -> T,
    part: fn(&mut Fleet) -> &mut BTreeMap<String, T>,
) -> stream::LocalBoxStream<'static, Change> {
    let mut listed = BTreeMap::new();
    let changes = events.filter_map(move |event| {
        std::future::ready(match event {
            Event::Init => {
                listed.clear();
                None
            }
            Event::InitApply(object) => listed.insert(object.name_any(), read(object)).and(None),
            Event::InitDone => {
                let listed = std::mem::take(&mut listed);
                Some(Box::new(move |fleet: &mut Fleet| *part(fleet) = listed) as Change)
            }
            Event::Apply(object) => {
                Some(Box::new(move |fleet: &mut Fleet| drop(part(fleet).insert(object.name_any(), read(object))))
                    as Change)
            }
            Event::Delete(object) => {
                Some(Box::new(move |fleet: &mut Fleet| drop(part(fleet).remove(&object.name_any()))) as Change)
            }
        })
    });
    changes.boxed_local()
}

impl Fleet {
    /// Each node's name and status.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, &BottlerocketShadowStatus)> {
        self.shadows.values().filter_map(Checked::as_whole).filter_map(|shadow| {
            let by_name = || shadow.metadata.name.as_deref()?.strip_prefix("brs-");
            Some((
                shadow::owner(&shadow.metadata).map(|owner| owner.name.as_str()).or_else(by_name)?,
                shadow.status.as_ref()?,
            ))
        })
    }

    pub fn ledger(&self) -> Result<StoredLedger> {
        Ok(self.ledgers.get(names::LEDGER).map(StoredLedger::try_from).transpose()?.unwrap_or_default())
    }

    /// The median time of the good updates that the shadows remember.
    pub fn typical_update(&self) -> Option<Span> {
        let good = self.nodes().flat_map(|(_, status)| &status.history).filter(|past| past.failure.is_none());
        let mut spans: Vec<_> = good.map(|past| Span::between(past.started, past.ended)).collect();
        spans.sort_unstable();
        spans.get(spans.len() / 2).copied()
    }
}

pub(crate) async fn operator_namespaces(client: &Client) -> kube::Result<Vec<String>> {
    let controllers = list(Api::<Deployment>::all(client.clone()), controller_selector()).await?;
    Ok(controllers.iter().filter_map(ResourceExt::namespace).collect())
}

fn controller_selector() -> ListParams {
    ListParams::default().labels(&format!("{}=brupop-controller", names::COMPONENT_LABEL))
}

fn ledger_selector() -> String {
    format!("metadata.name={}", names::LEDGER)
}

/// The settings that hold across policies, as the chart has given them to the controller.
async fn fleet_settings(cluster: &Cluster) -> Result<FleetSettings> {
    let controllers = list(cluster.own::<Deployment>(), controller_selector()).await?;
    let containers =
        controllers.into_iter().filter_map(|deployment| deployment.spec?.template.spec).flat_map(|pod| pod.containers);
    let mut fleet = FleetSettings::default();
    for variable in containers.flat_map(|container| container.env.unwrap_or_default()) {
        let Some(text) = variable.value.as_deref() else { continue };
        if let Err(bad) = set(&mut fleet, &variable.name, text) {
            fleet.mistake.get_or_insert(format!("{}: {bad}", variable.name));
        }
    }
    Ok(fleet)
}

fn set(fleet: &mut FleetSettings, variable: &str, text: &str) -> Result<(), BadValue> {
    match variable {
        "FLEET_MAX_UNAVAILABLE" => fleet.max_unavailable = text.parse()?,
        "FLEET_PAUSED" => fleet.paused = service::settings::boolean(text)?,
        "RETRY_BACKOFF" => fleet.retry_backoff = text.parse()?,
        "DEFAULT_POLICY_ADOPT_AFTER" => fleet.adopt_after = service::settings::span_or_never(text)?,
        "DECOMMISSION" => fleet.decommission = service::settings::boolean(text)?,
        "FLEET_FREEZES" => fleet.freezes = service::settings::freezes(text)?,
        "SCHEDULER_CRON_EXPRESSION" if !text.trim().is_empty() => drop(text.trim().parse::<Cron>()?),
        _ => {}
    }
    Ok(())
}
