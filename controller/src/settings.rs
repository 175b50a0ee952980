//! The controller's settings: its flags and variables go in, and checked values come out.
//!
//! The doc comments on [`Settings`] and its flags are the text of `--help`.

use std::path::PathBuf;

use chrono::NaiveTime;
use clap::{
    ArgAction::Set,
    FromArgMatches,
    error::{ContextKind, ErrorKind},
};
use models::{
    policy::Limit,
    schedule::{self, Cron, Freeze},
    text::{BadValue, one_line},
    time::Span,
};
use planner::cluster::FleetSettings;
use service::settings::{self, Common, boolean};

/// Sequences the updates of a cluster's Bottlerocket nodes.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "brupop-controller", version)]
pub struct Settings {
    /// For the default policy: how many nodes may be out of service; a count, a percentage or unlimited
    #[arg(long, env = "MAX_CONCURRENT_UPDATE", default_value = "1", allow_hyphen_values = true)]
    pub(crate) max_concurrent_update: Limit,

    /// For the default policy: when updates start, in UTC; a window if the seconds are *, and else a trigger
    #[arg(long, env = "SCHEDULER_CRON_EXPRESSION", default_value = "* * * * * * *", value_parser = cron)]
    pub(crate) scheduler_cron_expression: String,

    /// For the default policy: when the daily window opens, as H:M:S in UTC
    #[arg(long, env = "UPDATE_WINDOW_START", default_value = "0:0:0", value_parser = time_of_day)]
    pub(crate) update_window_start: NaiveTime,

    /// For the default policy: when the daily window closes. With both at 0:0:0 there is no such window
    #[arg(long, env = "UPDATE_WINDOW_STOP", default_value = "0:0:0", value_parser = time_of_day)]
    pub(crate) update_window_stop: NaiveTime,

    /// For the default policy: seconds between leaving load balancers and the drain; 0 is off
    #[arg(
        long,
        env = "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC",
        default_value = "0",
        value_parser = seconds,
        allow_hyphen_values = true
    )]
    pub(crate) exclude_from_lb_wait_time_in_sec: Span,

    /// Whether nodes that no policy selects are updated, under a policy named default
    #[arg(long, env = "DEFAULT_POLICY_ENABLED", default_value = "true", value_parser = boolean, action = Set)]
    pub(crate) default_policy_enabled: bool,

    /// How long a node that has lost a user's policy waits before the default policy applies; a duration, or never
    #[arg(long, env = "DEFAULT_POLICY_ADOPT_AFTER", default_value = "24h", value_parser = adopt_after)]
    default_policy_adopt_after: AdoptAfter,

    /// How many nodes may be out of service across all policies
    #[arg(long, env = "FLEET_MAX_UNAVAILABLE", default_value = "unlimited", allow_hyphen_values = true)]
    fleet_max_unavailable: Limit,

    /// Whether every policy is paused
    #[arg(long, env = "FLEET_PAUSED", default_value = "false", value_parser = boolean, action = Set)]
    fleet_paused: bool,

    /// Stand down: start nothing, let rebooting nodes finish, and undo every mark
    #[arg(long, env = "DECOMMISSION", default_value = "false", value_parser = boolean, action = Set)]
    decommission: bool,

    /// Act as the chart's pre-delete hook, whose Job has this name, and not as a controller
    #[arg(long, env = "PRE_DELETE_JOB", value_parser = settings::name)]
    pub(crate) pre_delete_job: Option<String>,

    /// Freezes for every policy, as a JSON list of {from, until, reason, timeZone}. Without a zone: UTC
    #[arg(long, env = "FLEET_FREEZES", default_value = "[]", value_parser = freezes)]
    fleet_freezes: Freezes,

    /// A node that has failed n times waits 2^n times this, and at most a day
    #[arg(long, env = "RETRY_BACKOFF", default_value = "1m", value_parser = settings::interval)]
    retry_backoff: Span,

    /// How long an emptied node stays protected from autoscalers after its update
    #[arg(long, env = "AUTOSCALER_GRACE", default_value = "2m")]
    autoscaler_grace: Span,

    /// Whether policies may run hooks and placeholder pods, which are Jobs
    #[arg(long, env = "HOOKS_ENABLED", default_value = "true", value_parser = boolean, action = Set)]
    pub(crate) hooks_enabled: bool,

    /// Whether policies may surge Deployments, which takes the right to patch pods
    #[arg(long, env = "SURGE_ENABLED", default_value = "false", value_parser = boolean, action = Set)]
    pub(crate) surge_enabled: bool,

    /// Whether the nodes that are labelled as Linux nodes are rebooted, which takes the right to create NodeOperations
    #[arg(long, env = "LINUX_ENABLED", default_value = "false", value_parser = boolean, action = Set)]
    linux_enabled: bool,

    /// Do nothing until asked to stop, as a placeholder pod does
    #[arg(long)]
    pub(crate) placeholder: bool,

    /// Whether to keep Cluster API's health checks off the Machines that are being updated
    #[arg(long, env = "CLUSTER_API_ENABLED", default_value = "false", value_parser = boolean, action = Set)]
    pub(crate) cluster_api: bool,

    /// A kubeconfig for the cluster that holds the Machines. Without it: --kubeconfig, and then this cluster
    #[arg(long, env = "CLOUD_CONFIG")]
    pub(crate) cloud_config: Option<PathBuf>,

    /// Never look for Machines through --kubeconfig
    #[arg(
        long, env = "CLUSTERAPI_CLOUD_CONFIG_AUTHORITATIVE", default_value = "false", value_parser = boolean,
        action = Set, num_args = 0..=1, default_missing_value = "true"
    )]
    pub(crate) clusterapi_cloud_config_authoritative: bool,

    /// A file that holds the URL of a webhook for notifications. It is read for each one
    #[arg(long, env = "NOTIFICATION_URL_FILE")]
    pub(crate) notification_url_file: Option<PathBuf>,

    /// Whether each node that has been updated is notified too
    #[arg(long, env = "NOTIFY_NODE_UPDATED", default_value = "false", value_parser = boolean, action = Set)]
    pub(crate) notify_node_updated: bool,

    /// The name of this cluster, for notifications and silences
    #[arg(long, env = "CLUSTER_NAME", default_value = "", value_parser = cluster_name)]
    pub(crate) cluster_name: String,

    /// This replica's name in the Lease. Without it: a name made from the process ID
    #[arg(long, env = "POD_NAME", value_parser = settings::name)]
    pub(crate) pod_name: Option<String>,

    /// How long a leader that has gone silent keeps the Lease
    #[arg(long, env = "LEASE_DURATION", default_value = "15s", value_parser = lease_duration)]
    pub(crate) lease_duration: Span,

    /// The port of /metrics, /healthz and /readyz
    #[arg(long, env = "METRICS_PORT", default_value = "8080", value_parser = settings::port)]
    pub(crate) metrics_port: u16,

    /// The variables that could not be read, each with the reason.
    #[arg(skip)]
    pub(crate) mistakes: Vec<String>,

    #[command(flatten)]
    pub(crate) common: Common,
}

/// A wrapper, since clap would take a bare `Vec` for a flag that is repeated.
#[derive(Clone, Debug)]
struct Freezes(Vec<Freeze>);

/// A wrapper, since clap would take a bare `Option` for a flag that may be absent. `None` means never.
#[derive(Clone, Debug)]
struct AdoptAfter(Option<Span>);

impl AsRef<Common> for Settings {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}

impl Settings {
    /// Reads the settings. In a pod, a bad variable is noted as a mistake and takes its default: a controller that
    /// exited would leave nobody to finish the updates that are under way.
    pub fn read(mut command: clap::Command) -> Result<Self, clap::Error> {
        let mut mistakes = Vec::new();
        loop {
            let error = match command.clone().try_get_matches() {
                Ok(matches) => return Ok(Self { mistakes, ..Self::from_arg_matches(&matches)? }),
                Err(error) => error,
            };
            let is_in_pod = std::env::var_os("POD_NAME").is_some();
            if error.kind() != ErrorKind::ValueValidation || !is_in_pod {
                return Err(error);
            }
            let Some(setting) = invalid_setting(&command, &error) else { return Err(error) };
            // The namespace never takes its default, since a controller in another one would be a second operator.
            if setting.id == "namespace" {
                return Err(error);
            }
            let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
            mistakes.push(one_line(&format!("{}: {cause}", setting.variable)));
            // The next try ignores the variable.
            command = command.mut_arg(setting.id, |argument| argument.env(None));
        }
    }

    /// The settings that hold across all policies, for the planner.
    pub(crate) fn fleet(&self) -> FleetSettings {
        FleetSettings {
            max_unavailable: self.fleet_max_unavailable,
            paused: self.fleet_paused,
            decommission: self.decommission,
            freezes: self.fleet_freezes.0.clone(),
            retry_backoff: self.retry_backoff,
            autoscaler_grace: self.autoscaler_grace,
            adopt_after: self.default_policy_adopt_after.0,
            hooks_enabled: self.hooks_enabled,
            surge_enabled: self.surge_enabled,
            linux_enabled: self.linux_enabled,
            mistake: self.mistakes.first().cloned(),
        }
    }
}

/// A setting whose value clap has refused.
struct InvalidSetting {
    id: clap::Id,
    variable: String,
}

/// Finds the setting that `error` is about. clap names it as `--flag <VARIABLE>`.
fn invalid_setting(command: &clap::Command, error: &clap::Error) -> Option<InvalidSetting> {
    let named = error.get(ContextKind::InvalidArg)?.to_string();
    for argument in command.get_arguments() {
        if let Some(variable) = argument.get_env().and_then(|variable| variable.to_str())
            && named.contains(&format!("<{variable}>"))
        {
            return Some(InvalidSetting { id: argument.get_id().clone(), variable: variable.to_owned() });
        }
    }
    None
}

/// An empty text means the default, since charts turn a value that is not set into an empty variable.
fn cron(text: &str) -> Result<String, BadValue> {
    let text = if text.trim().is_empty() { "* * * * * * *" } else { text.trim() };
    text.parse::<Cron>()?;
    Ok(text.to_owned())
}

/// An empty text means the default, since charts turn a value that is not set into an empty variable.
fn time_of_day(text: &str) -> Result<NaiveTime, BadValue> {
    if text.trim().is_empty() { Ok(NaiveTime::MIN) } else { schedule::time_of_day(text) }
}

fn seconds(text: &str) -> Result<Span, BadValue> {
    let seconds = text.trim().parse::<u32>().map_err(|_| BadValue::new(text, "is not a number of seconds", "30"))?;
    // The parser of durations applies their upper bound.
    format!("{seconds}s").parse()
}

fn cluster_name(text: &str) -> Result<String, BadValue> {
    if text.len() > 253 {
        return Err(BadValue::new(text, "is longer than 253 bytes", "production-eu"));
    }
    Ok(one_line(text))
}

fn adopt_after(text: &str) -> Result<AdoptAfter, BadValue> {
    settings::span_or_never(text).map(AdoptAfter)
}

fn freezes(text: &str) -> Result<Freezes, BadValue> {
    settings::freezes(text).map(Freezes)
}

fn lease_duration(text: &str) -> Result<Span, BadValue> {
    let duration: Span = text.parse()?;
    let allowed = Span::seconds(1)..=Span::minutes(60);
    if !allowed.contains(&duration) {
        return Err(BadValue::new(text, "is not between 1s and 1h", "15s"));
    }
    Ok(duration)
}
