//! A client for a Bottlerocket host's API: HTTP requests go over its Unix socket, and parsed answers come back.

use std::{
    error::Error,
    path::{Path, PathBuf},
    time::Duration,
};

use models::{protocol::HostSettings, text::one_line};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::api::{Host, Os, Status, UpdateCommand};
use crate::driver::HostError;

/// Update commands run in the background, so every answer is prompt.
const TIMEOUT: Duration = Duration::from_secs(20);
/// The longest answer that is read, in bytes. A real status is a few kilobytes.
const LONGEST_ANSWER: usize = 1 << 20;
/// The agent's own transaction. The default one is shared, and committing it would apply what others have pending.
const TRANSACTION: &str = "tx=brupop";

pub(crate) struct HostClient {
    http: reqwest::Client,
    socket: PathBuf,
}

struct Answer {
    /// The method and the path of the request, for messages.
    request: String,
    code: StatusCode,
    body: Vec<u8>,
}

/// The answer to `GET /settings`.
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
        let http = reqwest::Client::builder()
            .unix_socket(socket)
            .tls_certs_only([])
            .timeout(TIMEOUT)
            // On a reused connection, a server that has gone away looks the same as an answer that was lost.
            .pool_max_idle_per_host(0)
            .build()?;
        Ok(Self { http, socket: socket.into() })
    }

    pub async fn observe(&self) -> Result<Host, HostError> {
        let os: Os = self.send(Method::GET, "/os", None).await?.json()?;
        let settings = self.get_settings().await?;
        let status = self.get_status().await?;
        Ok(Host { os, settings, status })
    }

    async fn get_settings(&self) -> Result<HostSettings, HostError> {
        let path = "/settings?keys=settings.updates.version-lock,settings.updates.ignore-waves";
        let Settings { updates } = self.send(Method::GET, path, None).await?.json()?;
        Ok(HostSettings {
            version_lock: updates.version_lock.unwrap_or_else(|| "latest".into()),
            ignore_waves: updates.ignore_waves.unwrap_or_default(),
        })
    }

    /// The update status, or `None` while an update command holds the lock.
    async fn get_status(&self) -> Result<Option<Status>, HostError> {
        let answer = self.send(Method::GET, "/updates/status", None).await?;
        match answer.code {
            StatusCode::LOCKED => Ok(None),
            StatusCode::NOT_FOUND => Ok(Some(Status::default())),
            _ => Ok(Some(answer.json()?)),
        }
    }

    pub async fn start(&self, command: UpdateCommand) -> Result<(), HostError> {
        self.post(command.path()).await
    }

    pub async fn reboot(&self) -> Result<(), HostError> {
        self.post("/actions/reboot").await
    }

    pub async fn set(&self, settings: &HostSettings) -> Result<(), HostError> {
        let body = json!({
            "updates": {"version-lock": settings.version_lock, "ignore-waves": settings.ignore_waves},
        });
        let answer = self.send(Method::PATCH, &format!("/settings?{TRANSACTION}"), Some(body)).await?;
        answer.check_code()?;
        self.post(&format!("/tx/commit_and_apply?{TRANSACTION}")).await
    }

    async fn post(&self, path: &str) -> Result<(), HostError> {
        let answer = self.send(Method::POST, path, None).await?;
        answer.check_code()
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Answer, HostError> {
        let path_without_query = path.split('?').next().unwrap_or(path);
        let request = format!("{method} {path_without_query}");

        let mut builder = self.http.request(method, format!("http://localhost{path}"));
        if let Some(body) = body {
            builder = builder.json(&body);
        }
        let mut response = builder.send().await.map_err(|error| self.transport_error(&request, &error))?;

        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.transport_error(&request, &error))? {
            body.extend_from_slice(&chunk);
            if body.len() > LONGEST_ANSWER {
                return Err(HostError::Refused(format!("the host's answer to {request} is longer than 1 MiB")));
            }
        }
        Ok(Answer { request, code: response.status(), body })
    }

    fn transport_error(&self, request: &str, error: &reqwest::Error) -> HostError {
        let cause = root_cause(error);
        if error.is_connect() {
            let socket = self.socket.display();
            HostError::Unreachable(format!("cannot connect to the host's socket {socket}: {cause}"))
        } else {
            HostError::NoAnswer(format!("no proper answer from the host to {request}: {cause}"))
        }
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

impl Answer {
    fn check_code(&self) -> Result<(), HostError> {
        if self.code.is_success() {
            return Ok(());
        }
        if self.code == StatusCode::LOCKED {
            return Err(HostError::Busy);
        }
        let body = String::from_utf8_lossy(&self.body);
        Err(self.refusal(&format!("{}: {body}", self.code)))
    }

    fn json<T: DeserializeOwned>(&self) -> Result<T, HostError> {
        self.check_code()?;
        serde_json::from_slice(&self.body).map_err(|error| self.refusal(&format!("something unreadable ({error})")))
    }

    fn refusal(&self, what: &str) -> HostError {
        HostError::Refused(one_line(&format!("the host answered {} with {what}", self.request)))
    }
}
