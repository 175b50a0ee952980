//! What runs inside the kind cluster. A host only notes that it is to reboot; the suite then restarts its container.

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
    host::{Defect, Host, Started, http::converse},
};

const SOCKET: &str = "/run/api.sock";
/// Bottlerocket's group `api`.
const API_GROUP: u32 = 274;

fn own_name() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/hostname")?.trim().into())
}

/// Boots the host, and has the kubelet report its version.
pub fn boot() -> Result<()> {
    let (store, name) = (Store::on_node(), own_name()?);
    let host = match store.host(&name) {
        Ok(mut host) => {
            host.boot(&store.repository()?);
            host
        }
        Err(_) => Host::new(&name, OLD.parse()?),
    };
    fs::write("/etc/os-release", format!("ID=bottlerocket\nPRETTY_NAME=\"{}\"\n", host.os_image()))?;
    store.save_host(&host)
}

/// Serves the host's API, to root and to the socket's group alone.
pub async fn host() -> Result<()> {
    let host = Rc::new(RefCell::new(Store::on_node().host(&own_name()?)?));
    let listener = UnixListener::bind(SOCKET)?;
    chown(SOCKET, Some(0), Some(API_GROUP))?;
    fs::set_permissions(SOCKET, fs::Permissions::from_mode(0o660))?;
    loop {
        let host = host.clone();
        spawn_local(converse(listener.accept().await?.0, move |method, target, content_type, body| {
            let reply = host.borrow_mut().request_with(method, target, content_type, body);
            if let Some(started) = reply.started {
                let work = work(host.clone(), started);
                spawn_local(async { work.await.inspect_err(|error| eprintln!("{error:#}")) });
            }
            Some(reply)
        }));
    }
}

async fn work(host: Rc<RefCell<Host>>, started: Started) -> Result<()> {
    let store = Store::on_node();
    match started {
        Started::Apply => host.borrow_mut().apply_settings(),
        Started::Command(command) => {
            sleep(Pace::BRISK.of(command)).await;
            host.borrow_mut().finish(&store.repository()?);
        }
        Started::Reboot => {}
    }
    store.save_host(&host.borrow())
}

/// Runs until it is told to stop, unless the node's release is one on which DaemonSets crash.
pub async fn daemon(node: &str) -> Result<()> {
    let store = Store::on_node();
    let version = store.host(node)?.version;
    ensure!(store.repository()?.defect(&version) != Some(Defect::DaemonsCrash), "cannot run on {version}");
    web(Duration::ZERO).await
}

/// Answers on port 8080. A Service goes on sending for a moment after a pod is told to stop, hence the `linger`.
pub async fn web(linger: Duration) -> Result<()> {
    serve(listen(None, 8080)?, |_| Page::Probe(true))?;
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
