//! A cluster's administrator, with the tools of one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hyper::Request;
use kube::Client;
use serde_json::Value;
use tokio::process::Command;

use crate::{OPERATOR_CHART, program, released_program, repository, tool, tools::output};

/// An administrator. Arguments for its commands hold no spaces, and each command returns all that it printed.
pub struct Admin {
    /// Its client.
    pub client: Client,
    home: PathBuf,
}

impl Admin {
    /// The one whose `kubeconfig` is in `home`.
    pub(crate) async fn connect(home: &Path) -> Result<Self> {
        service::crypto();
        Ok(Self { client: service::client::connect(Some(&home.join("kubeconfig"))).await?, home: home.into() })
    }

    /// Makes a request. A `PATCH` is a JSON merge patch.
    pub async fn request(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("Content-Type", content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())?;
        let text = service::client::with_timeout(self.client.request_text(request))
            .await
            .with_context(|| format!("{method} {path}"))?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    /// Runs kubectl.
    pub async fn kubectl(&self, arguments: &str) -> Result<String> {
        output(&mut self.command(tool("kubectl")?, arguments), "").await
    }

    /// Applies YAML or JSON.
    pub async fn apply(&self, manifest: &str) -> Result<String> {
        output(&mut self.command(tool("kubectl")?, "apply --validate=false -f -"), manifest).await
    }

    /// The command that runs the kubectl plugin.
    pub fn plugin(&self) -> Result<Command> {
        Ok(self.command(program("kubectl-brs")?, ""))
    }

    /// The command that runs the last release's plugin.
    pub fn released_plugin(&self) -> Result<Command> {
        Ok(self.command(released_program("kubectl-brs")?, ""))
    }

    /// Runs the plugin.
    pub async fn brs(&self, arguments: &str) -> Result<String> {
        output(self.plugin()?.args(arguments.split_whitespace()), "").await
    }

    /// Runs a Helm command on one of our charts, or on the one at a path. The release is named after the chart.
    pub async fn helm_with(&self, command: &str, chart: &str, values: &Value) -> Result<String> {
        let mut helm = self.command(tool("helm")?, &format!("{command} --namespace=default --values=-"));
        let chart = repository().join("deploy/charts").join(chart);
        output(helm.arg(chart.file_name().unwrap_or_default()).arg(&chart), &values.to_string()).await
    }

    /// Renders a chart and applies it, as a GitOps tool does.
    pub async fn install_with(&self, chart: &str, values: &Value) -> Result<()> {
        self.apply(&self.helm_with("template --no-hooks", chart, values).await?).await.map(drop)
    }

    /// Runs `helm uninstall` for the operator.
    pub async fn uninstall(&self, flags: &str) -> Result<String> {
        let arguments = format!("uninstall --namespace=default {OPERATOR_CHART} {flags}");
        output(&mut self.command(tool("helm")?, &arguments), "").await
    }

    fn command(&self, program: PathBuf, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("KUBECONFIG", self.home.join("kubeconfig")).env("HOME", &self.home);
        command.args(arguments.split_whitespace()).kill_on_drop(true);
        command
    }
}
