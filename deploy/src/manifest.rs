//! The manifest for an install without Helm. Both charts go in, with their default values, and one YAML text comes out.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{notice::NOTICE, repository};

const CHARTS: [&str; 2] = ["bottlerocket-shadow", "bottlerocket-update-operator"];

pub fn render() -> Result<String> {
    let helm = install_helm()?;
    let mut manifest = format!("# {NOTICE}\n");
    for chart in CHARTS {
        let output = Command::new(&helm)
            .args(["template", "--no-hooks", "--set=createNamespace=true", "brupop"])
            .arg(repository::path("deploy/charts").join(chart))
            .output()
            .context("cannot run helm")?;
        ensure!(output.status.success(), "helm: {}", String::from_utf8_lossy(&output.stderr));
        manifest.push_str(str::from_utf8(&output.stdout)?);
    }
    Ok(manifest)
}

/// Installs the repository's tools if they are missing, and returns the path of helm.
fn install_helm() -> Result<PathBuf> {
    let status = Command::new(repository::path("scripts/install-tools")).status()?;
    ensure!(status.success(), "cannot install helm");
    let tools = match std::env::var_os("BRUPOP_TOOLS") {
        Some(directory) => PathBuf::from(directory),
        None => repository::path(".tools"),
    };
    Ok(tools.join("bin/helm"))
}
