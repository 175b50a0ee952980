//! The commands `reboot` and `maintenance`. A command goes in, and NodeOperations are created or deleted.
//!
//! The commands do nothing else, so a GitOps tool or another controller gets the same by applying the same objects.

mod arguments;
mod end;
mod request;
mod start;
mod wait;

use anyhow::Result;

pub(crate) use self::arguments::Command;
use self::arguments::Maintenance;
use crate::{
    cluster::Cluster,
    output::{Format, Output},
};

pub(crate) async fn run(cluster: &Cluster, command: Command, format: Option<Format>) -> Result<Output> {
    match command {
        Command::Reboot(options) => start::reboot(cluster, options, format).await,
        Command::Maintenance(Maintenance::Start(options)) => start::maintenance(cluster, options, format).await,
        Command::Maintenance(Maintenance::End(options)) => end::maintenance(cluster, options, format).await,
    }
}
