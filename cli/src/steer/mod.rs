//! The commands that steer updates: `pause`, `resume`, `hold`, `unhold`, `approve`, `retry`, `expedite` and
//! `rollback`. A command goes in. What it will do to nodes is printed, annotations are set or removed, and the
//! changed objects come out.
//!
//! The commands write annotations and never a spec, because GitOps tools would revert an edit of the spec.

mod approve;
mod arguments;
mod attribution;
mod change;
mod consent;
mod edit;
mod effects;
mod expedite;
mod pause;
mod retry;
mod rollback;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use planner::forecast;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::{
    arguments::{Command, Consent},
    attribution::own_name,
    change::crossed_freeze,
    consent::ask_if_risky,
    effects::describe_operations,
};
use self::{change::Change, edit::Annotation, effects::Effects};
use crate::{
    cluster::Cluster,
    display::DRY_RUN,
    fleet::{Controller, Fleet},
    output::{Format, Output, Style, exit_code},
    terminal,
};

/// A pause or a hold may be urgent, so it waits no longer than this for the objects that tell its effect.
const STOP_PREVIEW_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn run(cluster: &Cluster, command: Command, format: Option<Format>) -> Result<Output> {
    let consent = command.consent();
    let is_stop = matches!(command, Command::Pause { .. } | Command::Hold { .. });
    let now = service::now();
    // A pause or a hold must work for a user who may not read everything, and while the ledger cannot be read.
    let needs_fleet = matches!(&command, Command::Pause { scope, .. } if !scope.all);
    let deadline = is_stop.then(|| Instant::now() + STOP_PREVIEW_TIMEOUT);
    let fleet = by(deadline.filter(|_| !needs_fleet), Fleet::read(cluster)).await;
    let state = match &fleet {
        Ok(fleet) => by(deadline, fleet.with_nodes(cluster)).await,
        Err(error) => Err(anyhow!("{}", service::describe(error.as_ref()))),
    };
    let before = state.as_ref().map(|state| forecast::outlook(state, now)).unwrap_or_default();
    let controller_warning = fleet.as_ref().ok().and_then(|fleet| warn_of_controller(fleet.controller));

    let mut change = match command {
        Command::Hold { node, reason, lasts, .. } => pause::hold(node, &reason, lasts, now),
        Command::Unhold { node, .. } => pause::unhold(node),
        Command::Pause { scope, reason, lasts, .. } if scope.all => pause::pause_fleet(&reason, lasts, now),
        Command::Pause { scope, reason, lasts, .. } => {
            pause::pause_policies(&fleet?, scope.policy, &reason, lasts, now)?
        }
        Command::Resume { scope, .. } if scope.all => pause::resume_fleet(&fleet?, now),
        Command::Resume { scope, .. } => pause::resume_policies(&fleet?, scope.policy, now)?,
        Command::Approve(options) => approve::approve(&fleet?, options, now)?,
        Command::Retry { node: Some(node), .. } => retry::retry_node(&fleet?, node)?,
        Command::Retry { policy: Some(policy), .. } => retry::retry_reboots(&fleet?, policy)?,
        Command::Retry { version, .. } => retry::retry(&fleet?, version)?,
        Command::Expedite(options) => expedite::expedite(&fleet?, options, now)?,
        Command::Rollback(options) => match &state {
            Ok(state) => rollback::rollback(state, &before, options, now)?,
            Err(error) => bail!("nothing was rolled back: {}", service::describe(error.as_ref())),
        },
    };
    if let Some(warning) = controller_warning {
        change.warn(warning);
    }

    let effects = match state {
        Ok(mut state) => {
            let operations_before = forecast::operation_outlooks(&state, now);
            for edit in &change.edits {
                change.risks.extend(pause::cuts_short(edit, &state, now));
                edit.apply_to(&mut state);
            }
            let mut effects = Effects::between(&before, &forecast::outlook(&state, now), &change.scope);
            effects.add_operations(&operations_before, &forecast::operation_outlooks(&state, now));
            effects
        }
        Err(error) => Effects::Unknown(service::describe(error.as_ref())),
    };
    if let Some(risk) = effects.risk(change.may_downgrade) {
        change.risks.insert(0, risk);
    }

    show_preview(&effects.lines(), &change.warnings, &change.risks, format)?;
    if !consent.dry_run {
        ask_if_risky(&change.risks, consent)?;
    }
    write(cluster, &change, &effects, consent).await
}

pub(crate) fn warn_of_controller(controller: Controller) -> Option<&'static str> {
    match controller {
        Controller::Ready => None,
        Controller::Down => {
            Some("No controller is running, so nothing happens until one does. `kubectl brs doctor` says why.")
        }
        Controller::Unreadable => {
            Some("You may not read the chart's values, so its pause and its freezes are left out above.")
        }
    }
}

/// Gives a read a deadline, if there is one.
async fn by<T>(deadline: Option<Instant>, read: impl Future<Output = Result<T>>) -> Result<T> {
    match deadline {
        Some(deadline) => {
            timeout_at(deadline, read).await.map_err(|_| anyhow!("the cluster could not be read in time"))?
        }
        None => read.await,
    }
}

/// Prints what the change will do. Beside JSON or YAML that goes to standard error, so that the output stays readable.
pub(crate) fn show_preview(
    effects: &[String],
    warnings: &[String],
    risks: &[String],
    format: Option<Format>,
) -> Result<()> {
    let mut preview = Output::default();
    for line in effects {
        preview.line(Style::Plain, line);
    }
    for warning in warnings {
        preview.line(Style::Heading, warning);
    }
    for risk in risks {
        preview.line(Style::Alarm, format!("Warning: {risk}"));
    }
    if matches!(format, Some(Format::Json | Format::Yaml)) {
        eprint!("{}", preview.text(None, false));
    } else {
        terminal::print(&preview.render(format)?)?;
    }
    Ok(())
}

async fn write(cluster: &Cluster, change: &Change, effects: &Effects, consent: Consent) -> Result<Output> {
    let mut output = Output::default();
    let mut changed = Vec::new();
    for edit in &change.edits {
        edit.write(cluster, consent.dry_run).await?;
        if consent.dry_run {
            continue;
        }
        changed.push(edit.object.reference());
        if matches!(edit.annotation, Annotation::Rollback(_)) && !rollback::is_recorded_soon(cluster).await {
            output.line(Style::Alarm, rollback::not_recorded(&cluster.namespace));
            output.exit_code = exit_code::TIMED_OUT;
        } else {
            output.line(Style::Plain, &edit.outcome);
        }
    }
    if consent.dry_run {
        output.line(Style::Plain, DRY_RUN);
    }
    let warnings: Vec<&String> = change.warnings.iter().chain(&change.risks).collect();
    output.json = json!({"changed": changed, "effects": effects.lines(), "warnings": warnings});
    Ok(output)
}
