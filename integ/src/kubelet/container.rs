//! One of the operator's programs, run as its pod describes it: same command, variables, account and token.
//!
//! There is no container around it. So paths below a mount are rewritten, and variables stand in for the pod's
//! own network, its in-cluster credentials and its termination log.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{EnvVar, Pod, Secret, Volume};
use kube::ResourceExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{process::Child, time::sleep};

use super::{Machine, services};
use crate::{RELEASED_IMAGE, cluster::Cluster, process, program, released_program, usage::Meter};

pub(crate) struct Container {
    pub pod: Pod,
    pub node: String,
    pub address: Ipv4Addr,
    pub ready: Cell<bool>,
    socket: PathBuf,
    child: RefCell<Option<Child>>,
    meter: Rc<Meter>,
}

impl Container {
    /// The container of a pod that runs one of our programs.
    pub fn of(cluster: &Cluster, machine: &Machine, pod: &Value) -> Option<Rc<Self>> {
        pod["spec"]["containers"][0]["command"][0].as_str().filter(|command| command.contains("/brupop-"))?;
        let container = Rc::new(Self {
            pod: serde_json::from_value(pod.clone()).ok()?,
            node: machine.name.clone(),
            address: cluster.pod_address(),
            ready: Cell::new(false),
            socket: machine.socket.clone(),
            child: RefCell::default(),
            meter: cluster.meter.clone(),
        });
        cluster.containers.borrow_mut().insert(container.pod.name_any(), container.clone());
        Some(container)
    }

    pub async fn start(&self, cluster: &Cluster) -> Result<()> {
        let (name, spec) = (self.pod.name_any(), self.pod.spec.clone().context("no spec")?);
        let (container, folder) = (spec.containers.first().context("no container")?, cluster.plane.path(&name));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("kubeconfig"), cluster.plane.kubeconfig_for(&self.token(cluster, None).await?))?;
        let mut mounts = BTreeMap::new();
        for mount in container.volume_mounts.iter().flatten() {
            let volume =
                spec.volumes.iter().flatten().find(|volume| volume.name == mount.name).context("no such volume")?;
            mounts.insert(mount.mount_path.clone(), self.mount(cluster, volume, &folder.join(&mount.name)).await?);
        }

        let mut words = container.command.iter().chain(&container.args).flatten();
        let binary = words.next().and_then(|path| path.rsplit('/').next()).context("no command")?;
        let is_released = container.image.as_deref() == Some(RELEASED_IMAGE);
        let binary = if is_released { released_program(binary)? } else { program(binary)? };
        let mut command = process::command(&binary, &cluster.plane.path(&format!("logs/{name}")))?;
        if let Some(address) =
            services::apiserver_address(cluster).ok().filter(|_| spec.enable_service_links != Some(false))
        {
            command.env("BRUPOP_APISERVER_SERVICE_HOST", address.to_string());
        }
        command
            .args(words)
            .envs(container.env.iter().flatten().map(|variable| (&variable.name, self.value(variable, &mounts))));
        command.env("BIND_ADDRESS", self.address.to_string()).env("KUBECONFIG", folder.join("kubeconfig"));
        self.child.replace(Some(command.env("TERMINATION_LOG", folder.join("termination-log")).spawn()?));
        Ok(())
    }

    /// A token that is bound to the pod. It is empty if the pod is gone.
    pub async fn token(&self, cluster: &Cluster, audience: Option<&str>) -> Result<String> {
        let account = self.pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref()).unwrap_or("default");
        let path =
            format!("/api/v1/namespaces/{}/serviceaccounts/{account}/token", self.pod.namespace().unwrap_or_default());
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": self.pod.name_any(), "uid": self.pod.uid()});
        let spec = json!({"audiences": Vec::from_iter(audience), "boundObjectRef": bound, "expirationSeconds": 365 * 24 * 3600});
        let answer = cluster.insist("POST", &path, Some(json!({"spec": spec}))).await?.unwrap_or_default();
        Ok(answer["status"]["token"].as_str().unwrap_or_default().into())
    }

    async fn mount(&self, cluster: &Cluster, volume: &Volume, folder: &Path) -> Result<PathBuf> {
        if volume.host_path.as_ref().is_some_and(|host| host.path == "/run/api.sock") {
            return Ok(self.socket.clone());
        }
        fs::create_dir_all(folder)?;
        let sources = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        for token in
            sources.filter_map(|source| source.service_account_token.as_ref()).filter(|token| token.audience.is_some())
        {
            fs::write(folder.join(&token.path), self.token(cluster, token.audience.as_deref()).await?)?;
        }
        if let Some(name) = volume.secret.as_ref().and_then(|secret| secret.secret_name.as_ref()) {
            let path = format!("/api/v1/namespaces/{}/secrets/{name}", self.pod.namespace().unwrap_or_default());
            let secret: Secret =
                serde_json::from_value(cluster.insist("GET", &path, None).await?.context("no such Secret")?)?;
            secret.data.iter().flatten().try_for_each(|(key, bytes)| fs::write(folder.join(key), &bytes.0))?;
        }
        Ok(folder.into())
    }

    fn value(&self, variable: &EnvVar, mounts: &BTreeMap<String, PathBuf>) -> String {
        match variable.value_from.as_ref().and_then(|from| from.field_ref.as_ref()) {
            Some(field) => json!(self.pod)
                .pointer(&format!("/{}", field.field_path.replace('.', "/")))
                .and_then(Value::as_str)
                .unwrap_or_default()
                .into(),
            None => {
                let value = variable.value.clone().unwrap_or_default();
                let mounted = mounts
                    .iter()
                    .find_map(|(mount, real)| Some(format!("{}{}", real.display(), value.strip_prefix(mount)?)));
                mounted.unwrap_or(value)
            }
        }
    }

    /// Runs the pod's readiness probe until it passes.
    pub async fn becomes_ready_within(&self, limit: Duration) -> bool {
        let pod = json!(self.pod);
        let probe = &pod["spec"]["containers"][0]["readinessProbe"]["httpGet"];
        let text = |field| probe[field].as_str().unwrap_or_default();
        let url = format!("{}://{}:{}{}", text("scheme"), self.address, probe["port"], text("path"));
        // A kubelet does not check certificates either.
        let Ok(http) = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build() else {
            return false;
        };
        let passed = async {
            while !http.get(&url).send().await.is_ok_and(|response| response.status().is_success()) {
                sleep(Duration::from_millis(40)).await;
            }
        };
        tokio::time::timeout(limit, passed).await.is_ok()
    }

    pub fn set_ready(&self, cluster: &Cluster) {
        self.ready.set(true);
        cluster.changed();
    }

    pub fn signal(&self, signal: Signal) {
        self.child.borrow().iter().for_each(|child| process::signal(child, signal));
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.borrow().as_ref()?.id()
    }

    /// Returns whether it ended well.
    pub async fn ended(&self) -> bool {
        let mut exits = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::child()).ok();
        while self.child.borrow_mut().as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) {
            match &mut exits {
                Some(exits) => drop(exits.recv().await),
                None => sleep(Duration::from_millis(50)).await,
            }
        }
        self.child.borrow_mut().as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(Some(end)) if end.success()))
    }

    pub async fn terminate(&self) {
        self.ready.set(false);
        self.read_meter();
        self.signal(Signal::TERM);
        let grace = self.pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or_default();
        let _ = tokio::time::timeout(Duration::from_secs(grace.unsigned_abs()), self.ended()).await;
        self.kill();
    }

    pub fn kill(&self) {
        self.ready.set(false);
        self.read_meter();
        self.child.take();
    }

    /// The kernel forgets what a process has used once it ends, so this comes before the kubelet ends it.
    pub fn read_meter(&self) {
        self.pid().into_iter().for_each(|pid| self.meter.read(self.component(), pid));
    }

    pub fn retire(&self, cluster: &Cluster) {
        self.kill();
        cluster.containers.borrow_mut().remove(&self.pod.name_any());
    }

    pub fn component(&self) -> &str {
        self.pod.labels().get("app.kubernetes.io/component").map_or("", String::as_str)
    }
}
