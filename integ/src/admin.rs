//! Acts as a cluster's administrator. A kubeconfig goes in; API requests, kubectl, Helm and the plugin run with it.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use hyper::Request;
use kube::Client;
use serde_json::Value;
use service::client::with_timeout;
use tokio::process::Command;

use crate::{
    OPERATOR_CHART, checkout_root,
    process::{output, output_with_input},
    program, released_program, tool,
};

/// A cluster's administrator.
///
/// The arguments of a command are one string, which is split at whitespace, so no argument can hold a space. Each
/// command returns its standard output followed by its standard error.
pub struct Admin {
    /// A client with the administrator's rights.
    pub client: Client,
    home: PathBuf,
}

impl Admin {
    /// Connects with the file `kubeconfig` in the folder `home`.
    pub(crate) async fn connect(home: &Path) -> Result<Self> {
        service::crypto();
        let kubeconfig = home.join("kubeconfig");
        let client = service::client::connect(Some(&kubeconfig)).await?;
        Ok(Self { client, home: home.into() })
    }

    /// Makes a request. A `PATCH` is a JSON merge patch. A response that is not JSON comes back as a string.
    pub async fn request(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value> {
        let is_node_status = path.starts_with("/api/v1/nodes/") && path.ends_with("/status");
        let content_type = match method {
            // A Node's conditions have several writers. A kubelet's strategic patch keeps those of the others.
            "PATCH" if is_node_status => "application/strategic-merge-patch+json",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = match body {
            Some(body) => body.to_string().into_bytes(),
            None => Vec::new(),
        };
        let request = Request::builder().method(method).uri(path).header("Content-Type", content_type).body(body)?;
        let response = with_timeout(self.client.request_text(request)).await;
        let text = response.with_context(|| format!("{method} {path}"))?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    /// Runs kubectl.
    pub async fn kubectl(&self, arguments: &str) -> Result<String> {
        let mut kubectl = self.command(tool("kubectl")?, arguments);
        output(&mut kubectl).await
    }

    /// Applies YAML or JSON.
    pub async fn apply(&self, manifest: &str) -> Result<String> {
        let mut kubectl = self.command(tool("kubectl")?, "apply --validate=false -f -");
        output_with_input(&mut kubectl, manifest).await
    }

    /// The command that runs the kubectl plugin.
    pub fn plugin(&self) -> Result<Command> {
        Ok(self.command(program("kubectl-brs")?, ""))
    }

    /// The command that runs the last release's plugin.
    pub fn released_plugin(&self) -> Result<Command> {
        Ok(self.command(released_program("kubectl-brs")?, ""))
    }

    /// Runs the plugin, `kubectl brs`.
    pub async fn brs(&self, arguments: &str) -> Result<String> {
        let mut plugin = self.plugin()?;
        plugin.args(arguments.split_whitespace());
        output(&mut plugin).await
    }

    /// Runs a script with `sh`, as a user who pastes it would. kubectl, the plugin and the other tools are on its `PATH`.
    pub async fn shell(&self, script: &str) -> Result<String> {
        let programs = [tool("kubectl")?, program("kubectl-brs")?];
        let folders = programs.iter().filter_map(|program| program.parent()).chain(["/usr/bin", "/bin"].map(Path::new));
        let mut shell = self.command("/bin/sh".into(), "-ec");
        shell.arg(script).current_dir(&self.home).env("PATH", std::env::join_paths(folders)?);
        output(&mut shell).await
    }

    /// Runs a Helm command on one of the project's charts, or on the chart at a path. The Helm release is named after
    /// the chart.
    pub async fn helm_with(&self, command: &str, chart: &str, values: &Value) -> Result<String> {
        let chart_path = checkout_root().join("deploy/charts").join(chart);
        self.helm_from(command, chart_path.as_os_str(), values).await
    }

    /// Does as [`Self::helm_with`] does, for the chart at a path or a URL.
    pub(crate) async fn helm_from(&self, command: &str, source: &OsStr, values: &Value) -> Result<String> {
        let release_name = Path::new(source).file_name().unwrap_or_default();
        let mut helm = self.command(tool("helm")?, &format!("{command} --namespace=default --values=-"));
        helm.arg(release_name).arg(source);
        output_with_input(&mut helm, &values.to_string()).await
    }

    /// Renders a chart and applies it, as a GitOps tool does.
    pub async fn install_with(&self, chart: &str, values: &Value) -> Result<()> {
        let manifest = self.helm_with("template --no-hooks", chart, values).await?;
        self.apply(&manifest).await?;
        Ok(())
    }

    /// Runs `helm uninstall` for the operator.
    pub async fn uninstall(&self, flags: &str) -> Result<String> {
        let arguments = format!("uninstall --namespace=default {OPERATOR_CHART} {flags}");
        let mut helm = self.command(tool("helm")?, &arguments);
        output(&mut helm).await
    }

    fn command(&self, program: PathBuf, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear();
        command.env("KUBECONFIG", self.home.join("kubeconfig"));
        command.env("HOME", &self.home);
        command.args(arguments.split_whitespace());
        command.kill_on_drop(true);
        command
    }
}
