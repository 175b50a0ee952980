//! What a story can do and see in the kind cluster. Helm commands, pods and releases go in; a view of the objects and
//! the state of the hosts come out.

use std::{
    cell::{Cell, Ref, RefCell},
    collections::BTreeMap,
    ffi::OsStr,
    ops::Deref,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use semver::Version;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    cluster::{KindCluster, SIMULATOR_IMAGE},
    published::{HELM_FLAGS, Published, without_pull_report},
    store::Store,
};
use crate::{
    Admin, CRD_CHART, NAMESPACE, OLD, OPERATOR_CHART, View,
    host::{Defect, Host, Release, Repository, Settings},
    objects,
    observer::{HostSnapshot, checks},
};

/// How long a wait may take. The timeout only decides how soon a failure is reported, so it is generous.
const WAIT_TIMEOUT: Duration = Duration::from_secs(420);
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// A running kind cluster. It has the methods of its [`Admin`] too.
pub(super) struct Suite {
    admin: Admin,
    store: Store,
    published: Published,
    view: RefCell<View>,
    pub workers: [String; 3],
    pub control_plane: String,
    /// While this is set, a host that is asked to reboot stays up.
    pub shutdown_stalls: Cell<bool>,
}

impl Deref for Suite {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.admin
    }
}

impl Suite {
    /// Creates the cluster, whose hosts run the version [`OLD`].
    pub async fn start(cluster: &KindCluster, registry: &str) -> Result<Self> {
        let published = Published { registry: registry.into() };
        let image = published.pull_image().await?;
        let store = cluster.store();
        let repository = Repository { releases: [(OLD.parse()?, Release::default())].into(), error: None };
        store.save_repository(&repository)?;
        Ok(Self {
            admin: cluster.create(&image).await?,
            store,
            published,
            view: RefCell::default(),
            workers: cluster.workers(),
            control_plane: cluster.control_plane(),
            shutdown_stalls: Cell::new(false),
        })
    }

    /// Installs the workloads and the operator, and waits until they are up.
    pub async fn set_up(&self) -> Result<()> {
        self.apply(include_str!("workloads.yaml")).await?;
        self.helm("install", CRD_CHART, json!({})).await?;
        self.helm("install --wait", OPERATOR_CHART, json!({})).await?;
        self.until("the workloads are Ready", |view| view.ready_pods("web") == 3 && view.ready_pods("logs") == 3)
            .await?;
        self.wait_for_all_on(&OLD.parse()?).await
    }

    /// Runs Helm on a chart in the registry, with `values`. The operator's chart also gets shorter waits.
    pub async fn helm(&self, command: &str, chart: &str, mut values: Value) -> Result<String> {
        if chart == OPERATOR_CHART {
            values["createNamespace"] = json!(true);
            values["agent"]["updateCheckInterval"] = json!("2s");
            values["apiserver"]["certificateLifetime"] = json!("40s");
            values["defaultPolicy"]["adoptAfter"] = json!("5s");
        }
        let source = self.published.chart(chart);
        let printed = self.helm_from(&format!("{command} {HELM_FLAGS}"), OsStr::new(&source), &values).await?;
        Ok(without_pull_report(&printed))
    }

    /// Runs one of the simulator's roles in a pod with no controller, and waits until the pod is Ready.
    pub async fn run_pod(&self, name: &str, node: &str, role: &str, argument: &str) -> Result<()> {
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": node},
                "containers": [{"name": "main", "image": SIMULATOR_IMAGE, "args": [role, argument]}],
                "terminationGracePeriodSeconds": 3600,
                "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
            },
        });
        self.request("POST", "/api/v1/namespaces/default/pods", Some(pod)).await?;
        self.until(&format!("{name} is Ready"), |view| view.ready_pods(name) == 1).await
    }

    /// The log of a pod in the namespace `default`.
    pub async fn logs(&self, pod: &str) -> Result<String> {
        self.kubectl(&format!("logs -n default {pod}")).await
    }

    pub async fn until_logged(&self, pod: &str, line: &str) -> Result<()> {
        let has_logged = async || {
            let log = self.logs(pod).await?;
            ensure!(log.lines().any(|logged| logged == line), "its last line is {:?}", log.lines().last());
            Ok(())
        };
        retry_until_ok(&format!("{pod} logs {line:?}"), has_logged).await
    }

    /// Fails unless a pod in the role `client` has made many requests, and each was answered.
    pub async fn ensure_no_request_failed(&self, pod: &str) -> Result<()> {
        let log = self.logs(pod).await?;
        let answered = log.lines().filter(|line| *line == "ok").count();
        let failed: Vec<&str> = log.lines().filter(|line| *line != "ok").collect();
        ensure!(
            failed.is_empty() && answered > 100,
            "{answered} requests were answered, and these failed: {failed:#?}"
        );
        println!("kind: {answered} requests, none failed");
        Ok(())
    }

    pub async fn force_delete_pod(&self, name: &str) -> Result<()> {
        // A kubelet that is already waiting for a pod to stop does not notice a shorter grace period.
        self.kubectl(&format!("delete pod -n default {name} --grace-period=0 --force")).await?;
        Ok(())
    }

    /// Publishes the next minor version, and returns it.
    pub fn publish(&self, defect: Option<Defect>) -> Result<Version> {
        let mut repository = self.store.repository()?;
        let newest = repository.releases.keys().last().context("no release")?;
        let version = Version::new(1, newest.minor + 1, 0);
        repository.releases.insert(version.clone(), Release { defect, ..Release::default() });
        self.store.save_repository(&repository)?;
        Ok(version)
    }

    pub fn host(&self, node: &str) -> Result<Host> {
        self.store.host(node)
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        self.workers.iter().map(|worker| self.host(worker)).collect()
    }

    /// The hosts as the observer's checks take them. Their owner keeps the default settings, and no check that the
    /// suite uses looks at a defect.
    fn host_snapshots(&self) -> Result<Vec<HostSnapshot>> {
        let hosts = self.hosts()?;
        Ok(hosts.iter().map(|host| HostSnapshot::new(host, &Settings::default(), None)).collect())
    }

    /// How often each host has been asked to reboot into `version`.
    pub fn reboots_into(&self, version: &Version) -> Result<Vec<usize>> {
        let hosts = self.host_snapshots()?;
        Ok(hosts.iter().map(|host| host.reboots_into(version)).collect())
    }

    pub fn view(&self) -> Ref<'_, View> {
        self.view.borrow()
    }

    /// Waits for a condition, which `what` describes. A monitor keeps the view current meanwhile.
    pub async fn until(&self, what: &str, condition: impl Fn(&View) -> bool) -> Result<()> {
        // What the story has just done must be in the view.
        self.refresh_view().await?;
        retry_until_ok(what, async || condition(&self.view()).then_some(()).context("it is not so")).await
    }

    /// Waits until every worker is idle, and both its shadow and its kubelet report `version`.
    pub async fn wait_for_all_on(&self, version: &Version) -> Result<()> {
        let all_idle = |view: &View| self.workers.iter().all(|node| is_idle_on(view, node, version));
        self.until(&format!("all nodes run {version}"), all_idle).await
    }

    /// Fails if the operator has left anything on a node or a host at this moment.
    pub async fn ensure_no_leftovers(&self) -> Result<()> {
        self.refresh_view().await?;
        let view = self.view();
        for host in self.host_snapshots()? {
            let leftovers = checks::leftovers(&view, &host, false);
            ensure!(leftovers.is_empty(), "{} is left with {leftovers:?}", host.name);
        }
        Ok(())
    }

    pub async fn refresh_view(&self) -> Result<()> {
        let view = View {
            nodes: self.list("/api/v1/nodes").await?,
            // The selector leaves out the pods of Kubernetes itself.
            pods: self.list("/api/v1/pods?labelSelector=!tier,!k8s-app").await?,
            shadows: self.list("/apis/brupop.bottlerocket.aws/v2/bottlerocketshadows").await?,
            policies: self.list("/apis/brupop.bottlerocket.aws/v1/updatepolicies").await?,
            operations: self.list("/apis/brupop.bottlerocket.aws/v1/nodeoperations").await?,
            config_maps: self.list(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps")).await?,
            ..View::default()
        };
        self.view.replace(view);
        Ok(())
    }

    /// Lists objects by name. A kind whose CRD is not installed yet has none.
    async fn list(&self, path: &str) -> Result<BTreeMap<String, Value>> {
        let list = match self.request("GET", path, None).await {
            Ok(list) => list,
            Err(error) if is_not_found(&error) => return Ok(BTreeMap::new()),
            Err(error) => return Err(error),
        };
        let items = objects::elements(&list["items"]);
        Ok(items.iter().map(|item| (objects::name(item).to_owned(), item.clone())).collect())
    }
}

/// Repeats a check until it passes. A wait that is given up has the check's last error as its cause.
pub(super) async fn retry_until_ok(what: &str, check: impl AsyncFn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        let result = check().await;
        if result.is_ok() || deadline <= Instant::now() {
            return result.with_context(|| format!("gave up waiting until {what}"));
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error| service::client::has_code(error, 404))
}

fn is_idle_on(view: &View, node: &str, version: &Version) -> bool {
    let os_image = view.node(node)["status"]["nodeInfo"]["osImage"].as_str().unwrap_or_default();
    let status = view.status(node);
    os_image.contains(&format!(" {version} "))
        && status["current_version"] == version.to_string()
        && (status["reason"] == "UpToDate" || status["reason"] == "Halted")
}

/// The pods in the operator's namespace, without those of Jobs that have succeeded.
pub(super) fn operator_pods(view: &View) -> impl Iterator<Item = &Value> {
    view.pods.values().filter(|pod| objects::namespace(pod) == NAMESPACE && pod["status"]["phase"] != "Succeeded")
}
