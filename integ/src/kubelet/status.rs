//! What a kubelet remembers of a pod's one container, and the status that it makes of that.

use serde_json::{Value, json};

use super::timestamp;

pub(super) struct Status {
    starts: u32,
    state: Value,
    last_state: Value,
    /// Whether the pod was last said to be Ready, and since when.
    ready: Option<(bool, String)>,
}

impl Status {
    pub fn new() -> Self {
        Self { starts: 0, state: json!({}), last_state: json!({}), ready: None }
    }

    pub fn is_running(&self) -> bool {
        self.state["running"].is_object()
    }

    pub fn start(&mut self) {
        self.starts += 1;
        self.enter(json!({"running": {"startedAt": timestamp()}}));
    }

    pub fn terminate(&mut self, exit_code: i32, reason: &str) {
        let started_at = &self.state["running"]["startedAt"];
        let end = json!({"exitCode": exit_code, "reason": reason, "startedAt": started_at, "finishedAt": timestamp()});
        self.enter(json!({"terminated": end}));
    }

    pub fn back_off(&mut self) {
        self.enter(json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    }

    /// A container runtime learns only after the boot that a container went down with its host, and never how.
    pub fn note_boot(&mut self) {
        if self.is_running() {
            self.terminate(255, "Unknown");
        }
        self.ready = None;
    }

    fn enter(&mut self, state: Value) {
        let left = std::mem::replace(&mut self.state, state);
        if left["terminated"].is_object() {
            self.last_state = left;
        }
    }

    /// The status to post for `pod`.
    pub fn report(&mut self, pod: &Value, phase: &str, ready: bool) -> Value {
        let unchanged = self.ready.take().filter(|(was, _)| *was == ready);
        let since = unchanged.map_or_else(timestamp, |(_, since)| since);
        self.ready = Some((ready, since.clone()));

        let mut conditions = conditions_of_others(pod);
        let status = if ready { "True" } else { "False" };
        conditions.push(json!({"type": "Ready", "status": status, "lastTransitionTime": since}));
        let uid = pod["metadata"]["uid"].as_str().unwrap_or_default();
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

/// Every condition but `Ready`. A merge patch replaces the whole list, so it must repeat them.
fn conditions_of_others(pod: &Value) -> Vec<Value> {
    let mut conditions = pod["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.retain(|condition| condition["type"] != "Ready");
    // A pod that was created with its node's name gets `PodScheduled` from the kubelet, as no scheduler sees it.
    if conditions.iter().all(|condition| condition["type"] != "PodScheduled") {
        let created = &pod["metadata"]["creationTimestamp"];
        conditions.push(json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": created}));
    }
    conditions
}
