//! Decides how a simulated pod behaves. The pod's annotations under `sandbox/` and the defect of its host's release go
//! in. Whether the pod crashes, flaps or hangs, and how long it takes, comes out.

use std::{rc::Rc, time::Duration};

use serde_json::Value;
use tokio::sync::watch::Receiver;

use super::machine::Machine;
use crate::{cluster::Cluster, host::Defect, objects};

/// Every answer is read afresh, because a scenario may change the pod or the release while the pod runs.
pub(super) struct Behavior {
    pub cluster: Rc<Cluster>,
    pub machine: Rc<Machine>,
    pub object: Receiver<Value>,
}

impl Behavior {
    /// Whether the container crashes as soon as it starts.
    pub fn crashes(&self) -> bool {
        self.has("crashes")
            || matches!(self.defect(), Some(Defect::DaemonsCrash | Defect::StaticPodsCrash | Defect::AppsCrash))
    }

    /// Whether the container is Ready for a moment, and then crashes.
    pub fn flaps(&self) -> bool {
        self.has("flaps") || matches!(self.defect(), Some(Defect::DaemonsFlap | Defect::AppsFlap))
    }

    /// Whether the container runs without becoming Ready.
    pub fn hangs(&self) -> bool {
        self.has("hangs") || self.defect() == Some(Defect::AppsHang)
    }

    /// The defect of the host's release, if it affects this kind of pod.
    fn defect(&self) -> Option<Defect> {
        let defect = self.cluster.defect_of(&self.machine)?;
        let pod = self.object.borrow();
        let is_affected = match objects::owner_kind(&pod) {
            Some("DaemonSet") => matches!(defect, Defect::DaemonsCrash | Defect::DaemonsFlap),
            Some("Node") => defect == Defect::StaticPodsCrash,
            _ => matches!(defect, Defect::AppsCrash | Defect::AppsFlap | Defect::AppsHang),
        };
        is_affected.then_some(defect)
    }

    pub fn never_restarts(&self) -> bool {
        self.object.borrow()["spec"]["restartPolicy"] == "Never"
    }

    pub fn start_time(&self) -> Duration {
        self.milliseconds("start-ms").unwrap_or(self.cluster.pace.pod_start)
    }

    pub fn stop_time(&self) -> Duration {
        self.milliseconds("stop-ms").unwrap_or(self.cluster.pace.pod_stop)
    }

    /// How long the container runs before it ends by itself. Only a Job's container does.
    pub fn run_time(&self) -> Option<Duration> {
        self.milliseconds("runs-ms")
    }

    /// Whether the pod has the annotation `sandbox/{key}`.
    pub fn has(&self, key: &str) -> bool {
        self.value(key).is_some()
    }

    /// The value of the annotation `sandbox/{key}`.
    pub fn value(&self, key: &str) -> Option<String> {
        let pod = self.object.borrow();
        pod["metadata"]["annotations"][format!("sandbox/{key}")].as_str().map(str::to_owned)
    }

    fn milliseconds(&self, key: &str) -> Option<Duration> {
        let millis = self.value(key)?.parse().ok()?;
        Some(Duration::from_millis(millis))
    }
}
