//! What a kubelet remembers of a pod's one container. The container's starts and exits go in, and the pod's `status`
//! comes out.

use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};

use crate::objects;

pub(super) struct Status {
    starts: u32,
    state: Value,
    last_state: Value,
    /// The `Ready` condition that was last reported since the host booted.
    readiness: Option<Readiness>,
}

struct Readiness {
    ready: bool,
    since: String,
}

impl Status {
    pub fn new() -> Self {
        Self { starts: 0, state: json!({}), last_state: json!({}), readiness: None }
    }

    pub fn is_running(&self) -> bool {
        self.state["running"].is_object()
    }

    pub fn start(&mut self) {
        self.starts += 1;
        self.enter(json!({"running": {"startedAt": timestamp()}}));
    }

    pub fn terminate(&mut self, exit_code: i32, reason: &str) {
        let terminated = json!({
            "exitCode": exit_code,
            "reason": reason,
            "startedAt": self.state["running"]["startedAt"],
            "finishedAt": timestamp(),
        });
        self.enter(json!({"terminated": terminated}));
    }

    pub fn back_off(&mut self) {
        self.enter(json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    }

    /// Records that the host has booted. A container runtime learns only then that a container went down with its
    /// host, and never learns how.
    pub fn record_boot(&mut self) {
        if self.is_running() {
            self.terminate(255, "Unknown");
        }
        self.readiness = None;
    }

    fn enter(&mut self, state: Value) {
        let previous = std::mem::replace(&mut self.state, state);
        if previous["terminated"].is_object() {
            self.last_state = previous;
        }
    }

    /// The status to post for `pod`.
    pub fn report(&mut self, pod: &Value, phase: &str, ready: bool) -> Value {
        let since = match &self.readiness {
            Some(last) if last.ready == ready => last.since.clone(),
            _ => timestamp(),
        };
        self.readiness = Some(Readiness { ready, since: since.clone() });

        let mut conditions = other_conditions(pod);
        let status = if ready { "True" } else { "False" };
        conditions.push(json!({"type": "Ready", "status": status, "lastTransitionTime": since}));
        let uid = objects::uid(pod);
        let container = json!({
            "name": pod["spec"]["containers"][0]["name"],
            "image": "simulated",
            "imageID": "",
            "containerID": format!("sandbox://{uid}-{}", self.starts),
            "ready": ready,
            "restartCount": self.starts.saturating_sub(1),
            "state": self.state,
            "lastState": self.last_state,
        });
        json!({
            "phase": phase,
            "conditions": conditions,
            "containerStatuses": [container],
            "startTime": pod["metadata"]["creationTimestamp"],
        })
    }
}

/// Every condition but `Ready`. A merge patch replaces the whole list, so the patch must repeat them.
fn other_conditions(pod: &Value) -> Vec<Value> {
    let mut conditions = objects::elements(&pod["status"]["conditions"]).to_vec();
    conditions.retain(|condition| condition["type"] != "Ready");
    // A pod that was created with its node's name gets `PodScheduled` from the kubelet, as no scheduler sees it.
    if conditions.iter().all(|condition| condition["type"] != "PodScheduled") {
        let created = &pod["metadata"]["creationTimestamp"];
        conditions.push(json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": created}));
    }
    conditions
}

/// The present time as Kubernetes writes it, in whole seconds.
pub(super) fn timestamp() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
}
