//! The settings that every kind of agent has.

use std::{net::IpAddr, path::PathBuf};

use models::time::Span;
use service::settings::{self, Common};

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Settings {
    /// The node that this agent runs on
    #[arg(long, env = "MY_NODE_NAME", value_parser = settings::name)]
    pub node_name: String,

    /// How long a host may take to go down before it is asked again. A graceful shutdown can take five minutes
    #[arg(long, env = "REBOOT_RETRY_INTERVAL", default_value = "6m", value_parser = settings::interval)]
    pub reboot_retry_interval: Span,

    /// The projected token with the audience brupop-apiserver
    #[arg(long, env = "APISERVER_TOKEN_FILE", default_value = "/var/run/secrets/tokens/apiserver-token")]
    pub apiserver_token_file: PathBuf,

    /// The port of the apiserver's Service
    #[arg(long, env = "APISERVER_SERVICE_PORT", default_value = "443", value_parser = settings::port)]
    pub apiserver_service_port: u16,

    /// Where to reach the apiserver from outside the cluster. Without it: the cluster IP of its Service
    #[arg(long, env = "APISERVER_ADDRESS", value_parser = settings::address)]
    pub apiserver_address: Option<IpAddr>,

    /// The port of /healthz and /readyz
    #[arg(long, env = "PROBE_PORT", default_value = "8080", value_parser = settings::port)]
    pub probe_port: u16,

    #[command(flatten)]
    pub common: Common,
}
