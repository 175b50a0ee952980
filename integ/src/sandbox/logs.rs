//! Reads what has happened in a sandbox from its files: the pods' logs and the audit log.

use std::fs;

use anyhow::Result;

use super::Sandbox;

impl Sandbox {
    /// The logs of every pod whose name begins with `prefix`, including pods that are gone.
    pub fn logs(&self, prefix: &str) -> Result<String> {
        let mut logs = String::new();
        for file in fs::read_dir(self.path("logs"))?.flatten() {
            if file.file_name().to_string_lossy().starts_with(prefix) {
                let bytes = fs::read(file.path())?;
                logs.push_str(&String::from_utf8_lossy(&bytes));
            }
        }
        Ok(logs)
    }

    /// The names of the pods that were evicted, in order. Dry runs and refused evictions are left out.
    pub fn evictions(&self) -> Result<Vec<String>> {
        let mut pods = Vec::new();
        for event in self.audit()? {
            let uri = event["requestURI"].as_str().unwrap_or_default();
            let is_eviction = uri.contains("/eviction") && !uri.contains("dryRun");
            let succeeded = event["responseStatus"]["code"] == 201;
            if is_eviction
                && succeeded
                && let Some(pod) = event["objectRef"]["name"].as_str()
            {
                pods.push(pod.to_owned());
            }
        }
        Ok(pods)
    }
}
