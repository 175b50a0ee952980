//! Notifications to a webhook: a [`Notification`] goes in, and a JSON `POST` comes out.
//!
//! A task of its own sends the notifications, so a dead receiver delays nothing.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use models::version::Version;
use reqwest::{
    StatusCode,
    redirect::{Action, Attempt, Policy},
};
use serde_json::{Value, json};
use service::{RetryBackoff, describe};
use tokio::sync::mpsc;

/// How many notifications may wait to be sent. Further ones are dropped, so that the control loop never waits.
const QUEUE_LENGTH: usize = 1000;
const MAX_TRIES: usize = 5;
const MAX_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(10);

/// The fields of a notification's JSON body.
pub(super) struct Notification<'a> {
    pub event: &'a str,
    pub version: Option<&'a Version>,
    pub policy: Option<&'a str>,
    pub node: Option<&'a str>,
    pub message: String,
}

impl Notification<'_> {
    fn body(&self, cluster_name: Option<&str>) -> Value {
        let text = match cluster_name {
            Some(name) => format!("[{name}] {}", self.message),
            None => self.message.clone(),
        };
        // Slack shows `text`, and would take a host's "<!channel>" in it as a call to everybody.
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        json!({
            "text": text,
            "message": self.message,
            "clusterName": cluster_name,
            "event": self.event,
            "version": self.version,
            "policy": self.policy,
            "node": self.node,
        })
    }
}

pub(super) struct Notifier {
    /// `None` if no webhook is configured.
    queue: Option<mpsc::Sender<Value>>,
    cluster_name: Option<String>,
}

impl Notifier {
    pub fn start(url_file: Option<PathBuf>, cluster_name: String) -> Self {
        let cluster_name = Some(cluster_name).filter(|name| !name.is_empty());
        let Some(url_file) = url_file else { return Self { queue: None, cluster_name } };
        let (queue, receiver) = mpsc::channel(QUEUE_LENGTH);
        tokio::task::spawn_local(deliver(url_file, receiver));
        Self { queue: Some(queue), cluster_name }
    }

    pub fn send(&self, notification: Notification) {
        if let Some(queue) = &self.queue {
            // A full queue drops the notification.
            let _ = queue.try_send(notification.body(self.cluster_name.as_deref()));
        }
    }
}

/// Posts the queued bodies in order, and drops one that has failed [`MAX_TRIES`] times.
async fn deliver(url_file: PathBuf, mut queue: mpsc::Receiver<Value>) {
    let mut backoff = RetryBackoff::new("send notifications");
    while let Some(body) = queue.recv().await {
        for _ in 0..MAX_TRIES {
            match post(&url_file, &body).await {
                Ok(()) => {
                    backoff.succeeded();
                    break;
                }
                Err(error) => backoff.pause(&describe(error.as_ref())).await,
            }
        }
    }
}

async fn post(url_file: &Path, body: &Value) -> anyhow::Result<()> {
    let url = std::fs::read_to_string(url_file).with_context(|| format!("cannot read {}", url_file.display()))?;
    let url = url.trim();
    let mut http = reqwest::Client::builder().timeout(TIMEOUT).redirect(Policy::custom(follow_only_with_the_body));
    if url.starts_with("http:") {
        // Plain HTTP needs no certificate authorities, so the system's are not loaded.
        http = http.tls_certs_only([]);
    }
    let response = http.build()?.post(url).json(body).send().await;
    // The URL of a webhook is its secret, so it must stay out of the log.
    let status = response.map_err(reqwest::Error::without_url)?.status();
    anyhow::ensure!(status.is_success(), "the receiver answered {status}");
    Ok(())
}

/// Follows only a 307 or a 308. Any other redirect turns the POST into a GET, which delivers nothing, and which a
/// login page answers with 200.
fn follow_only_with_the_body(attempt: Attempt) -> Action {
    let keeps_body = matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    if keeps_body && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;

    /// Posts to a receiver that answers its first request with `status` and a `Location`, and its second with 200.
    async fn post_and_be_redirected(status: u16) -> anyhow::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url_file = tempfile::NamedTempFile::new()?;
        std::fs::write(&url_file, format!("http://{}", listener.local_addr()?))?;
        tokio::spawn(async move {
            for status in [status, 200] {
                let (stream, _) = listener.accept().await.unwrap();
                let mut stream = BufReader::new(stream);
                stream.fill_buf().await.unwrap();
                let answer =
                    format!("HTTP/1.1 {status} \r\nLocation: /login\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
                stream.write_all(answer.as_bytes()).await.unwrap();
                // Closing with a part of the request unread would reset the connection.
                tokio::spawn(async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
            }
        });
        service::crypto();
        post(url_file.path(), &json!({})).await
    }

    #[tokio::test]
    async fn a_redirect_that_drops_the_body_is_a_failure() {
        assert_eq!(post_and_be_redirected(302).await.unwrap_err().to_string(), "the receiver answered 302 Found");
        post_and_be_redirected(307).await.unwrap();
    }
}
