//! Tests the limits that the operator's apiserver puts on callers with no token. The address of a test's own apiserver
//! goes in, and an error comes out if a probe or a conversion is held up meanwhile. The test checks the apiserver's
//! memory itself.

mod pipeline;

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::join_all, stream};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use reqwest::{Body, Client, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::{
    net::{TcpSocket, TcpStream},
    sync::mpsc,
    task::JoinSet,
};

/// How long an ordinary request may take. One that is held up waits for the apiserver's body timeout, of 20 seconds.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const CONVERT: &str = "/crdconvert";
const SHADOW_VERSION: &str = "brupop.bottlerocket.aws/v2";
const VALIDATE: &str = "/validate-policy";
/// This many large shadows are nearly as many bytes as the apiserver accepts.
const MOST_LARGE_SHADOWS: usize = 300;
/// The shadows of the largest fleet.
const FLEET_SIZE: usize = 5000;

struct Caller {
    http: Client,
    address: SocketAddr,
}

/// Sends requests whose responses it never reads, bodies that are costly to parse, and bodies that never end.
pub async fn send(address: SocketAddr) -> Result<()> {
    let caller = Caller::new(address, None)?;

    // These responses stay unread until the end of the flood.
    let _unread = caller.leave_responses_unread().await?;
    caller.ensure_served().await.context("with answers left unread")?;

    caller.send_costly(CONVERT, conversion_review(&tiny_objects(8 * MIB))).await?;
    caller.send_costly(CONVERT, conversion_review(&vec![tiny_objects(100_000); 80].join(","))).await?;
    caller.send_costly(CONVERT, conversion_review(&shadow_with_costly_annotation(MIB))).await?;
    caller.send_costly(CONVERT, conversion_review(&shadow_with_costly_annotation(180_000))).await?;
    caller.send_costly(VALIDATE, costly_admission_review(4 * MIB - 100)).await?;
    caller.send_costly(VALIDATE, costly_admission_review(100_000)).await?;

    let pipelined = pipeline::send(address, 7, CONVERT, &large_review(60)).await?;
    caller.ensure_served().await.context("with requests pipelined and their answers unread")?;
    drop(pipelined);

    caller.send_unfinished(300, 0).await?;
    caller.send_unfinished(300, 200 * KIB).await?;
    caller.send_unfinished(12, 40 * MIB).await
}

/// Floods the apiserver from the address `flooder`, while the address `bystander` has the shadows of the largest fleet
/// converted.
pub async fn send_beside_conversions(address: SocketAddr, flooder: IpAddr, bystander: IpAddr) -> Result<()> {
    let flood = Caller::new(address, Some(flooder))?;
    let bystander = Caller::new(address, Some(bystander))?;
    let fleet =
        Bytes::from(conversion_review(&vec![shadow(json!({"note": "x".repeat(6 * KIB)})); FLEET_SIZE].join(",")));

    // The bystander's connection and answer are older than all of the flood's.
    let unread = bystander.post(CONVERT, fleet.clone()).send().await?;
    let silent = connect_silently(address, flooder, 600).await?;
    bystander.ensure_served().await.context("among connections that begin no handshake")?;
    let still_open = silent.iter().filter(|stream| !matches!(stream.try_read(&mut [0]), Ok(0))).count();
    ensure!(still_open < 256, "{still_open} connections that begin no handshake are still open");
    flood.send_unfinished(300, 200 * KIB).await?;
    flood.send_unfinished(12, 40 * MIB).await?;
    ensure_fleet_converted(unread).await.context("with its answer unread during the flood")?;

    // The flood's conversions are twice the size of the bystander's, and go on until that one is done.
    let largest = Bytes::from(large_review(MOST_LARGE_SHADOWS));
    let repeat_largest = async || {
        loop {
            // Any response to the flood will do, and so will a closed connection.
            drop(flood.post(CONVERT, largest.clone()).send().await);
        }
    };
    let conversion = async { ensure_fleet_converted(bystander.post(CONVERT, fleet).send().await?).await };
    tokio::select! {
        converted = conversion => converted.context("among the largest conversions"),
        _ = join_all([repeat_largest(), repeat_largest(), repeat_largest()]) => Ok(()),
    }
}

/// Floods the apiserver from each of the addresses `flooders`, while the first of them has the shadows of the largest
/// fleet converted, as the control plane would. `metadata` is that of a shadow which exists.
pub async fn send_beside_the_control_plane(address: SocketAddr, flooders: &[IpAddr], metadata: &Value) -> Result<()> {
    let floods = flooders.iter().map(|flooder| Caller::new(address, Some(*flooder))).collect::<Result<Vec<_>>>()?;
    let proxy = floods.first().context("there is no address")?;
    let fleet_that_begins_with = |uid: &Value| {
        let mut shadows = vec![shadow(json!({"note": "x".repeat(6 * KIB)})); FLEET_SIZE];
        let metadata = json!({"name": metadata["name"], "uid": uid});
        shadows[0] = json!({"apiVersion": SHADOW_VERSION, "metadata": metadata, "spec": {"state": "Idle"}}).to_string();
        Bytes::from(conversion_review(&shadows.join(",")))
    };

    // Each of the flood's conversions is smaller than these two, whose answers are older too.
    let genuine = proxy.post(CONVERT, fleet_that_begins_with(&metadata["uid"])).send().await?;
    let guessed = proxy.post(CONVERT, fleet_that_begins_with(&json!("a guess"))).send().await?;
    let smaller = Bytes::from(large_review(50));
    let mut unread = Vec::new();
    let mut silent = Vec::new();
    for (flood, flooder) in floods.iter().zip(flooders) {
        unread.push(flood.post(CONVERT, smaller.clone()).send().await);
        silent.extend(connect_silently(address, *flooder, 20).await?);
    }
    proxy.ensure_served().await.context("during a flood from many addresses")?;
    ensure_fleet_converted(genuine).await.context("with its answer unread during the flood")?;
    ensure!(ensure_fleet_converted(guessed).await.is_err(), "a caller that guessed a UID was not pushed out");

    let repeat_smaller = async |flood: &Caller| {
        loop {
            // Any response to the flood will do, and so will a closed connection.
            drop(flood.post(CONVERT, smaller.clone()).send().await);
        }
    };
    let fleet = fleet_that_begins_with(&metadata["uid"]);
    let conversion = async { ensure_fleet_converted(proxy.post(CONVERT, fleet).send().await?).await };
    tokio::select! {
        converted = conversion => converted.context("among conversions from many addresses"),
        _ = join_all(floods.iter().map(repeat_smaller)) => Ok(()),
    }
}

/// Opens `count` connections from `source`, and sends nothing on them.
async fn connect_silently(address: SocketAddr, source: IpAddr, count: usize) -> Result<Vec<TcpStream>> {
    let mut streams = Vec::new();
    for _ in 0..count {
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        streams.push(socket.connect(address).await?);
    }
    Ok(streams)
}

async fn ensure_fleet_converted(response: Response) -> Result<()> {
    let review: Value = response.error_for_status()?.json().await?;
    let converted = review["response"]["convertedObjects"].as_array().map_or(0, Vec::len);
    ensure!(converted == FLEET_SIZE, "the conversion failed: {}", review["response"]["result"]);
    Ok(())
}

impl Caller {
    /// A caller that sends from the address `source`, or else from any. Each request has a connection of its own.
    fn new(address: SocketAddr, source: Option<IpAddr>) -> Result<Self> {
        service::crypto();
        let builder = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let http = builder.pool_max_idle_per_host(0).local_address(source).build()?;
        Ok(Self { http, address })
    }

    fn post(&self, route: &str, body: impl Into<Body>) -> RequestBuilder {
        self.http.post(format!("https://{}{route}", self.address)).body(body)
    }

    /// Fails unless a probe and a conversion are answered promptly.
    async fn ensure_served(&self) -> Result<()> {
        let probe = self.http.get(format!("https://{}/ping", self.address));
        probe.timeout(RESPONSE_TIMEOUT).send().await?.error_for_status()?;

        let conversion = self.post(CONVERT, conversion_review(&shadow(json!({}))));
        let response = conversion.timeout(RESPONSE_TIMEOUT).send().await?;
        let review: Value = response.json().await?;
        ensure!(review["response"]["result"]["status"] == "Success", "the conversion failed: {review}");
        Ok(())
    }

    /// Asks for four very large conversions, and returns the responses with their bodies unread.
    async fn leave_responses_unread(&self) -> Result<Vec<Response>> {
        let body = Bytes::from(large_review(MOST_LARGE_SHADOWS));
        let mut responses = Vec::new();
        for _ in 0..4 {
            let response = self.post(CONVERT, body.clone()).send().await?;
            responses.push(response.error_for_status()?);
        }
        Ok(responses)
    }

    /// Sends a body eight times at once, and checks that ordinary requests are served meanwhile.
    async fn send_costly(&self, route: &str, body: String) -> Result<()> {
        let body = Bytes::from(body);
        let requests = join_all((0..8).map(|_| self.post(route, body.clone()).send()));
        // Any response to the costly requests will do, and so will a closed connection.
        let (_, served) = tokio::join!(requests, self.ensure_served());
        served.context("among bodies that are costly to parse")
    }

    /// Declares the largest body on `count` connections, and sends only `sent` bytes on each. Checks that ordinary
    /// requests are served while those connections are open.
    async fn send_unfinished(&self, count: usize, sent: usize) -> Result<()> {
        let mut open_requests = JoinSet::new();
        let chunk = Bytes::from(vec![b' '; 8 * KIB]);
        for _ in 0..count {
            // The sender is dropped, and so the receiver wakes, when the bytes have been sent or the request has ended.
            let (sender, mut receiver) = mpsc::channel::<()>(1);
            let chunks = stream::repeat(chunk.clone()).take(sent / chunk.len()).map(Frame::data);
            let silence = stream::once(async move {
                drop(sender);
                std::future::pending().await
            });
            let body = Body::wrap(StreamBody::new(chunks.chain(silence).map(Ok::<_, Infallible>)));
            let request = self.post(CONVERT, body).header("Content-Length", 64 * MIB).send();
            open_requests.spawn(async { drop(request.await) });
            receiver.recv().await;
        }
        self.ensure_served().await.with_context(|| format!("with {count} bodies that stop after {sent} bytes"))
    }
}

/// A request to convert `count` shadows of 200 KiB.
fn large_review(count: usize) -> String {
    let large_shadow = shadow(json!({"note": "x".repeat(200 * KIB)}));
    conversion_review(&vec![large_shadow; count].join(","))
}

/// A JSON array of about `bytes` bytes. Its many tiny objects take far more memory once they are parsed.
fn tiny_objects(bytes: usize) -> String {
    let object = r#"{"":0},"#;
    format!("[{}0]", object.repeat(bytes / object.len()))
}

fn shadow(annotations: Value) -> String {
    let metadata = json!({"name": "brs-a", "annotations": annotations});
    json!({"apiVersion": SHADOW_VERSION, "metadata": metadata, "spec": {"state": "Idle"}}).to_string()
}

/// A shadow with tiny objects in the annotation that a conversion parses.
fn shadow_with_costly_annotation(bytes: usize) -> String {
    let annotation = format!(r#"{{"a":{}}}"#, tiny_objects(bytes));
    shadow(json!({"brupop.bottlerocket.aws/conversion": annotation}))
}

fn costly_admission_review(bytes: usize) -> String {
    format!(r#"{{"request":{{"object":{{"spec":{}}}}}}}"#, tiny_objects(bytes))
}

/// A request to convert `objects`, which are JSON values with commas between them.
fn conversion_review(objects: &str) -> String {
    format!(r#"{{"request":{{"uid":"u","desiredAPIVersion":"brupop.bottlerocket.aws/v1","objects":[{objects}]}}}}"#)
}
