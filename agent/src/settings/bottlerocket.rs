//! The settings of `brupop-agent`.

use std::path::PathBuf;

use models::time::Span;
use service::settings::{self, Common};

use super::shared::Settings;

/// Drives the update API of one Bottlerocket host.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "brupop-agent", version)]
pub struct BottlerocketSettings {
    /// The host's API socket
    #[arg(long, env = "HOST_SOCKET", default_value = "/run/api.sock")]
    pub(crate) host_socket: PathBuf,

    /// How often to check for updates, give or take a quarter
    #[arg(long, env = "UPDATE_CHECK_INTERVAL", default_value = "2m", value_parser = settings::interval)]
    pub(crate) update_check_interval: Span,

    /// Brupop 1.4's agent reads this. Here it is the controller's setting, so the agent only warns about it
    #[arg(long, env = "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC", hide = true)]
    pub(crate) exclude_from_lb_wait_time_in_sec: Option<String>,

    #[command(flatten)]
    pub(crate) agent: Settings,
}

impl AsRef<Common> for BottlerocketSettings {
    fn as_ref(&self) -> &Common {
        &self.agent.common
    }
}

impl BottlerocketSettings {
    pub(crate) fn warn_of_misplaced_setting(&self) {
        let Some(wait) = &self.exclude_from_lb_wait_time_in_sec else { return };
        if !matches!(wait.trim(), "" | "0") {
            tracing::warn!(
                "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC={wait} has no effect on the agent; set the chart's \
                 exclude_from_lb_wait_time_in_sec, or a policy's drain.loadBalancerWait"
            );
        }
    }
}
