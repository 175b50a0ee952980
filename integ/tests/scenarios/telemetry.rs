//! Events, metrics, traces and notifications.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use tokio::{io::AsyncReadExt, net::TcpListener, time::timeout};

use crate::{gates::prometheus, prelude::*};

pub type Bodies = Rc<RefCell<Vec<Vec<u8>>>>;

/// A server that keeps the body of each request, and its URL.
pub async fn receiver(s: &Sandbox) -> Result<(String, Bodies)> {
    let (listener, bodies) = (TcpListener::bind((s.address(3), 0)).await?, Bodies::default());
    let (url, kept) = (format!("http://{}", listener.local_addr()?), bodies.clone());
    tokio::task::spawn_local(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let kept = kept.clone();
            let keep = service_fn(move |request: Request<Incoming>| {
                let kept = kept.clone();
                async move {
                    let body = request.into_body().collect().await?.to_bytes();
                    kept.borrow_mut().push(body.into());
                    Ok::<_, hyper::Error>(Response::new(String::new()))
                }
            });
            tokio::task::spawn_local(
                http1::Builder::new().serve_connection(hyper_util::rt::TokioIo::new(stream), keep),
            );
        }
    });
    Ok((url, bodies))
}

async fn install_with(s: &Sandbox, key: &str, value: Value) -> Result<()> {
    s.install("bottlerocket-shadow").await?;
    s.upgrade(key, value).await?;
    s.operator_is_up().await
}

#[test]
fn one_nodes_update_is_one_trace_across_all_three_programs() -> Result<()> {
    scenario(3).uninstalled().run(async |s| {
        let (url, bodies) = receiver(s).await?;
        install_with(s, "tracing", json!({"endpoint": url})).await?;
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        s.poll("a whole trace has arrived", async || {
            let mut spans = Vec::new();
            for body in bodies.borrow().iter() {
                for batch in ExportTraceServiceRequest::decode(&body[..])?.resource_spans {
                    let program = ["agent", "apiserver", "controller"]
                        .into_iter()
                        .find(|p| format!("{:?}", batch.resource).contains(&format!("brupop-{p}")));
                    spans.extend(
                        batch
                            .scope_spans
                            .into_iter()
                            .flat_map(|scope| scope.spans)
                            .map(|span| (program.unwrap_or("?"), span)),
                    );
                }
            }
            assert!(BTreeSet::from_iter(spans.iter().map(|(_, span)| &span.trace_id)).len() <= 3);
            let expected =
                ["agent: host prepare", "agent: host activate", "apiserver: cordon and evict", "controller: reboot"];
            Ok(spans.iter().filter(|(_, span)| span.parent_span_id.is_empty()).any(|(_, root)| {
                let children = spans
                    .iter()
                    .filter(|(_, span)| (&span.trace_id, &span.parent_span_id) == (&root.trace_id, &root.span_id));
                let names = BTreeSet::from_iter(children.map(|(program, span)| format!("{program}: {}", span.name)));
                expected.iter().all(|name| names.contains(*name))
            }))
        })
        .await
    })
}

/// Installs the operator, with its notifications going to `url`.
pub async fn notify_at(s: &Sandbox, url: &str) -> Result<()> {
    s.kubectl(&format!("create namespace {NAMESPACE}")).await?;
    s.kubectl(&format!("create secret generic hook --from-literal=url={url}/T0/s3cret")).await?;
    install_with(s, "notifications", json!({"secretName": "hook"})).await
}

#[test]
fn steps_and_failures_are_events_and_what_matters_is_notified() -> Result<()> {
    // One node keeps the controller where it is, so no notification is lost with an evicted leader.
    scenario(1).set("controller.retryBackoff", "1s").set("controller.replicas", 1).uninstalled().run(async |s| {
        let (url, bodies) = receiver(s).await?;
        notify_at(s, &url).await?;
        let notified = async |event: &str, text: &str| {
            let is_it =
                |body: Value| body["event"] == event && body["text"].as_str().is_some_and(|own| own.contains(text));
            s.poll(event, async || {
                Ok(bodies.borrow().iter().filter_map(|body| serde_json::from_slice(body).ok()).any(is_it))
            })
            .await
        };
        s.deploy(Workload::pod("db").budget(0)).await?;
        s.policy("all", "{drain: {unmanagedPods: Block}}").await?;
        s.change_host("node-1", |host| host.faults.download_error = Some("\"<!channel>\"\n".into()))?;
        s.publish(NEW)?;
        notified("NodeBlocked", "has no controller").await?;
        s.policy("all", "{drain: {blockedTimeout: 1s}}").await?;
        notified("NodeFailed", "has failed on node-1: the host's prepare failed: \"&lt;!channel&gt;\"").await?;
        s.change_host("node-1", |host| host.faults.download_error = None)?;
        notified("RolloutStarted", "Bottlerocket 1.21.0 has started").await?;
        notified("NodeBlocked", "budget db").await?;
        s.kubectl("delete pdb -n default db").await?;
        notified("RolloutFinished", "policy all").await?;
        s.publish_bad(NEWER, Defect::FallsBack)?;
        notified("RolloutHalted", "1.22.0 is halted").await?;

        s.poll("the Node has its Events", async || {
            let described = s.kubectl("describe node node-1").await?;
            Ok([
                "UpdateAdmitted",
                "UpdateDraining",
                "UpdateBlocked",
                "UpdateDownloadFailed",
                "Updated ",
                "UpdateFellBack",
            ]
            .iter()
            .all(|event| described.contains(event)))
        })
        .await?;
        let events = s.request("GET", "/api/v1/namespaces/default/events?fieldSelector=reason%3DUpdated", None).await?;
        let uid = s.view().node("node-1")["metadata"]["uid"].clone();
        assert_eq!(
            events["items"][0]["involvedObject"],
            json!({"apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": uid})
        );
        Ok(())
    })
}

#[test]
fn a_receiver_that_never_answers_delays_nothing() -> Result<()> {
    scenario(1).set("controller.retryBackoff", "1s").uninstalled().run(async |s| {
        let deaf = TcpListener::bind((s.address(3), 0)).await?;
        notify_at(s, &format!("http://{}", deaf.local_addr()?)).await?;
        // Each download that fails is notified, and moves no controller.
        s.change_host("node-1", |host| host.faults.download_error = Some("No space left on device".into()))?;
        s.publish(NEW)?;
        let edits = Cell::new(0);
        s.poll("the controller sees an edit while a notification waits for its answer", async || {
            let (mut connection, _) = timeout(s.patience.get(), deaf.accept()).await??;
            edits.set(edits.get() + 1);
            s.policy("all", &format!("{{priority: {}}}", edits.get())).await?;
            let mut request = Vec::new();
            let closed = timeout(Duration::from_millis(100), connection.read_to_end(&mut request)).await;
            Ok(closed.is_err())
        })
        .await?;
        s.change_host("node-1", |host| host.faults.download_error = None)?;
        s.all_run(NEW).await?;
        assert!(!s.logs("brupop-controller")?.contains("s3cret"));
        Ok(())
    })
}

#[test]
fn every_query_of_the_dashboard_has_an_answer_after_a_rollout() -> Result<()> {
    scenario(3).run(async |s| {
        // The operator stays on nodes that are left alone, so that the targets keep their addresses.
        let (controllers, apiservers) = (s.processes("controller"), s.processes("apiserver"));
        s.policy("all", "{drain: {skipPods: {}}}").await?;
        let targets = |processes: &[brupop_integ::Process], port| json!([{"targets": Vec::from_iter(processes.iter().map(|p| format!("{}:{port}", p.address())))}]);
        let jobs = json!([
            {"job_name": "controller", "metrics_path": "/metrics/leader", "static_configs": targets(&controllers, 8080)},
            {"job_name": "apiserver", "scheme": "https", "tls_config": {"insecure_skip_verify": true}, "static_configs": targets(&apiservers, 8443)},
        ]);
        let (_running, address) = prometheus(s, false, json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs})).await?;
        let http = reqwest::Client::builder().no_proxy().build()?;
        let query = async |query: &str| -> Result<Value> {
            Ok(http.get(format!("http://{address}/api/v1/query")).query(&[("query", query)]).send().await?.json::<Value>().await?["data"]["result"].take())
        };
        s.poll("all four are scraped", async || Ok(query("sum(up)").await?[0]["value"][1] == "4")).await?;
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        s.poll("each node counts once", async || Ok(query("sum(brupop_nodes{reason='UpToDate',version='1.21.0'})").await?[0]["value"][1] == "3")).await?;

        let dashboard = brupop_integ::repository().join("deploy/charts/bottlerocket-update-operator/files/dashboard.json");
        let dashboard: Value = serde_json::from_slice(&std::fs::read(dashboard)?)?;
        let targets = dashboard["panels"].as_array().into_iter().flatten().filter_map(|panel| panel["targets"].as_array()).flatten();
        let queries = Vec::from_iter(targets.filter_map(|target| target["expr"].as_str()));
        assert!(queries.len() >= 8);
        for expression in queries {
            let expression = expression.replace("$__rate_interval", "5m").replace("$__range", "1h");
            s.poll(&expression, async || Ok(query(&expression).await?[0].is_object())).await?;
        }
        Ok(())
    })
}
