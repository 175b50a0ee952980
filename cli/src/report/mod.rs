//! The command `report`. The audit trail goes in, and a row comes out for each update. With `--late`, the nodes go in, and a
//! row comes out for each that has missed its deadline.

mod late;
mod table;
mod updates;

use anyhow::Result;
use models::time::Span;

use self::table::Table;
use crate::cluster::Cluster;

// The doc comments of the fields are their text in `--help`.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// How far back to look
    #[arg(long, default_value = "90d")]
    since: Span,
    /// In place of the updates, list the nodes that have missed their policy's version.deadline
    #[arg(long)]
    late: bool,
}

pub(crate) async fn read(cluster: &Cluster, options: &Options) -> Result<Table> {
    let now = service::now();
    if options.late {
        late::read(cluster, now).await
    } else {
        updates::read(cluster, now - options.since.duration()).await
    }
}
