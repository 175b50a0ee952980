//! Scenarios for gates, against a real Prometheus, and for hooks, which run as real Jobs.

use std::{cell::Cell, net::SocketAddr, process::Stdio, rc::Rc};

use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Child,
};

use crate::prelude::*;

/// Starts a Prometheus with this configuration, and returns its process and its address. Dropping the process stops
/// it. With `tls`, it serves HTTPS, and the Secret `prometheus` holds its certificate authority.
pub async fn prometheus(s: &Sandbox, tls: bool, config: Value) -> Result<(Child, SocketAddr)> {
    let address = SocketAddr::from((s.address(2), 9090));
    let mut web_config = json!({});
    if tls {
        let issued = rcgen::generate_simple_self_signed([address.ip().to_string()])?;
        let certificate = s.path("prometheus.crt");
        std::fs::write(&certificate, issued.cert.pem())?;
        std::fs::write(s.path("prometheus.key"), issued.signing_key.serialize_pem())?;
        web_config["tls_server_config"] = json!({"cert_file": "prometheus.crt", "key_file": "prometheus.key"});
        s.kubectl(&format!("create secret generic prometheus --from-file=ca.crt={}", certificate.display())).await?;
    }
    std::fs::write(s.path("prometheus.yml"), config.to_string())?;
    std::fs::write(s.path("web.yml"), web_config.to_string())?;

    let process = tokio::process::Command::new(brupop_integ::tool("prometheus")?)
        .arg("--config.file=prometheus.yml")
        .arg("--web.config.file=web.yml")
        .arg(format!("--web.listen-address={address}"))
        .current_dir(s.path(""))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    Ok((process, address))
}

/// Answers every request with what `body` holds at the time.
pub async fn serve(listener: TcpListener, content_type: &'static str, body: Rc<Cell<&'static str>>) {
    while let Ok((stream, _)) = listener.accept().await {
        let body = body.clone();
        let answer = service_fn(move |_: Request<Incoming>| {
            let response = Response::builder().header("Content-Type", content_type).body(body.get().to_owned());
            std::future::ready(response)
        });
        tokio::task::spawn_local(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
    }
}

/// The spec of a policy with one Prometheus gate, named `no-pages`. `fields` is YAML for further fields of the gate.
pub fn gate(url: &str, query: &str, fields: &str) -> String {
    format!("{{gates: {{prometheus: [{{name: no-pages, url: '{url}', query: '{query}', {fields}}}]}}}}")
}

#[test]
fn a_prometheus_gate_holds_while_it_cannot_be_read_or_returns_a_series() -> Result<()> {
    scenario(1).run(async |s| {
        let url = format!("http://{}:9090", s.address(2));
        s.apply_policy("all", &gate(&url, "vector(1)", "")).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "GateClosed", "gate no-pages is closed: it cannot be read").await?;

        let target = SocketAddr::from((s.address(3), 9100));
        let job = json!({"job_name": "app", "static_configs": [{"targets": [target.to_string()]}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        let _prometheus = prometheus(s, false, config).await?;
        s.wait_for_reason("node-1", "GateClosed", "the query returns").await?;
        s.apply_policy("all", &gate(&url, "ALERTS{", "")).await?;
        s.wait_for_reason("node-1", "GateClosed", "parse error").await?;

        // This gate opens with no change in the cluster, once Prometheus can scrape its target.
        s.apply_policy("all", &gate(&url, "absent(up == 1)", "")).await?;
        s.wait_for_reason("node-1", "GateClosed", "the query returns").await?;
        let listener = TcpListener::bind(target).await?;
        tokio::task::spawn_local(serve(listener, "text/plain; version=0.0.4", Rc::new(Cell::new("alive 1\n"))));
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_gate_takes_its_authority_from_a_secret() -> Result<()> {
    scenario(1).set("gates.secrets", json!(["prometheus"])).run(async |s| {
        let (_prometheus, address) = prometheus(s, true, json!({})).await?;
        let url = format!("https://{address}");
        s.apply_policy("all", &gate(&url, "ALERTS", "secretName: another")).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "GateClosed", "gates.secrets").await?;
        s.apply_policy("all", &gate(&url, "ALERTS", "")).await?;
        s.wait_for_reason("node-1", "GateClosed", "certificate").await?;
        s.apply_policy("all", &gate(&url, "ALERTS", "secretName: prometheus")).await?;
        s.wait_for_all_on(NEW).await
    })
}

/// Runs a proxy that passes on only requests with the bearer token `sesame`. Prometheus itself checks no tokens.
async fn demand_token(listener: TcpListener, upstream: SocketAddr) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        let mut inbound = BufReader::new(stream);
        // The head of a request ends with an empty line, which is two bytes long.
        let mut head = String::new();
        while inbound.read_line(&mut head).await? > 2 {}
        if !head.contains("Bearer sesame\r\n") {
            inbound.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n").await?;
        } else if let Ok(mut outbound) = TcpStream::connect(upstream).await {
            outbound.write_all(head.as_bytes()).await?;
            // A connection that breaks must not end the proxy, so the error is ignored.
            tokio::io::copy_bidirectional(&mut inbound, &mut outbound).await.ok();
        }
    }
}

#[test]
fn a_gate_takes_its_bearer_token_from_a_secret() -> Result<()> {
    scenario(1).set("gates.secrets", json!(["token"])).run(async |s| {
        let (_prometheus, upstream) = prometheus(s, false, json!({})).await?;
        let proxy = TcpListener::bind((s.address(2), 9091)).await?;
        let url = format!("http://{}", proxy.local_addr()?);
        tokio::task::spawn_local(demand_token(proxy, upstream));
        s.apply_policy("all", &gate(&url, "ALERTS", "")).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "GateClosed", "401").await?;
        s.kubectl("create secret generic token --from-literal=token=sesame").await?;
        s.apply_policy("all", &gate(&url, "ALERTS", "secretName: token")).await?;
        s.wait_for_all_on(NEW).await
    })
}

/// Creates the suspended CronJob of a hook. `behaviour` is what its pod does, as [`Workload::with_behavior`] takes it.
pub async fn hook(s: &Sandbox, name: &str, behaviour: &str) -> Result<()> {
    let job: Value = serde_json::from_str(&Workload::job(name, 100).with_behavior(behaviour).manifest())?;
    let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": job["items"][0]["spec"]}});
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec});
    s.apply(&cron_job.to_string()).await?;
    Ok(())
}

#[test]
fn hooks_run_around_each_update_with_the_nodes_name() -> Result<()> {
    scenario(2).run(async |s| {
        hold(s, "node-2").await?;
        hook(s, "noout", "lingers").await?;
        s.apply_policy("all", "{hooks: {beforeDrain: [noout], afterReboot: [smoke]}}").await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "GateClosed", "hook smoke is not a suspended CronJob").await?;
        hook(s, "smoke", "lingers").await?;

        for (name, cordoned, reboots) in [("noout", false, [0, 0]), ("smoke", true, [1, 0])] {
            s.until("the hook runs", |view| view.ready_pods(name) == 1 && view.has_reason("node-1", "Updating", name))
                .await?;
            assert_eq!(s.view().is_cordoned("node-1"), cordoned);
            assert_eq!(s.reboots(), reboots);
            let variables: Vec<Value> =
                s.view().pods_of(name).map(|pod| pod["spec"]["containers"][0]["env"].clone()).collect();
            assert_eq!(variables, [json!([{"name": "NODE_NAME", "value": "node-1"}])]);
            s.kubectl(&format!("annotate pods -l app={name} sandbox/lingers-")).await?;
        }
        s.wait_for_version(&["node-1"], NEW).await
    })
}

/// The spec of a policy that selects one node. `fields` is YAML for the rest of the spec.
fn policy_for(node: &str, fields: &str) -> String {
    format!("{{nodeSelector: {{matchLabels: {{kubernetes.io/hostname: {node}}}}}, {fields}}}")
}

#[test]
fn a_hook_that_fails_or_is_overdue_fails_its_step() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        s.observer().halt_expected = true;
        hook(s, "broken", "fails").await?;
        hook(s, "endless", "lingers").await?;

        s.apply_policy("a", &policy_for("node-1", "hooks: {beforeDrain: [broken]}")).await?;
        s.apply_policy("b", &policy_for("node-2", "hooks: {beforeDrain: [endless]}, failure: {healthTimeout: 2s}"))
            .await?;
        s.apply_policy("c", &policy_for("node-3", "paused: true")).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "BackingOff", "hook broken (Job broken-").await?;
        s.wait_for_reason("node-2", "BackingOff", "took more than 2s").await?;
        assert!(s.observer().cordons.is_empty());

        s.apply_policy("c", &policy_for("node-3", "hooks: {afterReboot: [broken]}")).await?;
        s.wait_for_reason("node-3", "Unhealthy", "hook broken").await?;
        s.until("the release is halted", |view| view.is_halted(NEW)).await
    })
}

#[test]
fn a_cancelled_update_is_undone_by_its_hook_and_a_failure_of_that_is_reported() -> Result<()> {
    scenario(1).run(async |s| {
        hook(s, "set", "lingers").await?;
        hook(s, "unset", "lingers").await?;
        hook(s, "broken", "fails").await?;
        s.apply_policy("all", "{hooks: {beforeDrain: [set], afterCancel: [unset, broken]}}").await?;
        s.deploy(anchor("node-1")).await?;
        s.publish(NEW)?;
        s.until("the first hook runs", |view| view.ready_pods("set") == 1).await?;
        s.kubectl("annotate pods -l app=set sandbox/lingers-").await?;
        wait_until_anchor_is_evicted(s).await?;

        hold(s, "node-1").await?;
        s.until("the undoing hook runs", |view| view.ready_pods("unset") == 1).await?;
        s.wait_for_reason("node-1", "Updating", "running hook unset").await?;
        assert!(!s.view().is_cordoned("node-1"));
        s.kubectl("annotate pods -l app=unset sandbox/lingers-").await?;

        s.wait_for_reason("node-1", "Held", "").await?;
        s.poll("the failure is an Event", async || {
            let described = s.kubectl("describe node node-1").await?;
            Ok(described.contains("AfterCancelFailed") && described.contains("hook broken"))
        })
        .await?;
        assert_eq!(s.reboots(), [0]);
        release_anchor(s).await
    })
}
