//! The command `doctor`. A cluster goes in, and out comes what is wrong with it or with the installation, and how to
//! fix each problem. A check is a function that returns its findings; [`run`] lists them all.

mod availability;
mod finding;
mod installation;
mod linux;
mod nodes;
mod operations;
mod pdbs;
mod rbac;
mod settings;
mod updates;

use anyhow::Result;
use serde_json::{Value, json};

use self::finding::Finding;
use crate::{
    cluster::Cluster,
    output::{Output, Style, exit_code},
    same_cluster::SameCluster,
};

pub(crate) async fn run(cluster: &Cluster, same_cluster: &SameCluster) -> Output {
    let mut report = Report { output: Output::default(), findings: Vec::new(), same_cluster };
    // What has gone wrong with an update comes first, since that is what a person on call is looking for.
    report.add("updates", updates::check(cluster).await);
    report.add("CRDs", installation::check_crds(cluster).await);
    report.add("programs", installation::check_deployments(cluster).await);
    report.add("conversion", installation::check_conversion(cluster).await);
    report.add("certificates", installation::check_certificates(cluster).await);
    report.add("RBAC", rbac::check(cluster).await);
    report.add("nodes", nodes::check(cluster).await);
    if let Some(result) = linux::check(cluster).await.transpose() {
        report.add("Linux nodes", result);
    }
    // The other checks report whatever keeps the cluster from being read.
    let state = availability::read(cluster).await.unwrap_or_default();
    report.add("budgets", pdbs::check(cluster, &state).await);
    report.add("availability", Ok(availability::check(&state)));
    report.add("settings", settings::check(cluster).await);
    let Report { mut output, findings, .. } = report;

    // A note asks for no action, so notes that cannot be checked are left out.
    let mut notes = settings::notes(cluster).await.unwrap_or_default();
    notes.extend(availability::notes(&state));
    for note in &notes {
        output.line(Style::Plain, format!("note: {note}"));
    }
    if !findings.is_empty() {
        output.exit_code = exit_code::FAILURE;
    }
    output.json = json!({"findings": findings, "notes": notes});
    output
}

/// The results of the checks so far, as text and as JSON.
struct Report<'a> {
    output: Output,
    findings: Vec<Value>,
    same_cluster: &'a SameCluster,
}

impl Report<'_> {
    /// Adds the result of one check. A check that could not run is a finding too.
    fn add(&mut self, check: &str, result: Result<Vec<Finding>>) {
        let findings = match result {
            Ok(findings) => findings,
            Err(error) => {
                let problem = format!("it cannot be checked: {}", service::describe(error.as_ref()));
                vec![Finding::new(problem, "Fix the other findings, or use an account with more rights.")]
            }
        };
        if findings.is_empty() {
            self.output.line(Style::Plain, format!("ok: {check}"));
        }
        for Finding { problem, fix, objects } in findings {
            let fix = self.same_cluster.aim(&fix);
            self.output.line(Style::Alarm, format!("problem: {check}: {problem}"));
            self.output.line(Style::Plain, format!("  fix: {fix}"));
            self.findings.push(json!({"check": check, "problem": problem, "fix": fix, "objects": objects}));
        }
    }
}
