//! A scenario's handle on one of the operator's processes. Signals go in, and metrics and memory figures come out.

use std::{collections::BTreeMap, net::Ipv4Addr, rc::Rc};

use anyhow::Result;
use kube::ResourceExt;
use rustix::process::Signal;

use crate::{kubelet::container::Container, usage::Usage};

/// One of the operator's processes.
pub struct Process {
    pub(super) container: Rc<Container>,
}

impl Process {
    /// The name of the process's pod.
    pub fn pod(&self) -> String {
        self.container.pod.name_any()
    }

    /// The name of the node that the pod runs on.
    pub fn node(&self) -> &str {
        &self.container.node
    }

    /// The pod's address.
    pub fn address(&self) -> Ipv4Addr {
        self.container.address
    }

    /// The process ID, while the process runs.
    pub fn pid(&self) -> Option<u32> {
        self.container.pid()
    }

    /// The most memory that the process has had resident, in MiB, while it runs.
    pub fn peak_memory(&self) -> Option<f64> {
        let usage = Usage::of(self.pid()?)?;
        Some(usage.peak_mib)
    }

    /// Kills the process. Its kubelet starts it again.
    pub fn kill(&self) {
        self.container.signal(Signal::KILL);
    }

    /// Suspends the process with SIGSTOP.
    pub fn suspend(&self) {
        self.container.signal(Signal::STOP);
    }

    /// Resumes a suspended process with SIGCONT.
    pub fn resume(&self) {
        self.container.signal(Signal::CONT);
    }

    /// Scrapes a page of metrics, and returns the value of each series.
    pub async fn metrics(&self, path: &str) -> Result<BTreeMap<String, f64>> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let response = http.get(format!("http://{}:8080{path}", self.address())).send().await?;
        let page = response.error_for_status()?.text().await?;

        let mut samples = BTreeMap::new();
        for line in page.lines().filter(|line| !line.starts_with('#')) {
            if let Some((series, value)) = line.rsplit_once(' ') {
                samples.insert(series.to_owned(), value.parse::<f64>()?);
            }
        }
        Ok(samples)
    }
}
