//! What a story can do and see in the kind cluster.

use std::{
    cell::{Cell, Ref, RefCell},
    ops::Deref,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use semver::Version;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    cluster::{Kind, SIMULATOR_IMAGE, docker},
    store::Store,
};
use crate::{
    Admin, CRD_CHART, NAMESPACE, OLD, OPERATOR_CHART, View,
    host::{Defect, Host, Release, Repository, Settings},
    observer,
};

/// It only decides how soon a failure is told.
const PATIENCE: Duration = Duration::from_secs(420);
const LOOK_INTERVAL: Duration = Duration::from_millis(300);

pub(super) struct Suite {
    admin: Admin,
    store: Store,
    image: String,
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
    pub async fn start(kind: &Kind, image: &str) -> Result<Self> {
        let store = kind.store();
        store.save_repository(&Repository { releases: [(OLD.parse()?, Release::default())].into(), error: None })?;
        Ok(Self {
            admin: kind.create(image).await?,
            store,
            image: image.into(),
            view: RefCell::default(),
            workers: kind.workers(),
            control_plane: kind.control_plane(),
            shutdown_stalls: Cell::new(false),
        })
    }

    pub async fn set_up(&self) -> Result<()> {
        self.apply(include_str!("workloads.yaml")).await?;
        self.helm("install", CRD_CHART, json!({})).await?;
        self.helm("install --wait", OPERATOR_CHART, json!({})).await?;
        self.until("the workloads are Ready", |view| view.ready("web") == 3 && view.ready("logs") == 3).await?;
        self.all_run(&OLD.parse()?).await
    }

    /// Runs Helm with `values`. Of the others, only two waits differ from the defaults.
    pub async fn helm(&self, command: &str, chart: &str, mut values: Value) -> Result<String> {
        if chart == OPERATOR_CHART {
            (values["image"], values["createNamespace"]) = (json!(self.image), json!(true));
            values["agent"]["updateCheckInterval"] = json!("2s");
            values["apiserver"]["certificateLifetime"] = json!("40s");
            values["defaultPolicy"]["adoptAfter"] = json!("5s");
        }
        self.helm_with(command, chart, &values).await
    }

    /// Runs one of the simulator's roles in a pod with no controller.
    pub async fn run_pod(&self, name: &str, node: &str, arguments: [&str; 2]) -> Result<()> {
        let container = json!({"name": "main", "image": SIMULATOR_IMAGE, "args": arguments});
        let spec = json!({
            "nodeSelector": {"kubernetes.io/hostname": node}, "containers": [container], "terminationGracePeriodSeconds": 3600,
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
        });
        let pod = json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec});
        self.request("POST", "/api/v1/namespaces/default/pods", Some(pod)).await?;
        self.until(&format!("{name} is Ready"), |view| view.ready(name) == 1).await
    }

    pub async fn until_logged(&self, pod: &str, line: &str) -> Result<()> {
        let logged = async {
            while !self.kubectl(&format!("logs -n default {pod}")).await?.lines().any(|logged| logged == line) {
                sleep(LOOK_INTERVAL).await;
            }
            Ok(())
        };
        timeout(PATIENCE, logged).await.with_context(|| format!("gave up waiting until {pod} logs {line:?}"))?
    }

    pub async fn kill_pod(&self, name: &str) -> Result<()> {
        // A kubelet that is already waiting for a pod to stop does not notice a shorter grace period.
        self.kubectl(&format!("delete pod -n default {name} --grace-period=0 --force")).await.map(drop)
    }

    /// Publishes the next minor version.
    pub fn publish(&self, defect: Option<Defect>) -> Result<Version> {
        let mut repository = self.store.repository()?;
        let version = Version::new(1, repository.releases.keys().last().context("no release")?.minor + 1, 0);
        repository.releases.insert(version.clone(), Release { defect, ..Release::default() });
        self.store.save_repository(&repository).map(|()| version)
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        self.workers.iter().map(|worker| self.store.host(worker)).collect()
    }

    /// How often each host has been asked to reboot into `version`.
    pub fn reboots_into(&self, version: &Version) -> Result<Vec<usize>> {
        Ok(self.hosts()?.iter().map(|host| host.reboots.iter().filter(|into| *into == version).count()).collect())
    }

    pub fn view(&self) -> Ref<'_, View> {
        self.view.borrow()
    }

    pub async fn until(&self, what: &str, condition: impl Fn(&View) -> bool) -> Result<()> {
        let met = async {
            // What the story has just done must be in the view.
            self.look().await?;
            while !condition(&self.view()) {
                sleep(LOOK_INTERVAL).await;
            }
            Ok(())
        };
        timeout(PATIENCE, met).await.with_context(|| format!("gave up waiting until {what}"))?
    }

    /// Waits until every worker runs `version`, by the word of its kubelet too, and is at rest.
    pub async fn all_run(&self, version: &Version) -> Result<()> {
        self.until(&format!("all nodes run {version}"), |view| {
            self.workers.iter().all(|node| {
                let status = view.status(node);
                view.node(node)["status"]["nodeInfo"]["osImage"].to_string().contains(&format!(" {version} "))
                    && status["current_version"] == version.to_string()
                    && (status["reason"] == "UpToDate" || status["reason"] == "Halted")
            })
        })
        .await
    }

    /// Fails if anything of the operator's is on a node or a host at this moment.
    pub async fn has_no_trace(&self) -> Result<()> {
        self.look().await?;
        let view = self.view();
        for host in self.hosts()? {
            let traces = observer::traces(&view, &host, &Settings::default(), false);
            ensure!(traces.is_empty(), "{} is left with {traces:?}", host.name);
        }
        Ok(())
    }

    /// Keeps the view current, until more than one node is out of service.
    pub async fn keep_watch(&self) -> Result<()> {
        loop {
            self.look().await?;
            let out = self.workers.iter().filter(|node| self.view().is_cordoned(node)).count();
            ensure!(out <= 1, "limit: {out} nodes are out of service");
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// Restarts the container of each host that asks for a reboot, until one asks before it is drained.
    pub async fn restart_hosts(&self) -> Result<()> {
        loop {
            for host in self.hosts()?.into_iter().filter(|host| host.rebooting && !self.shutdown_stalls.get()) {
                let (node, fields) = (&host.name, format!("fieldSelector=spec.nodeName%3D{}", host.name));
                let object = self.request("GET", &format!("/api/v1/nodes/{node}"), None).await?;
                let pods = self.request("GET", &format!("/api/v1/pods?{fields}"), None).await?;
                observer::drained(&object, &pods).with_context(|| format!("drained first: {node} rebooted"))?;
                docker(&["restart", node]).await?;
                while self.store.host(node)?.boots == host.boots {
                    sleep(LOOK_INTERVAL).await;
                }
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    async fn look(&self) -> Result<()> {
        let list = async |path: &str| match self.request("GET", path, None).await {
            // The CRDs come later.
            Err(error) if error.downcast_ref().is_some_and(|error| service::client::has_code(error, 404)) => {
                Ok(Default::default())
            }
            list => list.map(|mut list| {
                let items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
                items.into_iter().map(|item| (observer::name(&item).to_owned(), item)).collect()
            }),
        };
        let view = View {
            nodes: list("/api/v1/nodes").await?,
            pods: list("/api/v1/pods?labelSelector=!tier,!k8s-app").await?,
            shadows: list("/apis/brupop.bottlerocket.aws/v2/bottlerocketshadows").await?,
            policies: list("/apis/brupop.bottlerocket.aws/v1/updatepolicies").await?,
            config_maps: list(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps")).await?,
            ..View::default()
        };
        self.view.replace(view);
        Ok(())
    }
}
