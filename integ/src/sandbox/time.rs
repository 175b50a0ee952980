//! Keeps a scenario from depending on the clock, or on how fast the computer is. These methods catch brief states, find
//! a time that is far enough ahead, and skip a long wait by editing the timestamps in the ledger.

use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};

use super::Sandbox;
use crate::{NAMESPACE, cluster::Cluster, constants::LEDGER, watches};

const EXTENSIONS: &str = "extensions.json";
/// How long a failed node or workload must be healthy before the controller withdraws its failure.
const RECOVERY: TimeDelta = TimeDelta::minutes(15);

/// The states of one object, in order.
type States = Rc<RefCell<Vec<Value>>>;

impl Sandbox {
    /// Records every state that an object has from this call on. A wait on the view may miss a brief state.
    pub async fn record_states(&self, api_version: &str, kind: &str, name: &str) -> Result<Rc<RefCell<Vec<Value>>>> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::all_with(self.client.clone(), &resource);
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let states = States::default();
        self.cluster.spawn(record_states(self.cluster.clone(), api, config, states.clone()));
        self.until(&format!("{name} is watched"), |_| !states.borrow().is_empty()).await?;
        Ok(states)
    }

    /// Calls `prepare` with a time in the future, in whole seconds. `prepare` returns whether it was done before that
    /// time; if it was not, it is called again with a time twice as far ahead.
    pub async fn ahead_of_time(&self, prepare: impl AsyncFn(DateTime<Utc>) -> Result<bool>) -> Result<()> {
        let mut lead = Duration::from_secs(5);
        while lead < self.wait_timeout.get() {
            let time = (Utc::now() + lead).trunc_subsecs(0);
            if prepare(time).await? {
                return Ok(());
            }
            lead *= 2;
        }
        bail!("nothing could be prepared ahead of its time")
    }

    /// The part of the ledger that is in `extensions.json`.
    pub fn ledger_extensions(&self) -> Value {
        self.view().config_maps.get(LEDGER).map(extensions).unwrap_or_default()
    }

    /// Waits until everything that failed on a halted version is healthy, backdates that recovery, and waits until the
    /// halt is lifted.
    pub async fn skip_recovery(&self, version: &str) -> Result<()> {
        self.until("all that failed is healthy", |view| {
            let ledger = view.ledger();
            let extensions = self.ledger_extensions();
            let recoveries = &extensions["releases"][version]["failures"];
            let mut failures = ledger["releases"][version]["failures"].as_object().into_iter().flatten();
            failures.all(|(node, _)| recoveries[node]["healthy_since"].is_string())
        })
        .await?;
        ensure!(self.view().is_halted(version), "the halt of {version} was lifted at the first sign of health");
        self.poll("the clocks are set back", async || self.backdate_recovery(version).await).await?;
        self.until("the halt is lifted", |view| !view.is_halted(version)).await
    }

    /// Moves each `healthy_since` of a version back by [`RECOVERY`]. Returns false if the controller wrote to the
    /// ledger first.
    async fn backdate_recovery(&self, version: &str) -> Result<bool> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{LEDGER}");
        let stored = self.request("GET", &path, None).await?;
        let mut edited = extensions(&stored);
        let failures = edited["releases"][version]["failures"].as_object_mut().context("no failure has a clock")?;
        for failure in failures.values_mut() {
            let text = failure["healthy_since"].as_str().context("a failure has no clock")?;
            let since: DateTime<Utc> = text.parse()?;
            failure["healthy_since"] = json!(since - RECOVERY);
        }
        let metadata = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
        let patch = json!({"metadata": metadata, "data": {EXTENSIONS: edited.to_string()}});
        let patched = self.cluster.request_with_retry("PATCH", &path, Some(patch)).await?;
        Ok(patched.is_some())
    }
}

fn extensions(config_map: &Value) -> Value {
    let text = config_map["data"][EXTENSIONS].as_str().unwrap_or_default();
    serde_json::from_str(text).unwrap_or_default()
}

async fn record_states(
    cluster: Rc<Cluster>,
    api: Api<DynamicObject>,
    config: watcher::Config,
    states: States,
) -> Result<()> {
    let mut events = watcher::watcher(api, config).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::InitApply(object) | Event::Apply(object)) => states.borrow_mut().push(json!(object)),
            Ok(_) => {}
            Err(_) => tokio::time::sleep(watches::RETRY_DELAY).await,
        }
        cluster.notify_changed();
    }
    Ok(())
}
