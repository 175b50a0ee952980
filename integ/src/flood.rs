//! What a caller with no token can send to an apiserver: its address goes in, and an error comes out if a probe or a
//! conversion is held up meanwhile. Whoever calls this looks at the apiserver's memory.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::join_all, stream};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use reqwest::{Body, Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinSet};

/// A request that is held up waits for the 20 seconds after which the apiserver gives a body up.
const NOT_HELD_UP: Duration = Duration::from_secs(15);
const MIB: usize = 1 << 20;
const CONVERT: &str = "/crdconvert";
const VALIDATE: &str = "/validate-policy";

struct Caller {
    http: Client,
    address: SocketAddr,
}

/// Sends bodies that are costly to parse, bodies that never end, and requests whose answers it never reads.
pub async fn send(address: SocketAddr) -> Result<()> {
    service::crypto();
    let http = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).pool_max_idle_per_host(0).build()?;
    let caller = Caller { http, address };

    let mut unread = Vec::new();
    let long = shadow(json!({"note": "x".repeat(200 << 10)}));
    let largest = Bytes::from(conversion(&vec![long; 300].join(",")));
    for _ in 0..4 {
        unread.push(caller.post(CONVERT, largest.clone()).send().await?.error_for_status()?);
    }
    caller.is_served().await.context("with answers left unread")?;

    let objects = |bytes: usize| format!("[{}0]", r#"{"":0},"#.repeat(bytes / 7));
    let annotated =
        |bytes| shadow(json!({"brupop.bottlerocket.aws/conversion": format!(r#"{{"a":{}}}"#, objects(bytes))}));
    let review = |bytes| format!(r#"{{"request":{{"object":{{"spec":{}}}}}}}"#, objects(bytes));
    for (route, body) in [
        (CONVERT, conversion(&objects(8 * MIB))),
        (CONVERT, conversion(&vec![objects(100_000); 80].join(","))),
        (CONVERT, conversion(&annotated(MIB))),
        (CONVERT, conversion(&annotated(180_000))),
        (VALIDATE, review(4 * MIB - 100)),
        (VALIDATE, review(100_000)),
    ] {
        let body = Bytes::from(body);
        // Any answer will do, and so will a connection that is closed.
        let answers = join_all((0..8).map(|_| caller.post(route, body.clone()).send()));
        tokio::join!(answers, caller.is_served()).1.context("among bodies that are costly to parse")?;
    }

    for (count, sent) in [(300, 0), (300, 200 << 10), (12, 40 * MIB)] {
        let _open = caller.leave_unfinished(count, sent).await;
        caller.is_served().await.with_context(|| format!("with {count} bodies that stop after {sent} bytes"))?;
    }
    Ok(())
}

impl Caller {
    fn post(&self, route: &str, body: impl Into<Body>) -> RequestBuilder {
        self.http.post(format!("https://{}{route}", self.address)).body(body)
    }

    /// Fails unless a probe and a conversion are answered promptly.
    async fn is_served(&self) -> Result<()> {
        let probe = self.http.get(format!("https://{}/ping", self.address));
        probe.timeout(NOT_HELD_UP).send().await?.error_for_status()?;
        let answer = self.post(CONVERT, conversion(&shadow(json!({})))).timeout(NOT_HELD_UP).send().await?;
        let answer: Value = answer.json().await?;
        ensure!(answer["response"]["result"]["status"] == "Success", "the conversion failed: {answer}");
        Ok(())
    }

    /// Declares the largest body on so many connections, and sends only a part. They close when the result is dropped.
    async fn leave_unfinished(&self, count: usize, sent: usize) -> JoinSet<()> {
        let mut open = JoinSet::new();
        let piece = Bytes::from(vec![b' '; 8 << 10]);
        for _ in 0..count {
            // The receiver wakes when the part has been sent, or the request has ended.
            let (done, mut is_done) = mpsc::channel::<()>(1);
            let pieces = stream::repeat(piece.clone()).take(sent / piece.len()).map(Frame::data);
            let silence = stream::once(async move {
                drop(done);
                std::future::pending().await
            });
            let body = Body::wrap(StreamBody::new(pieces.chain(silence).map(Ok::<_, Infallible>)));
            let request = self.post(CONVERT, body).header("Content-Length", 64 * MIB).send();
            open.spawn(async { drop(request.await) });
            is_done.recv().await;
        }
        open
    }
}

fn shadow(annotations: Value) -> String {
    let metadata = json!({"name": "brs-a", "annotations": annotations});
    json!({"apiVersion": "brupop.bottlerocket.aws/v2", "metadata": metadata, "spec": {"state": "Idle"}}).to_string()
}

/// A request to convert these objects, which are JSON with commas between them.
fn conversion(objects: &str) -> String {
    format!(r#"{{"request":{{"uid":"u","desiredAPIVersion":"brupop.bottlerocket.aws/v1","objects":[{objects}]}}}}"#)
}
