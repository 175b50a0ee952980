//! Runs a real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback and without root. The
//! caller gets an administrator's access, the audit log, and ways to stop and restart the parts.

mod files;
mod network;

use std::{cell::RefCell, collections::BTreeMap, env, fs, net::Ipv4Addr, ops::Deref, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::{Instant, sleep},
};

use self::network::Network;
use crate::{Admin, process, tool};

/// The controllers to run. The others need real kubelets, networks or disks.
const CONTROLLERS: &str =
    "daemonset,deployment,disruption,garbagecollector,job,namespace,replicaset,serviceaccount,statefulset";
/// The flags of the controllers and the scheduler.
const CLIENT_FLAGS: &str =
    "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000";
/// Turns off the API groups and the storage metrics that nothing here uses. Starting kube-apiserver is the largest cost of
/// a scenario, and this takes a fifth off it.
const LEAN_START: &str = "--runtime-config=resource.k8s.io/v1=false,flowcontrol.apiserver.k8s.io/v1=false,\
                          certificates.k8s.io/v1=false --feature-gates=DynamicResourceAllocation=false \
                          --etcd-count-metric-poll-period=0 --etcd-db-metric-poll-interval=0";
/// The host number of the address on which etcd and kube-apiserver listen.
const CONTROL_PLANE_HOST: u16 = 1;
/// The host number at which the Services' /24 begins.
const FIRST_SERVICE_HOST: u16 = 256;
const START_TIMEOUT: Duration = Duration::from_secs(180);
/// How much of its log is shown when a program does not start.
const LOG_TAIL_BYTES: usize = 2000;

/// A Kubernetes control plane. Dropping it ends its processes and removes its files.
pub struct ControlPlane {
    admin: Admin,
    processes: RefCell<BTreeMap<&'static str, Child>>,
    network: Network,
    folder: TempDir,
}

impl Deref for ControlPlane {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.admin
    }
}

impl ControlPlane {
    /// Starts etcd and kube-apiserver.
    pub async fn start() -> Result<Self> {
        let network = Network::reserve()?;
        let folder = tempfile::Builder::new().prefix("brupop-").tempdir()?;
        files::write_all(folder.path(), network.address(CONTROL_PLANE_HOST))?;
        let admin = Admin::connect(folder.path()).await?;

        let control_plane = Self { admin, processes: RefCell::default(), network, folder };
        control_plane.start_etcd().await?;
        control_plane.start_kube_apiserver().await?;
        Ok(control_plane)
    }

    async fn start_etcd(&self) -> Result<()> {
        let address = self.address(CONTROL_PLANE_HOST);
        let client_url = self.etcd_url();
        let peer_url = format!("http://{address}:2380");
        let arguments = format!(
            "--data-dir=etcd --unsafe-no-fsync --heartbeat-interval=10 --election-timeout=100 \
             --listen-client-urls={client_url} --advertise-client-urls={client_url} --listen-peer-urls={peer_url} \
             --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}"
        );
        self.spawn("etcd", &arguments)?;
        self.wait_for("etcd", async || TcpStream::connect((address, 2379)).await.is_ok()).await
    }

    pub(crate) fn etcd_url(&self) -> String {
        format!("http://{}:2379", self.address(CONTROL_PLANE_HOST))
    }

    async fn stop_etcd(&self) -> Result<()> {
        let mut etcd = self.processes.borrow_mut().remove("etcd").context("etcd is not running")?;
        process::signal(&etcd, Signal::TERM);
        etcd.wait().await?;
        Ok(())
    }

    /// Makes a backup of etcd. The control plane is down meanwhile.
    pub async fn back_up_etcd(&self) -> Result<()> {
        self.copy_while_down("etcd", "etcd-backup").await
    }

    /// Restores etcd from the backup, so that resource versions go back too.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.copy_while_down("etcd-backup", "etcd").await
    }

    async fn copy_while_down(&self, source: &str, destination: &str) -> Result<()> {
        self.stop_kube_apiserver().await?;
        self.stop_etcd().await?;

        // The destination does not exist before the first backup.
        fs::remove_dir_all(self.path(destination)).ok();
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(self.path(source)).arg(self.path(destination));
        process::output(&mut copy).await?;

        self.start_etcd().await?;
        self.start_kube_apiserver().await
    }

    /// Starts kube-apiserver. One that is already running is killed first.
    pub async fn start_kube_apiserver(&self) -> Result<()> {
        self.stop_kube_apiserver().await?;
        let address = self.address(CONTROL_PLANE_HOST);
        // Services get loopback addresses too, so webhooks are called just as the charts configure them.
        let services = self.address(FIRST_SERVICE_HOST);
        let arguments = format!(
            "--etcd-servers=http://{address}:2379 --bind-address={address} --advertise-address={address} \
             --endpoint-reconciler-type=none --service-cluster-ip-range={services}/24 \
             --tls-cert-file=serving.crt --tls-private-key-file=serving.key --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=signing.pub --service-account-signing-key-file=signing.key \
             --disable-admission-plugins=TaintNodesByCondition --enable-priority-and-fairness=false \
             --audit-policy-file=audit.json --audit-log-path=logs/audit --audit-log-maxsize=4000 --profiling=false \
             {LEAN_START}"
        );
        self.spawn("kube-apiserver", &arguments)?;
        self.wait_for("kube-apiserver", async || self.request("GET", "/readyz", None).await.is_ok()).await
    }

    /// Kills kube-apiserver.
    pub async fn stop_kube_apiserver(&self) -> Result<()> {
        let running = self.processes.borrow_mut().remove("kube-apiserver");
        if let Some(mut child) = running {
            child.kill().await?;
        }
        Ok(())
    }

    /// Starts the controllers and the scheduler. The garbage collector takes half a minute to notice a CRD that is
    /// created after this.
    pub fn start_controllers(&self) -> Result<()> {
        self.spawn("kube-controller-manager", &format!("{CLIENT_FLAGS} --controllers={CONTROLLERS}"))?;
        self.start_scheduler()
    }

    /// Starts the scheduler alone.
    pub fn start_scheduler(&self) -> Result<()> {
        self.spawn("kube-scheduler", &format!("{CLIENT_FLAGS} --feature-gates=DynamicResourceAllocation=false"))
    }

    /// The name and ID of each of the control plane's processes.
    pub fn pids(&self) -> Vec<(&'static str, u32)> {
        let mut pids = Vec::new();
        for (name, child) in self.processes.borrow().iter() {
            if let Some(pid) = child.id() {
                pids.push((*name, pid));
            }
        }
        pids
    }

    /// The path of a file in the sandbox's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn log_path(&self, name: &str) -> PathBuf {
        self.path(&format!("logs/{name}"))
    }

    /// One of the sandbox's own loopback addresses. The host numbers from 256 to 511 are for Services.
    pub fn address(&self, host: u16) -> Ipv4Addr {
        self.network.address(host)
    }

    /// The text of a kubeconfig that authenticates with `token`.
    pub fn kubeconfig_for(&self, token: &str) -> String {
        files::kubeconfig(self.folder.path(), self.address(CONTROL_PLANE_HOST), token)
    }

    /// Creates the CRD of a namespaced kind of another project, with no schema and no controller.
    pub async fn create_crd(&self, group: &str, version: &str, kind: &str) -> Result<()> {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        self.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", Some(crd)).await?;
        self.wait_for("kube-apiserver", async || self.kubectl(&format!("get {plural}.{group}")).await.is_ok()).await
    }

    /// The audit log, with one event for every request of a ServiceAccount and for every request for a policy.
    pub fn audit(&self) -> Result<Vec<Value>> {
        let log = fs::read_to_string(self.log_path("audit"))?;
        let mut events = Vec::new();
        for line in log.lines() {
            let Ok(event) = serde_json::from_str::<Value>(line) else { continue };
            // A watch is logged when it starts and again when it ends. Only its start is kept.
            let is_watch = event["verb"] == "watch";
            let is_start = event["stage"] == "ResponseStarted";
            if is_watch == is_start {
                events.push(event);
            }
        }
        Ok(events)
    }

    fn spawn(&self, name: &'static str, arguments: &str) -> Result<()> {
        let mut command = process::command(&tool(name)?, &self.log_path(name))?;
        command.current_dir(self.folder.path());
        // Collecting garbage less often saves a third of the start-up time.
        command.env("GOGC", "300");
        // With 150,000 pods, that setting alone lets kube-apiserver outgrow a machine of 24 GiB.
        command.env("GOMEMLIMIT", "16GiB");
        command.envs(env::var_os("GOMAXPROCS").map(|threads| ("GOMAXPROCS", threads)));
        command.args(arguments.split_whitespace());
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        self.processes.borrow_mut().insert(name, child);
        Ok(())
    }

    /// Polls `is_up`. Fails with the end of the program's log if the program ends or takes too long.
    async fn wait_for(&self, name: &str, is_up: impl AsyncFn() -> bool) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while !is_up().await {
            let is_running = self.processes.borrow_mut().get_mut(name).is_some_and(process::is_running);
            if !is_running || deadline < Instant::now() {
                let log = fs::read_to_string(self.log_path(name))?;
                let tail_start = log.floor_char_boundary(log.len().saturating_sub(LOG_TAIL_BYTES));
                bail!("{name} did not start:\n{}", &log[tail_start..]);
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        // The processes must be gone before their folder is removed, or they would put files back into it.
        for child in self.processes.get_mut().values_mut() {
            child.start_kill().ok();
            while process::is_running(child) {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}
