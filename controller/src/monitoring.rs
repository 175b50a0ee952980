//! The client for a Prometheus or an Alertmanager that a policy names. Its URL and its Secret go in, and answers come out.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Api;
use reqwest::{Certificate, Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use service::client::with_timeout;

const MAX_ANSWER_BYTES: usize = 4 << 20;
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Server {
    http: reqwest::Client,
    url: String,
    token: Option<String>,
}

/// The data of a Secret that a policy names.
pub(crate) async fn read_secret(secrets: &Api<Secret>, name: &str) -> Result<BTreeMap<String, ByteString>> {
    let secret = with_timeout(secrets.get(name)).await.context("is its Secret in the chart's gates.secrets?")?;
    Ok(secret.data.unwrap_or_default())
}

impl Server {
    pub async fn connect(secrets: &Api<Secret>, url: &str, secret_name: Option<&str>) -> Result<Self> {
        let secret = match secret_name {
            Some(name) => read_secret(secrets, name).await?,
            None => BTreeMap::new(),
        };
        let mut http = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if let Some(bundle) = secret.get("ca.crt") {
            http = http.tls_certs_only(Certificate::from_pem_bundle(&bundle.0).context("bad ca.crt")?);
        } else if url.starts_with("http:") {
            // Plain HTTP needs no certificate authorities, so the system's are not loaded.
            http = http.tls_certs_only([]);
        }
        let token = secret.get("token").map(|token| String::from_utf8_lossy(&token.0).trim().to_owned());
        Ok(Self { http: http.build()?, url: url.trim_end_matches('/').into(), token })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }
}

/// What a server has answered.
pub(crate) struct Answer {
    pub code: StatusCode,
    /// Empty if the body broke off.
    pub body: Vec<u8>,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Result<Self> {
        // The URL may hold a password, and the error ends up in every waiting node's status.
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let code = response.status();
        let body = match Limited::new(reqwest::Body::from(response), MAX_ANSWER_BYTES).collect().await {
            Ok(body) => body.to_bytes().into(),
            Err(error) if error.is::<LengthLimitError>() => bail!("the answer is larger than {MAX_ANSWER_BYTES} bytes"),
            Err(_) => Vec::new(),
        };
        Ok(Self { code, body })
    }

    /// The body of a successful answer of Alertmanager's. `what` names what it should be.
    pub fn of_alertmanager<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        let code = self.code;
        // Alertmanager gives the cause of a refusal as a JSON string.
        if !code.is_success()
            && let Ok(cause) = serde_json::from_slice::<String>(&self.body)
        {
            bail!("the server answered {code}: {cause}");
        }
        let body = serde_json::from_slice(&self.body).ok().filter(|_| code.is_success());
        body.with_context(|| format!("the server answered {code}, and not with {what}"))
    }
}
