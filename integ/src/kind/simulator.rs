//! The programs that run inside the kind cluster: the simulated host on each worker, and the workloads' containers.
//!
//! The agent's requests go in, and the host's state comes out in the shared folder. A host only records that it is to
//! reboot; the suite then restarts the worker's container.

use std::{
    cell::RefCell,
    fs,
    os::unix::fs::{PermissionsExt, chown},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, ensure};
use service::http::{Page, listen, serve};
use tokio::{net::UnixListener, task::spawn_local, time::sleep};

use super::store::Store;
use crate::{
    OLD, Pace,
    host::{Defect, Host, Started, http::serve_connection},
};

const SOCKET: &str = "/run/api.sock";
/// Bottlerocket's group `api`.
const API_GROUP: u32 = 274;

fn hostname() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/hostname")?.trim().into())
}

/// Boots the host, and has the kubelet report its version.
pub fn boot() -> Result<()> {
    let store = Store::on_node();
    let name = hostname()?;
    let host = match store.host(&name) {
        Ok(mut host) => {
            host.boot(&store.repository()?);
            host
        }
        // The host has no file before its first boot.
        Err(_) => Host::new(&name, OLD.parse()?),
    };
    fs::write("/etc/os-release", format!("ID=bottlerocket\nPRETTY_NAME=\"{}\"\n", host.os_image()))?;
    store.save_host(&host)
}

/// Serves the host's API, to root and to the socket's group alone.
pub async fn host() -> Result<()> {
    let host = Store::on_node().host(&hostname()?)?;
    let host = Rc::new(RefCell::new(host));
    let listener = UnixListener::bind(SOCKET)?;
    chown(SOCKET, Some(0), Some(API_GROUP))?;
    fs::set_permissions(SOCKET, fs::Permissions::from_mode(0o660))?;
    loop {
        let (stream, _) = listener.accept().await?;
        let host = host.clone();
        spawn_local(serve_connection(stream, move |method, target, content_type, body| {
            let reply = host.borrow_mut().request_with(method, target, content_type, body);
            if let Some(started) = reply.started {
                let host = host.clone();
                spawn_local(async move {
                    if let Err(error) = finish_work(host, started).await {
                        eprintln!("{error:#}");
                    }
                });
            }
            Some(reply)
        }));
    }
}

/// Finishes the work that a request has started, and saves the host.
async fn finish_work(host: Rc<RefCell<Host>>, started: Started) -> Result<()> {
    let store = Store::on_node();
    match started {
        Started::Apply => host.borrow_mut().apply_settings(),
        Started::Command(command) => {
            sleep(Pace::FAST.of(command)).await;
            host.borrow_mut().finish(&store.repository()?);
        }
        Started::Reboot => {}
    }
    store.save_host(&host.borrow())
}

/// Runs a DaemonSet's container until it is told to stop. It fails at once on a release on which DaemonSets crash.
pub async fn daemon(node: &str) -> Result<()> {
    let store = Store::on_node();
    let version = store.host(node)?.version;
    let defect = store.repository()?.defect(&version);
    ensure!(defect != Some(Defect::DaemonsCrash), "cannot run on {version}");
    web(Duration::ZERO).await
}

/// Answers on port 8080. A Service goes on sending requests for a moment after a pod is told to stop, so the server
/// stays up for `linger` after that.
pub async fn web(linger: Duration) -> Result<()> {
    serve(listen(None, 8080)?, async |_| Page::Probe(true))?;
    service::terminated().await?;
    sleep(linger).await;
    Ok(())
}

/// Calls `url` twenty times a second, each time on a new connection and with no second try.
pub async fn client(url: &str) -> Result<()> {
    service::crypto();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(10)).build()?;
    loop {
        match http.get(url).send().await.and_then(reqwest::Response::error_for_status) {
            Ok(_) => println!("ok"),
            Err(error) => println!("failed at {}: {}", service::now(), service::describe(&error)),
        }
        sleep(Duration::from_millis(50)).await;
    }
}
