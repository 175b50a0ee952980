//! A real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback and without root.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, TcpListener},
    ops::Deref,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};

use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Child;

use crate::{Admin, process, tool, tools::output};

/// Nothing that needs real kubelets, networks or disks.
const CONTROLLERS: &str =
    "daemonset,deployment,disruption,garbagecollector,job,namespace,replicaset,serviceaccount,statefulset";

/// A Kubernetes control plane. Dropping it ends its processes and removes its files.
pub struct ControlPlane {
    admin: Admin,
    processes: RefCell<BTreeMap<&'static str, Child>>,
    network: Network,
    folder: TempDir,
}

/// A sixteen-bit slice of loopback. With addresses of its own, every program can have its usual port.
struct Network {
    number: u8,
    _claim: TcpListener,
}

impl Network {
    fn claim() -> Result<Self> {
        let free =
            |number| Some(Self { number, _claim: TcpListener::bind((Ipv4Addr::new(127, number, 0, 1), 6442)).ok()? });
        let first = fastrand::u8(10..250);
        (first..250).chain(10..first).find_map(free).context("no loopback network is free")
    }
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
        let (network, folder) = (Network::claim()?, tempfile::Builder::new().prefix("brupop-").tempdir()?);
        let address = Ipv4Addr::new(127, network.number, 0, 1);
        let (serving, signing) = (rcgen::generate_simple_self_signed([address.to_string()])?, KeyPair::generate()?);
        let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        let ours = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"]});
        let policies = json!({"level": "Metadata", "resources": [{"group": "brupop.bottlerocket.aws", "resources": ["updatepolicies"]}]});
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [ours, policies]});
        for (name, content) in [
            ("serving.crt", serving.cert.pem()),
            ("serving.key", serving.signing_key.serialize_pem()),
            ("signing.key", signing.serialize_pem()),
            ("signing.pub", signing.public_key_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("audit.json", audit.to_string()),
            ("kubeconfig", kubeconfig(folder.path(), address, &token)),
        ] {
            fs::write(folder.path().join(name), content)?;
        }
        fs::create_dir(folder.path().join("logs"))?;
        let admin = Admin::connect(folder.path()).await?;
        let plane = Self { admin, processes: RefCell::default(), network, folder };

        plane.start_etcd().await?;
        plane.start_apiserver().await?;
        Ok(plane)
    }

    async fn start_etcd(&self) -> Result<()> {
        let address = self.address(1);
        let (clients, peers) = (format!("http://{address}:2379"), format!("http://{address}:2380"));
        self.spawn(
            "etcd",
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --heartbeat-interval=10 --election-timeout=100 \
             --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers} \
             --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
            ),
        )?;
        self.wait_for("etcd", async || tokio::net::TcpStream::connect((address, 2379)).await.is_ok()).await
    }

    /// Makes a backup of etcd. The control plane is down meanwhile.
    pub async fn back_up_etcd(&self) -> Result<()> {
        self.replace_while_down("etcd-backup", "etcd").await
    }

    /// Puts that backup in place, so that resource versions go back too.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.replace_while_down("etcd", "etcd-backup").await
    }

    async fn replace_while_down(&self, folder: &str, with: &str) -> Result<()> {
        self.stop_apiserver().await?;
        let mut etcd = self.processes.borrow_mut().remove("etcd").context("etcd is not running")?;
        process::signal(&etcd, rustix::process::Signal::TERM);
        etcd.wait().await?;
        let _ = fs::remove_dir_all(self.path(folder));
        output(tokio::process::Command::new("cp").arg("-a").args([self.path(with), self.path(folder)]), "").await?;
        self.start_etcd().await?;
        self.start_apiserver().await
    }

    /// Starts kube-apiserver, or kills it and starts it again.
    pub async fn start_apiserver(&self) -> Result<()> {
        self.stop_apiserver().await?;
        let address = self.address(1);
        // Services get loopback addresses too, so webhooks are called just as the charts configure them.
        self.spawn(
            "kube-apiserver",
            &format!(
                "--etcd-servers=http://{address}:2379 --bind-address={address} --advertise-address={address} \
             --endpoint-reconciler-type=none --service-cluster-ip-range={}/24 \
             --tls-cert-file=serving.crt --tls-private-key-file=serving.key --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=signing.pub --service-account-signing-key-file=signing.key \
             --disable-admission-plugins=TaintNodesByCondition --enable-priority-and-fairness=false \
             --audit-policy-file=audit.json --audit-log-path=logs/audit --audit-log-maxsize=4000 --profiling=false",
                self.address(256)
            ),
        )?;
        self.wait_for("kube-apiserver", async || self.request("GET", "/readyz", None).await.is_ok()).await
    }

    /// Kills kube-apiserver.
    pub async fn stop_apiserver(&self) -> Result<()> {
        let running = self.processes.borrow_mut().remove("kube-apiserver");
        if let Some(mut child) = running {
            child.kill().await?;
        }
        Ok(())
    }

    /// Starts the controllers and the scheduler. The garbage collector takes half a minute to notice a later CRD.
    pub fn start_controllers(&self) -> Result<()> {
        let shared =
            "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000";
        self.spawn("kube-controller-manager", &format!("{shared} --controllers={CONTROLLERS}"))?;
        self.spawn("kube-scheduler", shared)
    }

    /// The name and ID of each of its processes.
    pub fn pids(&self) -> Vec<(&'static str, u32)> {
        self.processes.borrow().iter().filter_map(|(name, child)| Some((*name, child.id()?))).collect()
    }

    /// A file in the sandbox's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// One of the sandbox's own loopback addresses. Those from 256 to 511 are the Services'.
    pub fn address(&self, host: u16) -> Ipv4Addr {
        let [high, low] = host.to_be_bytes();
        Ipv4Addr::new(127, self.network.number, high, low)
    }

    /// The text of a kubeconfig for whoever has `token`.
    pub fn kubeconfig_for(&self, token: &str) -> String {
        kubeconfig(self.folder.path(), self.address(1), token)
    }

    /// Defines a namespaced kind of another project, with no schema and no controller.
    pub async fn define(&self, group: &str, version: &str, kind: &str) -> Result<()> {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        let crd = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
        self.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", Some(crd)).await?;
        self.wait_for("kube-apiserver", async || self.kubectl(&format!("get {plural}.{group}")).await.is_ok()).await
    }

    /// The audit log: every request of a ServiceAccount, and every one for a policy.
    pub fn audit(&self) -> Result<Vec<Value>> {
        let log = fs::read_to_string(self.path("logs/audit"))?;
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(events.filter(|event| (event["verb"] == "watch") == (event["stage"] == "ResponseStarted")).collect())
    }

    fn spawn(&self, name: &'static str, arguments: &str) -> Result<()> {
        let mut command = process::command(&tool(name)?, &self.path(&format!("logs/{name}")))?;
        // Collecting garbage less often saves a third of the start-up time.
        command.current_dir(self.folder.path()).env("GOGC", "300").args(arguments.split_whitespace());
        self.processes.borrow_mut().insert(name, command.spawn().with_context(|| format!("cannot start {name}"))?);
        Ok(())
    }

    async fn wait_for(&self, name: &str, is_up: impl AsyncFn() -> bool) -> Result<()> {
        let deadline = tokio::time::Instant::now() + Duration::from_secs(180);
        while !is_up().await {
            let ended =
                self.processes.borrow_mut().get_mut(name).is_none_or(|child| !matches!(child.try_wait(), Ok(None)));
            if ended || deadline < tokio::time::Instant::now() {
                let log = fs::read_to_string(self.path(&format!("logs/{name}")))?;
                bail!("{name} did not start:\n{}", &log[log.floor_char_boundary(log.len().saturating_sub(2000))..]);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        // They must be gone before their folder is removed, or they would put files back into it.
        for child in self.processes.get_mut().values_mut() {
            let _ = child.start_kill();
            while matches!(child.try_wait(), Ok(None)) {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

fn kubeconfig(folder: &Path, address: Ipv4Addr, token: &str) -> String {
    let cluster =
        json!({"server": format!("https://{address}:6443"), "certificate-authority": folder.join("serving.crt")});
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox", "namespace": crate::NAMESPACE}}],
    })
    .to_string()
}
