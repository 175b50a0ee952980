//! HTTP over the host's Unix socket.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use models::{protocol::HostSettings, text::one_line};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Command, Host, HostError, Status};

/// Commands run in the background, so every answer is prompt.
const TIMEOUT: Duration = Duration::from_secs(20);
/// A real status is a few kilobytes.
const LONGEST_ANSWER: usize = 1 << 20;
/// The default transaction is shared, and committing it would take along what others have pending.
const TRANSACTION: &str = "tx=brupop";

pub(crate) struct HostClient {
    http: reqwest::Client,
    socket: PathBuf,
}

struct Answer {
    request: String,
    code: StatusCode,
    body: Vec<u8>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    updates: UpdateSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct UpdateSettings {
    version_lock: Option<String>,
    ignore_waves: Option<bool>,
}

impl HostClient {
    pub fn new(socket: &Path) -> reqwest::Result<Self> {
        let http = reqwest::Client::builder().unix_socket(socket).tls_certs_only([]).timeout(TIMEOUT);
        // On a kept connection, a server that has gone away looks the same as an answer that was lost.
        Ok(Self { http: http.pool_max_idle_per_host(0).build()?, socket: socket.into() })
    }

    pub async fn observe(&self) -> Result<Host, HostError> {
        let os = self.send(Method::GET, "/os", None).await?.json()?;
        let keys = "/settings?keys=settings.updates.version-lock,settings.updates.ignore-waves";
        let Settings { updates } = self.send(Method::GET, keys, None).await?.json()?;
        let settings = HostSettings {
            version_lock: updates.version_lock.unwrap_or_else(|| "latest".into()),
            ignore_waves: updates.ignore_waves.unwrap_or_default(),
        };
        let answer = self.send(Method::GET, "/updates/status", None).await?;
        let status = match answer.code {
            StatusCode::LOCKED => None,
            StatusCode::NOT_FOUND => Some(Status::default()),
            _ => Some(answer.json()?),
        };
        Ok(Host { os, settings, status })
    }

    pub async fn run(&self, command: Command) -> Result<(), HostError> {
        let noun = if command == Command::Refresh { "updates" } else { "update" };
        self.send(Method::POST, &format!("/actions/{}-{noun}", command.name()), None).await?.accepted()
    }

    pub async fn reboot(&self) -> Result<(), HostError> {
        self.send(Method::POST, "/actions/reboot", None).await?.accepted()
    }

    pub async fn set(&self, settings: &HostSettings) -> Result<(), HostError> {
        let body = json!({"updates": {"version-lock": settings.version_lock, "ignore-waves": settings.ignore_waves}});
        self.send(Method::PATCH, &format!("/settings?{TRANSACTION}"), Some(body)).await?.accepted()?;
        self.send(Method::POST, &format!("/tx/commit_and_apply?{TRANSACTION}"), None).await?.accepted()
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Answer, HostError> {
        let request = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let failed = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            let cause = cause.map(ToString::to_string).unwrap_or_default();
            match error.is_connect() {
                true => HostError::Unreachable(format!(
                    "cannot connect to the host's socket {}: {cause}",
                    self.socket.display()
                )),
                false => HostError::NoAnswer(format!("no proper answer from the host to {request}: {cause}")),
            }
        };
        let mut builder = self.http.request(method, format!("http://localhost{path}"));
        if let Some(body) = body {
            builder = builder.json(&body);
        }
        let mut response = builder.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > LONGEST_ANSWER {
                return Err(HostError::Refused(format!("the host's answer to {request} is longer than 1 MiB")));
            }
        }
        Ok(Answer { request, code: response.status(), body })
    }
}

impl Answer {
    fn accepted(&self) -> Result<(), HostError> {
        match self.code {
            code if code.is_success() => Ok(()),
            StatusCode::LOCKED => Err(HostError::Busy),
            code => Err(self.refusal(&format!("{code}: {}", String::from_utf8_lossy(&self.body)))),
        }
    }

    fn json<T: DeserializeOwned>(&self) -> Result<T, HostError> {
        self.accepted()?;
        serde_json::from_slice(&self.body).map_err(|error| self.refusal(&format!("something unreadable ({error})")))
    }

    fn refusal(&self, what: &str) -> HostError {
        HostError::Refused(one_line(&format!("the host answered {} with {what}", self.request)))
    }
}
