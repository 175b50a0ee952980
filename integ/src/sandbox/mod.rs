//! What a scenario can do and see. A test's actions go in, and reach the cluster, the hosts or the operator's
//! processes; what the watches show comes out.
//!
//! This file holds [`Sandbox`] and its two ways to wait. The other files add its methods, by topic.

mod hosts;
mod install;
mod logs;
mod operator;
mod process;
mod time;
mod waits;
mod workloads;

use std::{
    cell::{Cell, Ref, RefCell, RefMut},
    ops::Deref,
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

pub use self::process::Process;
use crate::{ControlPlane, Observer, View, cluster::Cluster};

const DEFAULT_WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A running sandbox. It has the methods of its [`ControlPlane`] too.
pub struct Sandbox {
    pub(crate) cluster: Rc<Cluster>,
    /// How long a wait may take. The timeout only decides how soon a failure is reported, so it is generous.
    pub wait_timeout: Cell<Duration>,
    /// The values with which the charts are rendered.
    values: RefCell<Value>,
}

impl Deref for Sandbox {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.cluster.control_plane
    }
}

impl Sandbox {
    pub(crate) fn new(cluster: Rc<Cluster>, values: Value) -> Self {
        cluster.observer.borrow_mut().chart_values_changed(values.clone());
        Self { cluster, wait_timeout: Cell::new(DEFAULT_WAIT_TIMEOUT), values: RefCell::new(values) }
    }

    /// The cluster as the watches show it at this moment.
    pub fn view(&self) -> Ref<'_, View> {
        self.cluster.view.borrow()
    }

    /// The observer, to tell it what to expect or to ask what it saw.
    pub fn observer(&self) -> RefMut<'_, Observer> {
        self.cluster.observer.borrow_mut()
    }

    /// What would break a promise if the operator were idle at this moment: leftovers on nodes and hosts, and nodes
    /// that give no reason.
    pub fn idle_violations(&self) -> Vec<String> {
        let hosts = self.cluster.host_snapshots();
        self.cluster.observer.borrow().idle_violations(&self.view(), &hosts)
    }

    /// The promises that have been broken so far.
    pub(crate) fn violations(&self) -> Vec<String> {
        self.cluster.observer.borrow().violations.clone()
    }

    pub(crate) fn ensure_no_violations(&self) -> Result<()> {
        let violations = self.violations();
        ensure!(violations.is_empty(), "promises are broken: {violations:#?}");
        Ok(())
    }

    /// Waits for a condition, which `what` describes. The wait fails at once if a promise is broken meanwhile.
    pub async fn until(&self, what: &str, condition: impl Fn(&View) -> bool) -> Result<()> {
        let wait = self.cluster.wait_until(|| !self.violations().is_empty() || condition(&self.view()));
        if timeout(self.wait_timeout.get(), wait).await.is_err() {
            bail!("gave up waiting until {what}");
        }
        self.ensure_no_violations()
    }

    /// Waits for a condition that no watch shows. An error of the condition counts as "not yet".
    pub async fn poll(&self, what: &str, condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + self.wait_timeout.get();
        loop {
            let result = condition().await;
            if matches!(result, Ok(true)) {
                return Ok(());
            }
            if deadline < Instant::now() {
                bail!("gave up waiting until {what}: {result:?}");
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
