//! Serves a host on a Unix socket, and lets time pass for it.

use std::{io, rc::Rc};

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::UnixListener, time::sleep};

use super::{Command, Started};
use crate::{cluster::Cluster, kubelet::Machine, observer};

/// Serves until it is dropped.
pub(crate) async fn serve(cluster: Rc<Cluster>, machine: Rc<Machine>) -> Result<()> {
    loop {
        cluster.wait(|| !machine.host.borrow().faults.socket_dead).await;
        let _ = std::fs::remove_file(&machine.socket);
        let listener = UnixListener::bind(&machine.socket)?;
        loop {
            let stream = tokio::select! {
                accepted = listener.accept() => accepted?.0,
                () = cluster.wait(|| machine.host.borrow().faults.socket_dead) => break,
            };
            let (shared, machine) = (cluster.clone(), machine.clone());
            let service = service_fn(move |request| answer(shared.clone(), machine.clone(), request));
            cluster.spawn(async {
                http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.or(Ok(()))
            });
        }
    }
}

async fn answer(
    cluster: Rc<Cluster>,
    machine: Rc<Machine>,
    request: Request<Incoming>,
) -> io::Result<Response<String>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let reply = machine.host.borrow_mut().request(head.method.as_str(), target, &body);
    machine.requests.set(machine.requests.get() + 1);
    if let Some(started) = reply.started {
        cluster.spawn(work(cluster.clone(), machine.clone(), started));
        cluster.changed();
    }
    if reply.started == Some(Started::Reboot) && machine.host.borrow().faults.loses_reboot_reply {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    let content_type = if reply.code == 200 { "application/json" } else { "text/plain" };
    Response::builder()
        .status(reply.code)
        .header("Content-Type", content_type)
        .body(reply.body)
        .map_err(io::Error::other)
}

async fn work(cluster: Rc<Cluster>, machine: Rc<Machine>, started: Started) -> Result<()> {
    let (pace, boots) = (cluster.pace, machine.host.borrow().boots);
    match started {
        Started::Apply => {
            sleep(pace.apply_settings).await;
            machine.host.borrow_mut().apply_settings();
        }
        Started::Command(command) => {
            let duration = match command {
                Command::Refresh => pace.refresh,
                Command::Prepare => pace.download,
                Command::Activate | Command::Deactivate => pace.activate,
            };
            if command == Command::Prepare {
                cluster.observer.borrow_mut().download_began();
            }
            if command == Command::Activate {
                tokio::join!(sleep(duration), observer::check_drained(&cluster, &machine.name, "activated its image"));
            } else {
                sleep(duration).await;
            }
            cluster.wait(|| command != Command::Prepare || !machine.host.borrow().faults.download_stalls).await;
            if machine.host.borrow().boots == boots {
                machine.host.borrow_mut().finish(&cluster.repository.borrow());
            }
        }
        Started::Reboot => {
            observer::check_drained(&cluster, &machine.name, "rebooted").await;
            cluster.wait(|| !machine.host.borrow().faults.shutdown_stalls).await;
            machine.restart(&cluster).await?;
        }
    }
    cluster.changed();
    Ok(())
}
