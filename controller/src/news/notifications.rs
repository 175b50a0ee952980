//! Notifications to a webhook. They are sent from a task of their own, so a dead receiver delays nothing.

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

const TRIES: usize = 5;
const MOST_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Notifier(Option<mpsc::Sender<Value>>);

impl Notifier {
    pub fn start(url_file: Option<PathBuf>) -> Self {
        let Some(url_file) = url_file else { return Self(None) };
        let (sender, mut receiver) = mpsc::channel(super::BACKLOG);
        tokio::task::spawn_local(async move {
            let mut trouble = RetryBackoff::new("send notifications");
            while let Some(body) = receiver.recv().await {
                for _ in 0..TRIES {
                    match post(&url_file, &body).await {
                        Ok(()) => {
                            trouble.succeeded();
                            break;
                        }
                        Err(error) => trouble.pause(&describe(error.as_ref())).await,
                    }
                }
            }
        });
        Self(Some(sender))
    }

    /// `what` follows "Bottlerocket 1.2.3".
    pub fn send(&self, event: &str, version: &Version, policy: Option<&str>, node: Option<&str>, what: &str) {
        self.send_message(event, Some(version), policy, node, &format!("Bottlerocket {version} {what}"));
    }

    pub fn send_message(
        &self,
        event: &str,
        version: Option<&Version>,
        policy: Option<&str>,
        node: Option<&str>,
        message: &str,
    ) {
        // Slack shows `text`, and would take a host's "<!channel>" in it as a call to everybody.
        let text = message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let body = json!({"text": text, "message": message, "event": event, "version": version, "policy": policy, "node": node});
        self.0.as_ref().map(|sender| sender.try_send(body));
    }
}

async fn post(url_file: &Path, body: &Value) -> anyhow::Result<()> {
    let url = std::fs::read_to_string(url_file).with_context(|| format!("cannot read {}", url_file.display()))?;
    let mut http = reqwest::Client::builder().timeout(TIMEOUT).redirect(Policy::custom(follow_only_with_the_body));
    if url.trim().starts_with("http:") {
        http = http.tls_certs_only([]);
    }
    // The URL is the secret.
    let response = http.build()?.post(url.trim()).json(body).send().await;
    let status = response.map_err(reqwest::Error::without_url)?.status();
    anyhow::ensure!(status.is_success(), "the receiver answered {status}");
    Ok(())
}

/// Any other redirect turns the POST into a GET, which delivers nothing. A login page answers that with 200.
fn follow_only_with_the_body(attempt: Attempt) -> Action {
    let keeps_body = matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    if keeps_body && attempt.previous().len() <= MOST_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;

    /// Posts to a receiver that answers its first request with `status` and a new place, and every other with 200.
    async fn post_and_be_redirected(status: u16) -> anyhow::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url_file = tempfile::NamedTempFile::new()?;
        std::fs::write(&url_file, format!("http://{}", listener.local_addr()?))?;
        tokio::spawn(async move {
            for status in [status, 200] {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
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
