//! What the operator reports about a rollout: Events, metrics, traces and notifications.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use brupop_integ::Process;
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::{collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span};
use prost::Message;
use tokio::{io::AsyncReadExt, net::TcpListener, task::spawn_local, time::timeout};

use crate::{gates::prometheus, prelude::*};

/// The bodies of the requests that a [`receiver`] has got, in order.
pub type Bodies = Rc<RefCell<Vec<Vec<u8>>>>;

/// Starts an HTTP server that accepts every request and keeps its body. Returns the server's URL and the bodies.
pub async fn receiver(s: &Sandbox) -> Result<(String, Bodies)> {
    let listener = TcpListener::bind((s.address(3), 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let bodies = Bodies::default();
    spawn_local(receive(listener, bodies.clone()));
    Ok((url, bodies))
}

async fn receive(listener: TcpListener, bodies: Bodies) {
    while let Ok((stream, _)) = listener.accept().await {
        let bodies = bodies.clone();
        let service = service_fn(move |request| keep_body(request, bodies.clone()));
        spawn_local(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn keep_body(request: Request<Incoming>, bodies: Bodies) -> Result<Response<String>, hyper::Error> {
    let body = request.into_body().collect().await?.to_bytes();
    bodies.borrow_mut().push(body.into());
    Ok(Response::new(String::new()))
}

/// Installs the operator with one more top-level chart value, and waits until it is up.
pub async fn install_with(s: &Sandbox, key: &str, value: Value) -> Result<()> {
    s.install(CRD_CHART).await?;
    s.upgrade(key, value).await?;
    s.wait_for_operator().await
}

/// A span, with the program that exported it.
struct ExportedSpan {
    program: &'static str,
    span: Span,
}

/// Decodes the spans in the bodies of OTLP requests.
fn exported_spans(bodies: &Bodies) -> Result<Vec<ExportedSpan>> {
    let mut spans = Vec::new();
    for body in bodies.borrow().iter() {
        for batch in ExportTraceServiceRequest::decode(&body[..])?.resource_spans {
            let resource = format!("{:?}", batch.resource);
            let is_exporter = |program: &&str| resource.contains(&format!("brupop-{program}"));
            let program = ["agent", "apiserver", "controller"].into_iter().find(is_exporter).unwrap_or("?");
            for span in batch.scope_spans.into_iter().flat_map(|scope| scope.spans) {
                spans.push(ExportedSpan { program, span });
            }
        }
    }
    Ok(spans)
}

/// Whether `root` is the root of a trace, and has a child for each main step of an update.
fn is_root_of_whole_update(root: &Span, spans: &[ExportedSpan]) -> bool {
    if !root.parent_span_id.is_empty() {
        return false;
    }
    let mut children = BTreeSet::new();
    for ExportedSpan { program, span } in spans {
        if span.trace_id == root.trace_id && span.parent_span_id == root.span_id {
            children.insert(format!("{program}: {}", span.name));
        }
    }
    let steps = ["agent: host prepare", "agent: host activate", "apiserver: cordon and evict", "controller: reboot"];
    steps.iter().all(|step| children.contains(*step))
}

#[test]
fn one_nodes_update_is_one_trace_across_all_three_programs() -> Result<()> {
    scenario(3).uninstalled().run(async |s| {
        let (url, bodies) = receiver(s).await?;
        install_with(s, "tracing", json!({"endpoint": url})).await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;

        s.poll("a whole trace has arrived", async || {
            let spans = exported_spans(&bodies)?;
            let trace_ids: BTreeSet<_> = spans.iter().map(|exported| &exported.span.trace_id).collect();
            assert!(trace_ids.len() <= 3, "each node has at most one trace");
            Ok(spans.iter().any(|exported| is_root_of_whole_update(&exported.span, &spans)))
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

/// Waits until `bodies` has a notification of `event` whose text contains `text`.
pub async fn wait_for_notification(s: &Sandbox, bodies: &Bodies, event: &str, text: &str) -> Result<()> {
    let is_match = |body: &Vec<u8>| {
        let notification: Value = serde_json::from_slice(body).unwrap_or_default();
        notification["event"] == event && string_contains(&notification["text"], text)
    };
    s.poll(event, async || Ok(bodies.borrow().iter().any(is_match))).await
}

#[test]
fn steps_and_failures_are_events_and_what_matters_is_notified() -> Result<()> {
    // One node keeps the controller where it is, so no notification is lost with an evicted leader.
    scenario(1).set("controller.retryBackoff", "1s").set("controller.replicas", 1).uninstalled().run(async |s| {
        let (url, bodies) = receiver(s).await?;
        notify_at(s, &url).await?;
        let notified = async |event: &str, text: &str| wait_for_notification(s, &bodies, event, text).await;

        s.deploy(Workload::pod("db").pdb(0)).await?;
        s.apply_policy("all", "{drain: {unmanagedPods: Block}}").await?;
        s.change_host("node-1", |host| host.faults.download_error = Some("\"<!channel>\"\n".into()))?;
        s.publish(NEW)?;
        notified("NodeBlocked", "has no controller").await?;

        // The host's error is escaped, so that it cannot mention a whole chat channel.
        s.apply_policy("all", "{drain: {blockedTimeout: 1s}}").await?;
        notified("NodeFailed", "has failed on node-1: the host's prepare failed: \"&lt;!channel&gt;\"").await?;

        s.change_host("node-1", |host| host.faults.download_error = None)?;
        notified("RolloutStarted", "Bottlerocket 1.21.0 has started").await?;
        notified("NodeBlocked", "PodDisruptionBudget db").await?;

        s.kubectl("delete pdb -n default db").await?;
        notified("RolloutFinished", "policy all").await?;

        s.publish_bad(NEWER, Defect::FallsBack)?;
        notified("RolloutHalted", "1.22.0 is halted").await?;

        let reasons =
            ["UpdateAdmitted", "UpdateDraining", "UpdateBlocked", "UpdateDownloadFailed", "Updated ", "UpdateFellBack"];
        s.poll("the Node has its Events", async || {
            let described = s.kubectl("describe node node-1").await?;
            Ok(reasons.iter().all(|reason| described.contains(reason)))
        })
        .await?;
        let events = s.request("GET", "/api/v1/namespaces/default/events?fieldSelector=reason%3DUpdated", None).await?;
        let uid = s.view().node("node-1")["metadata"]["uid"].clone();
        let node = json!({"apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": uid});
        assert_eq!(events["items"][0]["involvedObject"], node);
        Ok(())
    })
}

#[test]
fn a_receiver_that_never_answers_delays_nothing() -> Result<()> {
    scenario(1).set("controller.retryBackoff", "1s").uninstalled().run(async |s| {
        let silent_receiver = TcpListener::bind((s.address(3), 0)).await?;
        notify_at(s, &format!("http://{}", silent_receiver.local_addr()?)).await?;
        // Each download that fails is notified, and moves no controller.
        s.change_host("node-1", |host| host.faults.download_error = Some("No space left on device".into()))?;
        s.publish(NEW)?;

        let edits = Cell::new(0);
        s.poll("the controller sees an edit while a notification waits for its answer", async || {
            let (mut connection, _) = timeout(s.wait_timeout.get(), silent_receiver.accept()).await??;
            edits.set(edits.get() + 1);
            s.apply_policy("all", &format!("{{priority: {}}}", edits.get())).await?;
            // The read times out only if the controller still has the connection open.
            let mut request = Vec::new();
            let read = timeout(Duration::from_millis(100), connection.read_to_end(&mut request)).await;
            Ok(read.is_err())
        })
        .await?;

        s.change_host("node-1", |host| host.faults.download_error = None)?;
        s.wait_for_all_on(NEW).await?;
        assert!(!s.logs("brupop-controller")?.contains("s3cret"));
        Ok(())
    })
}

/// Prometheus's `static_configs` for one port of each process.
fn static_configs(processes: &[Process], port: u16) -> Value {
    let targets: Vec<String> = processes.iter().map(|process| format!("{}:{port}", process.address())).collect();
    json!([{"targets": targets}])
}

/// The queries of the chart's Grafana dashboard, with values in place of Grafana's variables.
fn dashboard_queries() -> Result<Vec<String>> {
    let path = brupop_integ::checkout_root().join("deploy/charts/bottlerocket-update-operator/files/dashboard.json");
    let dashboard: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let mut queries = Vec::new();
    for panel in items(&dashboard["panels"]) {
        for target in items(&panel["targets"]) {
            if let Some(expression) = target["expr"].as_str() {
                queries.push(expression.replace("$__rate_interval", "5m").replace("$__range", "1h"));
            }
        }
    }
    Ok(queries)
}

#[test]
fn every_query_of_the_dashboard_has_an_answer_after_a_rollout() -> Result<()> {
    scenario(3).run(async |s| {
        // The operator stays on nodes that are left alone, so that the targets keep their addresses.
        let controllers = s.processes("controller");
        let apiservers = s.processes("apiserver");
        s.apply_policy("all", "{drain: {skipPods: {}}}").await?;
        let controller_job = json!({
            "job_name": "controller",
            "metrics_path": "/metrics/leader",
            "static_configs": static_configs(&controllers, 8080),
        });
        let apiserver_job = json!({
            "job_name": "apiserver",
            "scheme": "https",
            "tls_config": {"insecure_skip_verify": true},
            "static_configs": static_configs(&apiservers, 8443),
        });
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [controller_job, apiserver_job]});
        let (_prometheus, address) = prometheus(s, false, config).await?;
        let http = reqwest::Client::builder().no_proxy().build()?;
        let first_series = async |query: &str| -> Result<Value> {
            let request = http.get(format!("http://{address}/api/v1/query")).query(&[("query", query)]);
            let answer: Value = request.send().await?.json().await?;
            Ok(answer["data"]["result"][0].clone())
        };
        s.poll("all four are scraped", async || Ok(first_series("sum(up)").await?["value"][1] == "4")).await?;

        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        let up_to_date = "sum(brupop_nodes{reason='UpToDate',version='1.21.0'})";
        s.poll("each node counts once", async || Ok(first_series(up_to_date).await?["value"][1] == "3")).await?;

        let queries = dashboard_queries()?;
        assert!(queries.len() >= 8);
        for query in queries {
            s.poll(&query, async || Ok(first_series(&query).await?.is_object())).await?;
        }
        Ok(())
    })
}

#[test]
fn a_finished_reboot_is_notified() -> Result<()> {
    scenario(1).set("controller.replicas", 1).uninstalled().run(async |s| {
        let (url, bodies) = receiver(s).await?;
        s.kubectl(&format!("create namespace {NAMESPACE}")).await?;
        s.kubectl(&format!("create secret generic hook --from-literal=url={url}")).await?;
        install_with(s, "notifications", json!({"secretName": "hook", "nodeUpdated": true})).await?;
        s.wait_for_reason("node-1", "UpToDate", "").await?;

        s.brs("reboot node-1").await?;
        wait_for_notification(s, &bodies, "OperationSucceeded", "node-1 is back in service after its reboot").await?;
        Ok(())
    })
}
