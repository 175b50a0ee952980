//! The agent's loop: observe, let the machine decide, and do as it says.

use std::{cell::Cell, rc::Rc};

use anyhow::Context;
use models::{
    protocol::{self, DrainRequest},
    shadow::BottlerocketShadowStatus,
    time::{Span, Time},
};
use reqwest::Method;
use serde::de::IgnoredAny;
use service::{
    RetryBackoff, describe,
    http::{self, Page},
    now,
    traces::Trace,
};

use crate::{
    Settings,
    apiserver::Apiserver,
    host::{Command, HostClient, HostError},
    machine::{Action, Agent, Outcome, Timing},
    watches::{View, Watches},
};

/// When the host's API restarts it makes a new socket, and only a new container gets to see that.
const RESTART_FOR_SOCKET: Span = Span::minutes(5);

#[derive(Default)]
struct Probes {
    ready: Cell<bool>,
    socket_dead_since: Cell<Option<Time>>,
}

pub(crate) async fn run(settings: Settings) -> anyhow::Result<()> {
    if let Some(wait) =
        settings.exclude_from_lb_wait_time_in_sec.as_ref().filter(|wait| !["", "0"].contains(&wait.trim()))
    {
        tracing::warn!(
            "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC={wait} has no effect on the agent; set the chart's \
             exclude_from_lb_wait_time_in_sec, or a policy's drain.loadBalancerWait"
        );
    }
    let client = service::client::connect(settings.common.kubeconfig.as_deref()).await?;
    let host = HostClient::new(&settings.host_socket).context("cannot set up the client for the host")?;
    let mut apiserver = Apiserver::new(&settings, client.clone());
    let mut watches = Watches::start(&client, &settings.common.namespace, &settings.node_name);
    let probes = serve_probes(&settings)?;
    let (mut cluster_trouble, mut host_trouble) =
        (RetryBackoff::new("reach the apiserver"), RetryBackoff::new("use the host's API"));

    while watches.view.node.is_none() || !watches.view.shadow_known {
        wait_for_a_change(&mut watches).await;
    }
    let mut agent = resume(&watches.view);
    let (mut seen, mut running) = (View::default(), None);
    tracing::info!(node = settings.node_name, "started");

    loop {
        let observed = host.observe().await;
        match &observed {
            Ok(_) => host_trouble.succeeded(),
            Err(error) => drop(host_trouble.failed(&error.to_string())),
        }
        let dead = matches!(observed, Err(HostError::Unreachable(_)));
        probes.socket_dead_since.set(dead.then(|| probes.socket_dead_since.get().unwrap_or_else(now)));

        watches.catch_up();
        let view = watches.view.clone();
        let Some(node) = view.node.as_ref().filter(|_| view.fault().is_none()) else {
            wait_for_a_change(&mut watches).await;
            continue;
        };
        if view.status != seen.status || view.orders.spec.is_some() != seen.orders.spec.is_some() {
            agent.see_status(view.status.as_ref());
        }
        if let Some(saved) =
            node.saved.as_ref().filter(|saved| seen.node.as_ref().is_none_or(|n| n.saved.as_ref() != Some(saved)))
        {
            agent.see_saved(saved.clone());
        }
        let timing = Timing {
            check_interval: service::jittered(settings.update_check_interval),
            reboot_retry: settings.reboot_retry_interval,
        };
        let action = agent.next(&view.own_orders(), observed.as_ref(), timing, now());
        probes.ready.set(probes.ready.get() || agent.has_reported());
        log(&action);
        let trace = view
            .orders
            .spec
            .as_ref()
            .and_then(|spec| spec.order())
            .map(|order| Trace::of(&settings.node_name, &node.uid, &order.version));
        if !observed.as_ref().is_ok_and(|host| host.status.is_none())
            && let Some((trace, command, since)) = running.take()
        {
            Trace::span(&trace, &format!("host {command}"), since, now(), None);
        }
        match (trace, &action) {
            (Some(trace), Action::Run(command)) => running = Some((trace, command.name(), now())),
            // The reboot ends this process with no warning.
            (Some(_), Action::Reboot) => service::traces::flush().await,
            _ => {}
        }

        let uid = &node.uid;
        let outcome = match action {
            Action::Wait(_) if view.orders.spec.is_none() && node.managed => {
                let created = apiserver.call::<IgnoredAny>(uid, Method::POST, protocol::SHADOW, &()).await;
                if created.is_ok() {
                    wait(&mut watches, now() + Span::seconds(30)).await;
                }
                created.map(|_| None)
            }
            Action::Wait(until) => {
                wait(&mut watches, until).await;
                Ok(None)
            }
            Action::Report(status) => apiserver
                .call(uid, Method::PUT, protocol::SHADOW, &status)
                .await
                .map(|IgnoredAny| Some(Outcome::Reported)),
            Action::Save(saved) => {
                apiserver.call(uid, Method::PUT, protocol::HOST_SETTINGS, &saved).await.map(Outcome::Saved).map(Some)
            }
            Action::Forget(saved) => {
                apiserver.call(uid, Method::DELETE, protocol::HOST_SETTINGS, &saved).await.map(Outcome::Saved).map(Some)
            }
            Action::Drain(attempt) => {
                let request = DrainRequest { attempt };
                tokio::select! {
                    progress = apiserver.call(uid, Method::POST, protocol::ADVANCE_DRAIN, &request) => progress.map(Outcome::Drain).map(Some),
                    () = new_spec(&mut watches) => Ok(None),
                }
            }
            Action::Run(command) => Ok(Some(Outcome::Ran(command, host.run(command).await))),
            Action::Set(wanted) => Ok(Some(Outcome::Set(host.set(&wanted).await))),
            Action::Reboot => Ok(Some(Outcome::Reboot(host.reboot().await))),
        };
        match outcome {
            Ok(Some(outcome)) => {
                if matches!(outcome, Outcome::Reported | Outcome::Saved(_) | Outcome::Drain(_)) {
                    cluster_trouble.succeeded();
                }
                agent.learn(outcome, now());
            }
            Ok(None) => {}
            Err(error) => wait(&mut watches, now() + cluster_trouble.failed(&describe(error.as_ref()))).await,
        }
        seen = view;
    }
}

fn resume(view: &View) -> Agent {
    // With the kubelet's word for the version, a host that cannot be reached can still be reported.
    let from_node = view.node.as_ref().and_then(|node| node.version.as_ref()).map(BottlerocketShadowStatus::running);
    let status = view.status.clone().filter(|_| view.own_orders().spec.is_some());
    Agent::resume(status.or(from_node).as_ref(), now())
}

async fn wait_for_a_change(watches: &mut Watches) {
    if let Some(fault) = watches.view.fault() {
        tracing::warn!("the agent leaves its host as it is, since {fault}");
    }
    watches.changed().await;
}

async fn wait(watches: &mut Watches, until: Time) {
    tokio::select! {
        () = watches.changed() => {}
        () = service::sleep_until(Some(until)) => {}
    }
}

async fn new_spec(watches: &mut Watches) {
    let before = watches.view.orders.spec.clone();
    while watches.view.orders.spec == before {
        watches.changed().await;
    }
}

fn log(action: &Action) {
    match action {
        Action::Wait(_) => {}
        Action::Run(Command::Refresh) | Action::Drain(_) | Action::Save(_) | Action::Forget(_) => {
            tracing::debug!(?action)
        }
        Action::Run(command) => tracing::info!("asking the host to {}", command.name()),
        Action::Set(settings) => {
            tracing::info!(settings.version_lock, settings.ignore_waves, "changing the host's settings")
        }
        Action::Reboot => tracing::info!("asking the host to reboot"),
        Action::Report(status) => {
            match status.agent.as_ref().and_then(|report| report.progress.as_ref()?.failure.as_ref()) {
                Some(failure) => tracing::info!(cause = ?failure.cause, "giving up: {}", failure.message),
                None => tracing::debug!(?status, "reporting"),
            }
        }
    }
}

fn serve_probes(settings: &Settings) -> anyhow::Result<Rc<Probes>> {
    let probes = Rc::new(Probes::default());
    let shared = probes.clone();
    http::serve(http::listen(settings.common.bind_address, settings.probe_port)?, move |path| match path {
        "/healthz" => {
            Page::Probe(shared.socket_dead_since.get().is_none_or(|since| now() < since + RESTART_FOR_SOCKET))
        }
        "/readyz" => Page::Probe(shared.ready.get()),
        _ => Page::Missing,
    })?;
    Ok(probes)
}
