//! Runs Helm on a chart. Values go in, and the rendered objects, the notes or Helm's error come out.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use anyhow::ensure;

use crate::prelude::{Context, OPERATOR_CHART, Result, Value, json};

/// Runs `helm` with `values` on its standard input. Returns what it prints, or its standard error as the error.
pub fn helm(arguments: &[&str], chart: &str, values: &Value) -> Result<String> {
    let mut child = Command::new(brupop_integ::tool("helm")?)
        .args(arguments)
        .args(["--kubeconfig=/dev/null", "--values=-", "brupop"])
        .arg(brupop_integ::checkout_root().join("deploy/charts").join(chart))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut stdin = child.stdin.take().context("no stdin")?;
    stdin.write_all(values.to_string().as_bytes())?;
    // Helm reads its values until the pipe is closed.
    drop(stdin);
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The objects that a chart renders. `chart` is the name of one of ours, or a path.
pub fn render_chart(chart: &str, values: &Value) -> Result<Vec<Value>> {
    let text = helm(&["template"], chart, values)?;
    let documents = serde_saphyr::from_multiple::<Value>(&text)?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// The objects that the operator's chart renders.
pub fn render(values: &Value) -> Result<Vec<Value>> {
    render_chart(OPERATOR_CHART, values)
}

/// The error with which the operator's chart refuses `values`. Fails if the chart accepts them.
pub fn refusal(values: &Value) -> Result<String> {
    let error = helm(&["template"], OPERATOR_CHART, values).err().with_context(|| format!("{values} is accepted"))?;
    Ok(error.to_string())
}

/// The notes that `helm install` prints for the operator's chart.
pub fn notes(values: &Value) -> Result<String> {
    let printed = helm(&["install", "--dry-run=client"], OPERATOR_CHART, values)?;
    let (_, notes) = printed.split_once("\nNOTES:\n").context("no notes")?;
    Ok(notes.to_owned())
}

/// Values that set only the one at a dotted `path`.
pub fn set(path: &str, value: Value) -> Value {
    let mut values = value;
    for key in path.rsplit('.') {
        values = json!({key: values});
    }
    values
}

/// Values that turn on every optional feature, and change each default that both charts must agree on.
pub fn all_features() -> Value {
    let on = json!({"enabled": true});
    json!({
        "namespace": "kube-system",
        "createNamespace": true,
        "apiserver_internal_port": 9443,
        "apiserver_service_port": 444,
        "apiserver": {"hostNetwork": true},
        "certManager": on,
        "clusterApi": {"enabled": true, "kubeconfigSecret": "management"},
        "decommission": true,
        "gates": {"secrets": ["prometheus"]},
        "grafana": {"dashboard": on},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"namespaceSelector": {}}]},
        "notifications": {"secretName": "chat"},
        "prometheus": {"controller": {"serviceMonitor": on}, "apiserver": {"serviceMonitor": on}, "rules": on},
        "tracing": {"endpoint": "http://collector.monitoring:4318"},
    })
}
