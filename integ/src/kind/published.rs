//! The release under test, as `make publish` leaves it in a registry on loopback. The registry's name goes in, and the
//! references of the charts come out, with the image that the operator's chart names.

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::{OPERATOR_CHART, process::output, tool};

/// What Helm needs to find this checkout's version of a chart in the registry.
pub(super) const HELM_FLAGS: &str = concat!("--plain-http --version=", env!("CARGO_PKG_VERSION"));

/// A release in a registry.
pub(super) struct Published {
    /// A host and a path.
    pub registry: String,
}

impl Published {
    pub fn chart(&self, name: &str) -> String {
        format!("oci://{}/charts/{name}", self.registry)
    }

    /// Has Docker pull the default image of the operator's chart, and returns its name. The nodes cannot pull it
    /// themselves, because they have a loopback of their own.
    pub async fn pull_image(&self) -> Result<String> {
        let mut helm = Command::new(tool("helm")?);
        helm.args(["show", "values"]).arg(self.chart(OPERATOR_CHART)).args(HELM_FLAGS.split_whitespace());
        let values = output(&mut helm).await?;
        let image = values.lines().find_map(|line| line.strip_prefix("image: ")).context("the chart names no image")?;
        ensure!(image.starts_with(&self.registry), "the chart's image, {image}, is not in {}", self.registry);
        output(Command::new("docker").args(["pull", image])).await?;
        Ok(image.to_owned())
    }
}

/// What Helm has printed, without the two lines that say which chart it pulled. They would spoil a rendered manifest.
pub(super) fn without_pull_report(printed: &str) -> String {
    let is_report = |line: &str| line.starts_with("Pulled: ") || line.starts_with("Digest: ");
    printed.split_inclusive('\n').filter(|line| !is_report(line)).collect()
}
