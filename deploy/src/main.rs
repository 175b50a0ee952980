//! The generator behind `make generate`. The types of `models` and the charts go in, and the CRDs, the plain manifest
//! and the policy reference come out. A test fails if the committed files have drifted.

mod crds;
mod manifest;
mod notice;
mod reference;
mod repository;

use anyhow::{Context, Result};

struct GeneratedFile {
    path: &'static str,
    generate: fn() -> Result<String>,
}

/// The CRDs come before the manifest, because the manifest is rendered from the charts that hold them.
const FILES: [GeneratedFile; 5] = [
    GeneratedFile {
        path: "deploy/charts/bottlerocket-shadow/templates/bottlerocketshadows.yaml",
        generate: crds::shadows,
    },
    GeneratedFile { path: "deploy/charts/bottlerocket-shadow/templates/updatepolicies.yaml", generate: crds::policies },
    GeneratedFile {
        path: "deploy/charts/bottlerocket-shadow/templates/nodeoperations.yaml",
        generate: crds::operations,
    },
    GeneratedFile { path: "deploy/bottlerocket-update-operator.yaml", generate: manifest::render },
    GeneratedFile { path: "docs/policy-reference.md", generate: reference::policy },
];

fn main() -> Result<()> {
    for GeneratedFile { path, generate } in FILES {
        let content = generate()?;
        std::fs::write(repository::path(path), content).context(path)?;
    }
    Ok(())
}

#[test]
fn the_committed_files_are_current() -> Result<()> {
    for GeneratedFile { path, generate } in FILES {
        let committed = std::fs::read_to_string(repository::path(path))?;
        anyhow::ensure!(committed == generate()?, "{path} has drifted; run `make generate`");
    }
    Ok(())
}
