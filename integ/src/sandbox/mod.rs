//! What a scenario can do and see.

mod kubelets;
mod time;

use std::{
    cell::{Cell, Ref, RefCell, RefMut},
    collections::BTreeMap,
    fs,
    net::Ipv4Addr,
    ops::Deref,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    ControlPlane, LABEL, NAMESPACE, OLD, OPERATOR_CHART, View, Workload,
    cluster::Cluster,
    facts,
    host::{Command, Defect, Host, Release, Repository},
    kubelet::{self, Container, Machine, Power, services},
    observer::Observer,
    view::is_ready,
};

/// A running sandbox. It is a [`ControlPlane`] too.
pub struct Sandbox {
    pub(crate) cluster: Rc<Cluster>,
    /// How long a condition may take. It only decides how soon a failure is told, so it is generous.
    pub patience: Cell<Duration>,
    values: RefCell<Value>,
}

/// One of the operator's processes.
pub struct Process(Rc<Container>);

impl Deref for Sandbox {
    type Target = ControlPlane;
    fn deref(&self) -> &ControlPlane {
        &self.cluster.plane
    }
}

/// Looking and waiting.
impl Sandbox {
    pub(crate) fn new(cluster: Rc<Cluster>, values: Value) -> Self {
        cluster.observer.borrow_mut().history.values.set(service::now(), values.clone());
        Self { cluster, patience: Cell::new(Duration::from_secs(120)), values: RefCell::new(values) }
    }

    /// The cluster as it is now.
    pub fn view(&self) -> Ref<'_, View> {
        self.cluster.view.borrow()
    }

    /// The observer, to tell it what to expect or to ask what it saw.
    pub fn observer(&self) -> RefMut<'_, Observer> {
        self.cluster.observer.borrow_mut()
    }

    /// Waits for a condition. It fails at once if a promise is broken meanwhile.
    pub async fn until(&self, what: &str, condition: impl Fn(&View) -> bool) -> Result<()> {
        let broken = || self.cluster.observer.borrow().broken.clone();
        let met = self.cluster.wait(|| !broken().is_empty() || condition(&self.view()));
        match tokio::time::timeout(self.patience.get(), met).await {
            Ok(()) if broken().is_empty() => Ok(()),
            Ok(()) => bail!("promises are broken: {:#?}", broken()),
            Err(_) => bail!("gave up waiting until {what}"),
        }
    }

    /// Waits for something that no watch shows.
    pub async fn poll(&self, what: &str, condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let deadline = tokio::time::Instant::now() + self.patience.get();
        loop {
            match condition().await {
                Ok(true) => return Ok(()),
                last if deadline < tokio::time::Instant::now() => bail!("gave up waiting until {what}: {last:?}"),
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Waits until a node gives this reason, with a message that holds `text`.
    pub async fn says(&self, node: &str, reason: &str, text: &str) -> Result<()> {
        self.until(&format!("{node} says {reason}: {text}"), |view| view.says(node, reason, text)).await
    }

    /// Waits until these nodes run `version`, and are at rest.
    pub async fn run(&self, nodes: &[&str], version: &str) -> Result<()> {
        self.until(&format!("{nodes:?} run {version}"), |view| {
            nodes.iter().all(|node| self.rests_on(view, node, version))
        })
        .await
    }

    /// Waits until every labelled node runs `version`, and is at rest.
    pub async fn all_run(&self, version: &str) -> Result<()> {
        self.until(&format!("all nodes run {version}"), |view| {
            let mut labelled = view.nodes.iter().filter(|(_, node)| node["metadata"]["labels"][LABEL].is_string());
            labelled.all(|(node, _)| self.rests_on(view, node, version))
        })
        .await
    }

    fn rests_on(&self, view: &View, node: &str, version: &str) -> bool {
        let shadow = view.shadow(node);
        (&shadow["status"]["current_version"], &shadow["status"]["current_state"]) == (&json!(version), &json!("Idle"))
            && shadow["status"]["reason"] != "Updating"
            && shadow["spec"]["admission"].is_null()
            && self.host(node, |host| host.version.to_string() == version).unwrap_or(false)
    }

    /// Waits until every pod of the operator is Ready, and every node has checked for updates.
    pub async fn operator_is_up(&self) -> Result<()> {
        self.until("the operator is up", |view| {
            let ours: Vec<_> = view.pods.values().filter(|pod| pod["metadata"]["namespace"] == NAMESPACE).collect();
            let checked = |node: &String| {
                view.status(node)["agent"]["checked_at"].is_string() && view.status(node)["reason"].is_string()
            };
            let settled =
                |node: &String| view.status(node)["reason"] != "NoAgent" && !view.says(node, "Queued", "not checked");
            ours.len() > view.nodes.len()
                && ours.into_iter().all(is_ready)
                && !view.nodes.is_empty()
                && view.nodes.keys().all(|node| checked(node) && settled(node))
        })
        .await
    }

    /// The logs of every pod whose name begins with `prefix`, past ones too.
    pub fn logs(&self, prefix: &str) -> Result<String> {
        let logs = fs::read_dir(self.path("logs"))?
            .flatten()
            .filter(|log| log.file_name().to_string_lossy().starts_with(prefix));
        logs.map(|log| Ok(String::from_utf8_lossy(&fs::read(log.path())?).into_owned())).collect()
    }

    /// The pods that were evicted, in order.
    pub fn evictions(&self) -> Result<Vec<String>> {
        let audit = self.audit()?;
        let real = |event: &&Value| {
            event["requestURI"].as_str().is_some_and(|uri| uri.contains("/eviction") && !uri.contains("dryRun"))
        };
        let evictions = audit.iter().filter(real).filter(|event| event["responseStatus"]["code"] == 201);
        Ok(evictions.filter_map(|event| event["objectRef"]["name"].as_str()).map(str::to_owned).collect())
    }
}

/// Hosts and releases.
impl Sandbox {
    /// Publishes a good release.
    pub fn publish(&self, version: &str) -> Result<()> {
        self.release(version, |_| ())
    }

    /// Publishes a bad one.
    pub fn publish_bad(&self, version: &str, defect: Defect) -> Result<()> {
        self.release(version, |release| release.defect = Some(defect))
    }

    /// Publishes a release, or changes one.
    pub fn release(&self, version: &str, edit: impl FnOnce(&mut Release)) -> Result<()> {
        let version = version.parse()?;
        self.repository(|repository| edit(repository.releases.entry(version).or_default()));
        Ok(())
    }

    /// Changes the update repository.
    pub fn repository(&self, edit: impl FnOnce(&mut Repository)) {
        edit(&mut self.cluster.repository.borrow_mut());
        facts::repository_changed(&self.cluster);
        self.cluster.changed();
    }

    /// Looks at a host.
    pub fn host<T>(&self, node: &str, look: impl FnOnce(&Host) -> T) -> Result<T> {
        Ok(look(&self.machine(node)?.host.borrow()))
    }

    /// Changes a host, as its owner or fate would.
    pub fn change_host(&self, node: &str, change: impl FnOnce(&mut Host)) -> Result<()> {
        let machine = self.machine(node)?;
        let host = &mut *machine.host.borrow_mut();
        let before = host.settings.clone();
        change(host);
        machine.socket_dead.send_replace(host.faults.socket_dead);
        if host.settings != before {
            host.apply_settings();
            machine.owners_settings.replace(host.settings.clone());
        }
        self.cluster.changed();
        Ok(())
    }

    /// Runs update commands on a host, as somebody with a shell on it would.
    pub fn run_on_host(&self, node: &str, commands: &[Command]) -> Result<()> {
        self.change_host(node, |host| host.run(&self.cluster.repository.borrow(), commands))
    }

    /// Cuts a host's power, and lets it boot again.
    pub fn crash_host(&self, node: &str) -> Result<()> {
        let (cluster, machine) = (self.cluster.clone(), self.machine(node)?);
        self.cluster.spawn(async move { machine.restart(&cluster).await });
        Ok(())
    }

    /// How often each node has been asked to reboot, in order of name.
    pub fn reboots(&self) -> Vec<usize> {
        self.cluster.machines.borrow().values().map(|machine| machine.host.borrow().reboots.len()).collect()
    }

    /// How many requests a host has answered.
    pub fn host_requests(&self, node: &str) -> Result<usize> {
        Ok(self.machine(node)?.requests.get())
    }

    /// Adds a labelled node on the old version.
    pub async fn add_node(&self, name: &str) -> Result<()> {
        Machine::join(&self.cluster, name, OLD.parse()?, json!({LABEL: "2.0.0"})).await
    }

    /// Takes a node away, as an autoscaler would.
    pub async fn remove_node(&self, name: &str) -> Result<()> {
        let machine = self.cluster.machines.borrow_mut().remove(name).context("no such node")?;
        machine.switch(Power::Scrapped);
        self.cluster.insist("DELETE", &format!("/api/v1/nodes/{name}"), None).await?;
        let orphans: Vec<_> =
            self.view().pods.values().filter(|pod| pod["spec"]["nodeName"] == name).cloned().collect();
        orphans.iter().for_each(|pod| kubelet::pod_changed(&self.cluster, None, Some(pod)));
        self.until("its pods are gone", |view| view.pods.values().all(|pod| pod["spec"]["nodeName"] != name)).await
    }

    fn machine(&self, node: &str) -> Result<Rc<Machine>> {
        self.cluster.machines.borrow().get(node).cloned().with_context(|| format!("there is no {node}"))
    }
}

/// The operator and the workloads.
impl Sandbox {
    /// Renders a chart with the scenario's values and applies it, as a GitOps tool does.
    pub async fn install(&self, chart: &str) -> Result<()> {
        let values = self.values.borrow().clone();
        self.install_with(chart, &values).await
    }

    /// Runs a Helm command that takes a release and a chart, with the scenario's values, and returns all it printed.
    pub async fn helm(&self, command: &str, chart: &str) -> Result<String> {
        let values = self.values.borrow().clone();
        self.helm_with(command, chart, &values).await
    }

    /// What the operator has on the nodes and hosts at this moment, in words.
    pub fn loose_ends(&self) -> Vec<String> {
        crate::observer::loose_ends(&self.cluster)
    }

    /// Changes a top-level value of the operator's chart, and applies it again.
    pub async fn upgrade(&self, key: &str, value: impl Into<Value>) -> Result<()> {
        self.values.borrow_mut()[key] = value.into();
        self.observer().history.values.set(service::now(), self.values.borrow().clone());
        self.install(OPERATOR_CHART).await
    }

    /// Applies a workload, and waits until its pods are Ready.
    pub async fn deploy(&self, workload: Workload) -> Result<()> {
        self.apply(&workload.manifest()).await?;
        self.until(&format!("{} is Ready", workload.name), |view| {
            view.ready(&workload.name) == workload.replicas.unwrap_or(view.nodes.len())
        })
        .await
    }

    /// Applies a policy whose spec is given as YAML, and waits until the controller has seen it.
    pub async fn policy(&self, name: &str, spec: &str) -> Result<String> {
        let printed = self
            .apply(&format!(
                "apiVersion: brupop.bottlerocket.aws/v1\nkind: UpdatePolicy\nmetadata: {{name: {name}}}\nspec: {spec}"
            ))
            .await?;
        let stored =
            self.request("GET", &format!("/apis/brupop.bottlerocket.aws/v1/updatepolicies/{name}"), None).await?;
        let seen = |view: &View| view.policy(name)["observedGeneration"] == stored["metadata"]["generation"];
        self.until(&format!("policy {name} is seen"), seen).await.map(|()| printed)
    }

    /// Scales one of the operator's Deployments, and waits until it has that many pods, all Ready.
    pub async fn scale(&self, deployment: &str, replicas: usize) -> Result<()> {
        self.kubectl(&format!("scale deployment {deployment} --replicas={replicas}")).await?;
        self.until(&format!("{deployment} has {replicas} pods"), |view| {
            let pods = view.pods.iter().filter(|(name, _)| name.starts_with(deployment));
            pods.map(|(_, pod)| is_ready(pod)).eq(std::iter::repeat_n(true, replicas))
        })
        .await
    }

    /// The running processes of `agent`, `controller` or `apiserver`.
    pub fn processes(&self, component: &str) -> Vec<Process> {
        let containers = self.cluster.containers.borrow();
        containers
            .values()
            .filter(|container| container.component() == component && container.pid().is_some())
            .cloned()
            .map(Process)
            .collect()
    }

    /// The agent of a node.
    pub fn agent(&self, node: &str) -> Result<Process> {
        self.processes("agent")
            .into_iter()
            .find(|agent| agent.node() == node)
            .with_context(|| format!("{node} runs no agent"))
    }

    /// The controller that holds the Lease.
    pub async fn leader(&self) -> Result<Process> {
        let lease = self
            .request(
                "GET",
                &format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/brupop-controller"),
                None,
            )
            .await?;
        self.processes("controller")
            .into_iter()
            .find(|process| lease["spec"]["holderIdentity"] == process.pod())
            .context("nobody leads")
    }

    /// A token of a process's pod.
    pub async fn token(&self, process: &Process, audience: &str) -> Result<String> {
        process.0.token(&self.cluster, Some(audience)).await
    }

    /// A client that reaches the apiserver's Service under its name and trusts what agents do, and its base URL.
    pub async fn apiserver(&self) -> Result<(reqwest::Client, String)> {
        let bundle = self
            .view()
            .config_maps
            .get("brupop-trust")
            .and_then(|trust| trust["data"]["ca.crt"].as_str().map(str::to_owned));
        let (host, address) =
            (format!("brupop-apiserver.{NAMESPACE}.svc"), services::apiserver_address(&self.cluster)?);
        let trusted = reqwest::Certificate::from_pem_bundle(bundle.context("no authority is published")?.as_bytes())?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only(trusted)
            .resolve(&host, (address, 0).into())
            .build()?;
        Ok((client, format!("https://{host}:{}", self.values.borrow()["apiserver_service_port"])))
    }
}

impl Process {
    /// Its pod's name.
    pub fn pod(&self) -> String {
        self.0.pod.name_any()
    }

    /// Its node's name.
    pub fn node(&self) -> &str {
        &self.0.node
    }

    /// Its pod's address.
    pub fn address(&self) -> Ipv4Addr {
        self.0.address
    }

    /// Its process ID, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.0.pid()
    }

    /// The most memory that it has had resident, in MiB, while it runs.
    pub fn peak_memory(&self) -> Option<f64> {
        Some(crate::usage::Usage::of(self.pid()?)?.peak_mib)
    }

    /// Kills it. Its kubelet starts it again.
    pub fn kill(&self) {
        self.0.signal(Signal::KILL);
    }

    /// Stops it in its tracks, or lets it go on.
    pub fn freeze(&self, frozen: bool) {
        self.0.signal(if frozen { Signal::STOP } else { Signal::CONT });
    }

    /// Scrapes a page of metrics: each series with its value.
    pub async fn metrics(&self, path: &str) -> Result<BTreeMap<String, f64>> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let page =
            http.get(format!("http://{}:8080{path}", self.address())).send().await?.error_for_status()?.text().await?;
        let samples = page.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        samples.map(|(series, value)| Ok((series.into(), value.parse()?))).collect()
    }
}
