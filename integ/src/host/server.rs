//! Serves a host on a Unix socket, and lets time pass for it.

use std::rc::Rc;

use anyhow::Result;
use tokio::{net::UnixListener, time::sleep};

use super::{Command, Reply, Started, http::converse};
use crate::{cluster::Cluster, kubelet::Machine, observer};

/// Serves until it is dropped.
pub(crate) async fn serve(cluster: Rc<Cluster>, machine: Rc<Machine>) -> Result<()> {
    let mut dead = machine.socket_dead.subscribe();
    loop {
        dead.wait_for(|dead| !dead).await?;
        let _ = std::fs::remove_file(&machine.socket);
        let listener = UnixListener::bind(&machine.socket)?;
        loop {
            let stream = tokio::select! {
                accepted = listener.accept() => accepted?.0,
                _ = dead.wait_for(|dead| *dead) => break,
            };
            let (shared, machine) = (cluster.clone(), machine.clone());
            tokio::task::spawn_local(converse(stream, move |method, target, content_type, body| {
                let reply = machine.host.borrow_mut().request_with(method, target, content_type, body);
                deliver(&shared, &machine, reply)
            }));
        }
    }
}

/// Starts the work that a reply announces, and returns the reply unless it is lost.
fn deliver(cluster: &Rc<Cluster>, machine: &Rc<Machine>, reply: Reply) -> Option<Reply> {
    machine.requests.set(machine.requests.get() + 1);
    if let Some(started) = reply.started {
        cluster.spawn(work(cluster.clone(), machine.clone(), started));
        cluster.changed();
    }
    let lost = reply.started == Some(Started::Reboot) && machine.host.borrow().faults.loses_reboot_reply;
    (!lost).then_some(reply)
}

async fn work(cluster: Rc<Cluster>, machine: Rc<Machine>, started: Started) -> Result<()> {
    let (pace, boots) = (cluster.pace, machine.host.borrow().boots);
    match started {
        Started::Apply => {
            sleep(pace.apply_settings).await;
            machine.host.borrow_mut().apply_settings();
        }
        Started::Command(command) => {
            let duration = pace.of(command);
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
