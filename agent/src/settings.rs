//! The agent's settings: flags and environment variables go in, and validated values come out.
//!
//! The comments on the fields are the text of `--help`.

use std::{net::IpAddr, path::PathBuf};

use models::time::Span;
use service::settings::{self, Common};

/// Drives the update API of one Bottlerocket host.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "brupop-agent", version)]
pub struct Settings {
    /// The node that this agent runs on
    #[arg(long, env = "MY_NODE_NAME", value_parser = settings::name)]
    pub(crate) node_name: String,

    /// The host's API socket
    #[arg(long, env = "HOST_SOCKET", default_value = "/run/api.sock")]
    pub(crate) host_socket: PathBuf,

    /// How often to check for updates, give or take a quarter
    #[arg(long, env = "UPDATE_CHECK_INTERVAL", default_value = "2m", value_parser = settings::interval)]
    pub(crate) update_check_interval: Span,

    /// How long a host may take to go down before it is asked again. A graceful shutdown can take five minutes
    #[arg(long, env = "REBOOT_RETRY_INTERVAL", default_value = "6m", value_parser = settings::interval)]
    pub(crate) reboot_retry_interval: Span,

    /// The projected token with the audience brupop-apiserver
    #[arg(long, env = "APISERVER_TOKEN_FILE", default_value = "/var/run/secrets/tokens/apiserver-token")]
    pub(crate) apiserver_token_file: PathBuf,

    /// The port of the apiserver's Service
    #[arg(long, env = "APISERVER_SERVICE_PORT", default_value = "443", value_parser = settings::port)]
    pub(crate) apiserver_service_port: u16,

    /// Where to reach the apiserver from outside the cluster. Without it: the cluster IP of its Service
    #[arg(long, env = "APISERVER_ADDRESS", value_parser = settings::address)]
    pub(crate) apiserver_address: Option<IpAddr>,

    /// The port of /healthz and /readyz
    #[arg(long, env = "PROBE_PORT", default_value = "8080", value_parser = settings::port)]
    pub(crate) probe_port: u16,

    /// Brupop 1.4's agent reads this. Here it is the controller's setting, so the agent only warns about it
    #[arg(long, env = "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC", hide = true)]
    pub(crate) exclude_from_lb_wait_time_in_sec: Option<String>,

    #[command(flatten)]
    pub(crate) common: Common,
}

impl AsRef<Common> for Settings {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}
