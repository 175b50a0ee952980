//! Gates, against a real Prometheus, and hooks.

use std::{cell::Cell, net::SocketAddr, process::Stdio, rc::Rc};

use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Child,
};

use crate::prelude::*;

/// Starts a Prometheus. With `tls`, the Secret `prometheus` holds its authority.
pub async fn prometheus(s: &Sandbox, tls: bool, config: Value) -> Result<(Child, SocketAddr)> {
    let address = SocketAddr::from((s.address(2), 9090));
    let mut web = json!({});
    if tls {
        let issued = rcgen::generate_simple_self_signed([address.ip().to_string()])?;
        std::fs::write(s.path("prometheus.crt"), issued.cert.pem())?;
        std::fs::write(s.path("prometheus.key"), issued.signing_key.serialize_pem())?;
        web["tls_server_config"] = json!({"cert_file": "prometheus.crt", "key_file": "prometheus.key"});
        s.kubectl(&format!(
            "create secret generic prometheus --from-file=ca.crt={}",
            s.path("prometheus.crt").display()
        ))
        .await?;
    }
    std::fs::write(s.path("prometheus.yml"), config.to_string())?;
    std::fs::write(s.path("web.yml"), web.to_string())?;
    let mut command = tokio::process::Command::new(brupop_integ::tool("prometheus")?);
    command.args([
        "--config.file=prometheus.yml",
        "--web.config.file=web.yml",
        &format!("--web.listen-address={address}"),
    ]);
    Ok((command.current_dir(s.path("")).stderr(Stdio::null()).kill_on_drop(true).spawn()?, address))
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

pub fn gate(url: &str, query: &str, more: &str) -> String {
    format!("{{gates: {{prometheus: [{{name: no-pages, url: '{url}', query: '{query}', {more}}}]}}}}")
}

#[test]
fn a_prometheus_gate_holds_while_it_cannot_be_read_or_returns_a_series() -> Result<()> {
    scenario(1).run(async |s| {
        let url = format!("http://{}:9090", s.address(2));
        s.policy("all", &gate(&url, "vector(1)", "")).await?;
        s.publish(NEW)?;
        s.says("node-1", "GateClosed", "gate no-pages is closed: it cannot be read").await?;
        let target = SocketAddr::from((s.address(3), 9100));
        let job = json!({"job_name": "app", "static_configs": [{"targets": [target.to_string()]}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        let _running = prometheus(s, false, config).await?;
        s.says("node-1", "GateClosed", "the query returns").await?;
        s.policy("all", &gate(&url, "ALERTS{", "")).await?;
        s.says("node-1", "GateClosed", "parse error").await?;

        // This gate opens with no change in the cluster, once Prometheus can scrape its target.
        s.policy("all", &gate(&url, "absent(up == 1)", "")).await?;
        s.says("node-1", "GateClosed", "the query returns").await?;
        let listener = TcpListener::bind(target).await?;
        tokio::task::spawn_local(serve(listener, "text/plain; version=0.0.4", Rc::new(Cell::new("alive 1\n"))));
        s.all_run(NEW).await
    })
}

#[test]
fn a_gate_takes_its_authority_from_a_secret() -> Result<()> {
    scenario(1).set("gates.secrets", json!(["prometheus"])).run(async |s| {
        let (_running, address) = prometheus(s, true, json!({})).await?;
        s.policy("all", &gate(&format!("https://{address}"), "ALERTS", "secretName: another")).await?;
        s.publish(NEW)?;
        s.says("node-1", "GateClosed", "gates.secrets").await?;
        s.policy("all", &gate(&format!("https://{address}"), "ALERTS", "")).await?;
        s.says("node-1", "GateClosed", "certificate").await?;
        s.policy("all", &gate(&format!("https://{address}"), "ALERTS", "secretName: prometheus")).await?;
        s.all_run(NEW).await
    })
}

/// Prometheus itself knows no bearer tokens; a proxy in front of it does.
async fn demand_token(listener: TcpListener, upstream: SocketAddr) -> Result<()> {
    loop {
        let mut inbound = BufReader::new(listener.accept().await?.0);
        let mut head = String::new();
        while inbound.read_line(&mut head).await? > 2 {}
        if !head.contains("Bearer sesame\r\n") {
            inbound.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n").await?;
        } else if let Ok(mut outbound) = TcpStream::connect(upstream).await {
            outbound.write_all(head.as_bytes()).await?;
            let _ = tokio::io::copy_bidirectional(&mut inbound, &mut outbound).await;
        }
    }
}

#[test]
fn a_gate_takes_its_bearer_token_from_a_secret() -> Result<()> {
    scenario(1).set("gates.secrets", json!(["token"])).run(async |s| {
        let ((_running, upstream), proxy) =
            (prometheus(s, false, json!({})).await?, TcpListener::bind((s.address(2), 9091)).await?);
        let url = format!("http://{}", proxy.local_addr()?);
        tokio::task::spawn_local(demand_token(proxy, upstream));
        s.policy("all", &gate(&url, "ALERTS", "")).await?;
        s.publish(NEW)?;
        s.says("node-1", "GateClosed", "401").await?;
        s.kubectl("create secret generic token --from-literal=token=sesame").await?;
        s.policy("all", &gate(&url, "ALERTS", "secretName: token")).await?;
        s.all_run(NEW).await
    })
}

#[test]
fn a_blocking_pod_and_a_hold_keep_only_their_own_node() -> Result<()> {
    scenario(3).run(async |s| {
        s.deploy(Workload::job("backup", 0).on("node-1").that("lingers")).await?;
        s.kubectl("annotate node node-2 brupop.bottlerocket.aws/hold=debugging").await?;
        s.policy("all", "{gates: {blockingPods: [{matchLabels: {app: backup}}]}}").await?;
        s.publish(NEW)?;
        s.run(&["node-3"], NEW).await?;
        s.says("node-1", "GateClosed", "pod default/backup-").await?;
        s.says("node-2", "Held", "debugging").await?;
        assert_eq!(s.reboots(), [0, 0, 1]);
        s.kubectl("annotate -n default pods -l app=backup sandbox/lingers-").await?;
        unhold(s).await?;
        s.all_run(NEW).await
    })
}

/// Defines a hook whose pod has this habit.
pub async fn hook(s: &Sandbox, name: &str, habit: &str) -> Result<()> {
    let job: Value = serde_json::from_str(&Workload::job(name, 100).that(habit).manifest())?;
    let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": job["items"][0]["spec"]}});
    s.apply(&json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}).to_string())
        .await
        .map(drop)
}

#[test]
fn hooks_run_around_each_update_with_the_nodes_name() -> Result<()> {
    scenario(2).run(async |s| {
        hold(s, "node-2").await?;
        hook(s, "noout", "lingers").await?;
        s.policy("all", "{hooks: {beforeDrain: [noout], afterReboot: [smoke]}}").await?;
        s.publish(NEW)?;
        s.says("node-1", "GateClosed", "hook smoke is not a suspended CronJob").await?;
        hook(s, "smoke", "lingers").await?;

        for (name, cordoned, reboots) in [("noout", false, [0, 0]), ("smoke", true, [1, 0])] {
            s.until("the hook runs", |view| view.ready(name) == 1 && view.says("node-1", "Updating", name)).await?;
            assert_eq!((s.view().is_cordoned("node-1"), s.reboots()), (cordoned, reboots.to_vec()));
            let variables =
                s.view().pods_of(name).map(|pod| pod["spec"]["containers"][0]["env"].clone()).collect::<Vec<_>>();
            assert_eq!(variables, [json!([{"name": "NODE_NAME", "value": "node-1"}])]);
            s.kubectl(&format!("annotate pods -l app={name} sandbox/lingers-")).await?;
        }
        s.run(&["node-1"], NEW).await
    })
}

#[test]
fn a_hook_that_fails_or_is_overdue_fails_its_step() -> Result<()> {
    scenario(3).limit(3).run(async |s| {
        s.observer().halt_expected = true;
        hook(s, "broken", "fails").await?;
        hook(s, "endless", "lingers").await?;
        let only =
            |node, rest| format!("{{nodeSelector: {{matchLabels: {{kubernetes.io/hostname: {node}}}}}, {rest}}}");
        s.policy("a", &only("node-1", "hooks: {beforeDrain: [broken]}")).await?;
        s.policy("b", &only("node-2", "hooks: {beforeDrain: [endless]}, failure: {healthTimeout: 2s}")).await?;
        s.policy("c", &only("node-3", "paused: true")).await?;
        s.publish(NEW)?;
        s.says("node-1", "BackingOff", "hook broken (Job broken-").await?;
        s.says("node-2", "BackingOff", "took more than 2s").await?;
        assert!(s.observer().cordons.is_empty());

        s.policy("c", &only("node-3", "hooks: {afterReboot: [broken]}")).await?;
        s.says("node-3", "Unhealthy", "hook broken").await?;
        s.until("the release is halted", |view| view.is_halted(NEW)).await
    })
}
