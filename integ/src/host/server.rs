//! Serves a sandbox's host on a Unix socket. The agent's requests go in and are answered at once. The work that they
//! start, such as a download or a reboot, ends later, at the scenario's pace.

use std::{fs, rc::Rc};

use anyhow::Result;
use tokio::{net::UnixListener, time::sleep};

use super::{Command, Reply, Started, http::serve_connection};
use crate::{
    cluster::Cluster,
    kubelet::{
        machine::{Machine, Power},
        node,
    },
};

/// Serves the host's API until the machine is removed from the cluster.
pub(crate) async fn serve(cluster: Rc<Cluster>, machine: Rc<Machine>) -> Result<()> {
    let mut power = machine.power.subscribe();
    tokio::select! {
        result = listen(&cluster, &machine) => result,
        _ = power.wait_for(|power| *power == Power::Removed) => Ok(()),
    }
}

/// Accepts connections, except while the fault `socket_dead` is set.
async fn listen(cluster: &Rc<Cluster>, machine: &Rc<Machine>) -> Result<()> {
    let mut socket_dead = machine.socket_dead.subscribe();
    loop {
        socket_dead.wait_for(|dead| !dead).await?;
        // An earlier listener leaves its file behind.
        fs::remove_file(&machine.socket).ok();
        let listener = UnixListener::bind(&machine.socket)?;
        loop {
            let (stream, _) = tokio::select! {
                accepted = listener.accept() => accepted?,
                _ = socket_dead.wait_for(|dead| *dead) => break,
            };
            let cluster = cluster.clone();
            let machine = machine.clone();
            tokio::task::spawn_local(serve_connection(stream, move |method, target, content_type, body| {
                let reply = machine.host.borrow_mut().request_with(method, target, content_type, body);
                deliver(&cluster, &machine, reply)
            }));
        }
    }
}

/// Starts the work that a reply announces. Returns the reply, unless a fault loses it.
fn deliver(cluster: &Rc<Cluster>, machine: &Rc<Machine>, reply: Reply) -> Option<Reply> {
    machine.requests.update(|count| count + 1);
    if let Some(started) = reply.started {
        cluster.spawn(finish_work(cluster.clone(), machine.clone(), started));
        cluster.notify_changed();
    }
    let is_lost = reply.started == Some(Started::Reboot) && machine.host.borrow().faults.loses_reboot_reply;
    if is_lost { None } else { Some(reply) }
}

async fn finish_work(cluster: Rc<Cluster>, machine: Rc<Machine>, started: Started) -> Result<()> {
    match started {
        Started::Apply => {
            sleep(cluster.pace.apply_settings).await;
            machine.host.borrow_mut().apply_settings();
        }
        Started::Command(command) => finish_command(&cluster, &machine, command).await,
        Started::Reboot => {
            check_drained(&cluster, &machine.name, "rebooted").await;
            cluster.wait_until(|| !machine.host.borrow().faults.shutdown_stalls).await;
            node::reboot(&cluster, &machine).await?;
        }
    }
    cluster.notify_changed();
    Ok(())
}

async fn finish_command(cluster: &Cluster, machine: &Machine, command: Command) {
    let boots_at_start = machine.boots();
    let duration = cluster.pace.of(command);
    match command {
        Command::Prepare => {
            cluster.observer.borrow_mut().download_began();
            sleep(duration).await;
            cluster.wait_until(|| !machine.host.borrow().faults.download_stalls).await;
        }
        Command::Activate => {
            tokio::join!(sleep(duration), check_drained(cluster, &machine.name, "activated its image"));
        }
        Command::Refresh | Command::Deactivate => sleep(duration).await,
    }
    // A command does not survive a reboot.
    if machine.boots() == boots_at_start {
        machine.host.borrow_mut().finish(&cluster.repository.borrow());
    }
}

/// Shows the observer the Node and its pods. They are read from kube-apiserver, because a watch might be behind.
async fn check_drained(cluster: &Cluster, name: &str, action: &str) {
    let node_path = format!("/api/v1/nodes/{name}");
    let pods_path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}");
    let get_node = cluster.request_with_retry("GET", &node_path, None);
    let list_pods = cluster.request_with_retry("GET", &pods_path, None);
    let (Ok(Some(node)), Ok(Some(pod_list))) = tokio::join!(get_node, list_pods) else { return };
    cluster.observer.borrow_mut().check_drained(&node, &pod_list, action);
}
