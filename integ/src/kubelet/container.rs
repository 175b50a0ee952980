//! The process behind one of the operator's pods. A command goes in; the process can then be probed, signalled,
//! measured and stopped.

use std::{
    cell::{Cell, RefCell},
    net::Ipv4Addr,
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    process::{Child, Command},
    signal::unix::{self, SignalKind},
    time::{sleep, timeout},
};

use crate::{process, usage::Meter};

const PROBE_INTERVAL: Duration = Duration::from_millis(40);

pub(crate) struct Container {
    /// The pod as it was when the kubelet first saw it.
    pub pod: Pod,
    pub node: String,
    pub address: Ipv4Addr,
    /// Whether the pod's Service sends it connections.
    pub ready: Cell<bool>,
    child: RefCell<Option<Child>>,
    meter: Rc<Meter>,
}

impl Container {
    pub fn new(pod: Pod, node: &str, address: Ipv4Addr, meter: Rc<Meter>) -> Self {
        Self { pod, node: node.into(), address, ready: Cell::new(false), child: RefCell::default(), meter }
    }

    /// Which of the operator's programs this is: `agent`, `controller` or `apiserver`.
    pub fn component(&self) -> &str {
        self.pod.labels().get("app.kubernetes.io/component").map_or("", String::as_str)
    }

    pub fn spawn(&self, command: &mut Command) -> Result<()> {
        let child = command.spawn()?;
        self.child.replace(Some(child));
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.borrow().as_ref()?.id()
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(child) = self.child.borrow().as_ref() {
            process::signal(child, signal);
        }
    }

    /// Runs the pod's readiness probe until it passes. Returns false if it has not passed within `limit`.
    pub async fn becomes_ready_within(&self, limit: Duration) -> bool {
        let url = self.readiness_url();
        // A real kubelet does not check certificates either.
        let builder = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let Ok(http) = builder.build() else { return false };
        let passed = async {
            while !http.get(&url).send().await.is_ok_and(|response| response.status().is_success()) {
                sleep(PROBE_INTERVAL).await;
            }
        };
        timeout(limit, passed).await.is_ok()
    }

    fn readiness_url(&self) -> String {
        let pod = json!(self.pod);
        let probe = &pod["spec"]["containers"][0]["readinessProbe"]["httpGet"];
        let scheme = probe["scheme"].as_str().unwrap_or_default();
        let path = probe["path"].as_str().unwrap_or_default();
        format!("{scheme}://{}:{}{path}", self.address, probe["port"])
    }

    /// Waits for the process to end. `Child::wait` would keep the child borrowed, and others must be able to signal it.
    pub async fn wait_for_exit(&self) {
        let mut child_exits = unix::signal(SignalKind::child()).ok();
        while self.is_running() {
            if let Some(child_exits) = &mut child_exits {
                child_exits.recv().await;
            } else {
                sleep(Duration::from_millis(50)).await;
            }
        }
    }

    fn is_running(&self) -> bool {
        self.child.borrow_mut().as_mut().is_some_and(process::is_running)
    }

    /// Whether the process has ended with the exit code 0.
    pub fn has_succeeded(&self) -> bool {
        let mut child = self.child.borrow_mut();
        let Some(child) = child.as_mut() else { return false };
        matches!(child.try_wait(), Ok(Some(status)) if status.success())
    }

    /// Sends SIGTERM, and kills the process if it outlasts the pod's grace period.
    pub async fn terminate(&self) {
        self.ready.set(false);
        self.record_usage();
        self.signal(Signal::TERM);
        let grace_seconds = self.pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
        let grace_period = Duration::from_secs(grace_seconds.unwrap_or_default().unsigned_abs());
        timeout(grace_period, self.wait_for_exit()).await.ok();
        self.kill();
    }

    pub fn kill(&self) {
        self.ready.set(false);
        self.record_usage();
        // Dropping the handle kills the process.
        self.child.take();
    }

    /// Takes a reading of the process. The kernel forgets what a process has used once it ends, so the kubelet calls
    /// this before it ends one.
    pub fn record_usage(&self) {
        if let Some(pid) = self.pid() {
            self.meter.read(self.component(), pid);
        }
    }
}
