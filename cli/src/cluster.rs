//! The connection to a cluster. The global flags go in, and a client comes out with the operator's namespace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::Deployment, core::v1::ConfigMap},
};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use models::names;
use service::client::{self, list};

/// Where to look for the operator.
pub(crate) struct ConnectOptions {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The user to impersonate, with its groups.
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
    /// The operator's namespace. Without it, the namespace is that of the controller's Deployment.
    pub namespace: Option<String>,
    /// Whether the command also works after the operator has been uninstalled.
    pub allow_uninstalled: bool,
}

pub(crate) struct Cluster {
    pub client: Client,
    /// The operator's namespace.
    pub namespace: String,
}

impl Cluster {
    pub async fn connect(options: ConnectOptions) -> Result<Self> {
        let mut config = load_config(options.kubeconfig.as_deref(), options.context).await?;
        if let Some(user) = options.as_user {
            config.auth_info.impersonate = Some(user);
            config.auth_info.impersonate_groups = Some(options.as_groups);
        }
        let client = client::with_config(config)?;
        let namespace = match options.namespace {
            Some(namespace) => namespace,
            None => find_namespace(&client, options.allow_uninstalled).await?,
        };
        Ok(Self { client, namespace })
    }

    /// The objects of a kind in the whole cluster.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The objects of a kind in the operator's namespace.
    pub fn namespaced<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// The controller's Deployments in the operator's namespace. An installation has one.
    pub async fn controllers(&self) -> kube::Result<Vec<Deployment>> {
        list(self.namespaced::<Deployment>(), controller_selector()).await
    }

    pub async fn has_ready_controller(&self) -> Result<bool> {
        let controllers = self.controllers().await?;
        Ok(controllers.iter().any(has_ready_pod))
    }
}

pub(crate) fn has_ready_pod(deployment: &Deployment) -> bool {
    let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas);
    ready.is_some_and(|ready| ready > 0)
}

/// The namespaces that have a Deployment of the controller.
pub(crate) async fn operator_namespaces(client: &Client) -> kube::Result<Vec<String>> {
    let controllers = list(Api::<Deployment>::all(client.clone()), controller_selector()).await?;
    Ok(controllers.iter().filter_map(ResourceExt::namespace).collect())
}

/// The field selector of the ledger's ConfigMap.
pub(crate) fn ledger_selector() -> String {
    format!("metadata.name={}", names::LEDGER)
}

fn controller_selector() -> ListParams {
    ListParams::default().labels(&format!("{}=brupop-controller", names::COMPONENT_LABEL))
}

async fn load_config(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Config> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = match kubeconfig {
        Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
        None => Config::infer().await?,
    };
    Ok(config)
}

async fn find_namespace(client: &Client, allow_uninstalled: bool) -> Result<String> {
    let mut namespaces =
        operator_namespaces(client).await.context("cannot look for the operator; name its namespace with -n")?;
    if namespaces.is_empty() && allow_uninstalled {
        namespaces = ledger_namespaces(client).await?;
        if namespaces.is_empty() {
            // With the operator's namespace gone too, only the Nodes can have leftovers, so any namespace will do.
            return Ok("default".into());
        }
    }
    match namespaces.as_slice() {
        [only] => Ok(only.clone()),
        [] => bail!("the operator is not installed in this cluster; if it runs elsewhere, name its namespace with -n"),
        several => bail!("the operator is in several namespaces; choose with -n: {several:?}"),
    }
}

/// The namespaces that have a ledger, which outlives an uninstall.
async fn ledger_namespaces(client: &Client) -> kube::Result<Vec<String>> {
    let by_name = ListParams::default().fields(&ledger_selector());
    let ledgers = list(Api::<ConfigMap>::all(client.clone()), by_name).await?;
    Ok(ledgers.iter().filter_map(ResourceExt::namespace).collect())
}
