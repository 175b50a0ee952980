//! Scenarios for gates and silences, against a real Alertmanager.

use std::process::Stdio;

use chrono::{DateTime, TimeDelta, Utc};
use reqwest::Client;
use tokio::{net::TcpListener, process::Child};

use crate::prelude::*;

struct Alertmanager {
    url: String,
    http: Client,
    _process: Child,
}

fn url(s: &Sandbox) -> String {
    format!("http://{}:9093", s.address(2))
}

impl Alertmanager {
    /// Starts an Alertmanager in which the alert `Outage` inhibits the alert `Symptom`.
    async fn start(s: &Sandbox) -> Result<Self> {
        let inhibition = json!({"source_matchers": ["alertname=Outage"], "target_matchers": ["alertname=Symptom"]});
        let config =
            json!({"route": {"receiver": "none"}, "receivers": [{"name": "none"}], "inhibit_rules": [inhibition]});
        std::fs::write(s.path("alertmanager.yml"), config.to_string())?;
        // The Makefile has it look for its templates here. No notification is sent, so they can be empty.
        let templates = s.path("usr/share/prometheus/alertmanager");
        std::fs::create_dir_all(&templates)?;
        for name in ["default.tmpl", "email.tmpl"] {
            std::fs::write(templates.join(name), "")?;
        }
        let process = tokio::process::Command::new(brupop_integ::tool("alertmanager")?)
            .args(["--config.file=alertmanager.yml", "--storage.path=alertmanager", "--cluster.listen-address="])
            .arg(format!("--web.listen-address={}:9093", s.address(2)))
            .current_dir(s.path(""))
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let alertmanager = Self { url: url(s), http: Client::builder().no_proxy().build()?, _process: process };
        retry_until_ok(s, "Alertmanager is up", async || alertmanager.silences().await).await?;
        Ok(alertmanager)
    }

    async fn post(&self, path: &str, body: Value) -> Result<()> {
        self.http.post(format!("{}/api/v2/{path}", self.url)).json(&body).send().await?.error_for_status()?;
        Ok(())
    }

    async fn silences(&self) -> Result<Vec<Value>> {
        Ok(self.http.get(format!("{}/api/v2/silences", self.url)).send().await?.json().await?)
    }

    /// How long the only silence has left.
    async fn time_left(&self) -> Result<TimeDelta> {
        let silences = self.silences().await?;
        anyhow::ensure!(silences.len() == 1, "{silences:?}");
        let ends_at: DateTime<Utc> = serde_json::from_value(silences[0]["endsAt"].clone())?;
        Ok(ends_at - Utc::now())
    }
}

#[test]
fn an_alertmanager_gate_holds_for_an_alert_that_is_neither_silenced_nor_inhibited() -> Result<()> {
    scenario(1).run(async |s| {
        let gate = |matcher: &str| {
            format!("{{gates: {{alertmanager: [{{name: pages, url: '{}', matchers: ['{matcher}']}}]}}}}", url(s))
        };
        s.apply_policy("all", &gate(r#"severity="page""#)).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "GateClosed", "gate pages is closed: it cannot be read").await?;

        hold(s, "node-1").await?;
        s.wait_for_reason("node-1", "Held", "").await?;
        let alertmanager = Alertmanager::start(s).await?;
        let alert = |name, severity| json!({"labels": {"alertname": name, "severity": severity}});
        let alerts = json!([alert("Outage", "ticket"), alert("Symptom", "page"), alert("DiskFull", "page")]);
        alertmanager.post("alerts", alerts).await?;
        unhold(s).await?;
        s.wait_for_reason("node-1", "GateClosed", "gate pages is closed: the alert DiskFull is firing").await?;

        s.apply_policy("all", &gate(r#"severity=~"(""#)).await?;
        s.wait_for_reason("node-1", "GateClosed", "the server answered 400").await?;
        s.apply_policy("all", &gate(r#"severity="page""#)).await?;
        s.wait_for_reason("node-1", "GateClosed", "DiskFull").await?;

        let matchers = json!([{"name": "alertname", "value": "DiskFull", "isRegex": false}]);
        let ends_at = Utc::now() + TimeDelta::hours(1);
        let silence =
            json!({"matchers": matchers, "startsAt": Utc::now(), "endsAt": ends_at, "createdBy": "a", "comment": "b"});
        alertmanager.post("silences", silence).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_node_has_one_silence_while_it_is_out_whoever_leads_and_that_ends_by_itself() -> Result<()> {
    scenario(1).set("clusterName", "prod-eu").run(async |s| {
        let alertmanager = Alertmanager::start(s).await?;
        s.apply_policy("all", &format!("{{silences: [{{url: '{}', nodeLabel: instance}}]}}", url(s))).await?;
        s.deploy(anchor("node-1")).await?;
        s.publish(NEW)?;
        wait_until_anchor_is_evicted(s).await?;
        s.poll("the node is silenced", async || Ok(alertmanager.time_left().await? > TimeDelta::minutes(8))).await?;
        let first = alertmanager.silences().await?.remove(0);
        assert!(alertmanager.time_left().await? <= TimeDelta::minutes(10));
        assert_eq!(first["createdBy"], "brupop (prod-eu)");
        assert_eq!(
            first["matchers"],
            json!([{"name": "instance", "value": "node-1", "isRegex": false, "isEqual": true}])
        );

        s.leader().await?.kill();
        s.poll("the next leader renews the same silence", async || {
            alertmanager.time_left().await?;
            Ok(alertmanager.silences().await?[0]["endsAt"] != first["endsAt"])
        })
        .await?;

        release_anchor(s).await?;
        s.wait_for_all_on(NEW).await?;
        s.poll("the silence is shortened", async || Ok(alertmanager.time_left().await? <= TimeDelta::minutes(2)))
            .await?;
        assert_eq!(alertmanager.silences().await?[0]["id"], first["id"]);
        Ok(())
    })
}

#[test]
fn an_alertmanager_that_never_answers_delays_no_update() -> Result<()> {
    scenario(1).run(async |s| {
        let silent = TcpListener::bind((s.address(2), 9093)).await?;
        s.apply_policy("all", &format!("{{silences: [{{url: '{}'}}]}}", url(s))).await?;
        s.publish(NEW)?;
        let _unanswered = tokio::time::timeout(s.wait_timeout.get(), silent.accept()).await??;
        s.wait_for_all_on(NEW).await
    })
}
