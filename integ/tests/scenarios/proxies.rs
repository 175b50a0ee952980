//! The plugin reaches Kubernetes through an HTTP or a SOCKS5 proxy.

use std::{cell::Cell, ffi::OsString, fs, net::Ipv4Addr};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::prelude::*;

type Client = BufReader<TcpStream>;

/// A proxy of both kinds that leads only to the sandbox's kube-apiserver, and counts its tunnels.
async fn proxy(listener: TcpListener, api_server: Ipv4Addr, tunnels: &Cell<usize>) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        let mut client = BufReader::new(stream);
        if client.fill_buf().await?.starts_with(&[5]) {
            accept_socks5(&mut client, api_server).await?;
        } else {
            accept_http(&mut client, api_server).await?;
        }
        let mut server = TcpStream::connect((api_server, 6443)).await?;
        tunnels.set(tunnels.get() + 1);
        tokio::task::spawn_local(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
    }
}

async fn accept_http(client: &mut Client, api_server: Ipv4Addr) -> Result<()> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        let bytes_read = client.read_line(&mut request).await?;
        if bytes_read == 0 {
            break;
        }
    }
    assert_contains(request, &format!("CONNECT {api_server}:6443"));
    Ok(client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?)
}

/// The handshake of RFC 1928, with no authentication.
async fn accept_socks5(client: &mut Client, api_server: Ipv4Addr) -> Result<()> {
    let mut greeting = [0; 2];
    client.read_exact(&mut greeting).await?;
    let mut methods = vec![0; greeting[1].into()];
    client.read_exact(&mut methods).await?;
    client.write_all(&[5, 0]).await?;

    let mut request = [0; 10];
    client.read_exact(&mut request).await?;
    assert_eq!(request[4..8], api_server.octets());
    Ok(client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?)
}

#[test]
fn the_plugin_works_through_the_proxy_of_a_variable_or_a_kubeconfig() -> Result<()> {
    scenario(1).run(async |s| {
        let listener = TcpListener::bind((s.address(3), 0)).await?;
        let mut proxy_settings = Vec::new();
        for scheme in ["http", "socks5"] {
            let url = format!("{scheme}://{}", listener.local_addr()?);
            let mut kubeconfig: Value = serde_json::from_slice(&fs::read(s.path("kubeconfig"))?)?;
            kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(url);
            fs::write(s.path(scheme), kubeconfig.to_string())?;
            proxy_settings.push(("HTTPS_PROXY", OsString::from(&url)));
            proxy_settings.push(("KUBECONFIG", s.path(scheme).into_os_string()));
        }

        let tunnels = Cell::new(0);
        let run_plugin = async {
            for (variable, value) in &proxy_settings {
                let output = s.plugin()?.env(variable, value).arg("status").output().await?;
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                assert_ne!(tunnels.take(), 0, "{variable}={}", value.display());
            }
            Ok(())
        };
        tokio::select! {
            failed = proxy(listener, s.address(1), &tunnels) => failed,
            done = run_plugin => done,
        }
    })
}
