//! `status --watch`. The fleet's changes go in. In a terminal the status is redrawn in place; in a pipe, or with
//! `--output`, it is printed again whenever more than an age has changed.

use anyhow::Result;
use serde_json::Value;

use super::summary;
use crate::{
    cluster::Cluster,
    fleet_watch::FleetWatch,
    output::Format,
    terminal::{self, Pipe},
};

const CURSOR_UP: &str = "\x1b[A";
const ERASE_BELOW_CURSOR: &str = "\x1b[J";

/// Keeps showing the status until nothing reads standard output.
pub(crate) async fn watch(cluster: &Cluster, format: Option<Format>) -> Result<()> {
    let mut fleet_watch = FleetWatch::start(cluster).await?;
    let mut screen = Screen::default();
    // The JSON has no ages in it, so comparing it shows whether anything else has changed.
    let mut previous_json = Value::Null;
    loop {
        let output = summary::run(fleet_watch.fleet(), format, service::now());
        let text = output.render(format)?;
        let to_print = match terminal::size() {
            Some(size) if format.is_none() => screen.redraw(&text, size.rows),
            _ if output.json == previous_json => None,
            _ if format == Some(Format::Yaml) => Some(format!("{text}---\n")),
            _ => Some(format!("{text}\n")),
        };
        previous_json = output.json;
        if let Some(text) = to_print
            && terminal::print(&text)? == Pipe::Closed
        {
            return Ok(());
        }
        fleet_watch.refresh().await;
        fleet_watch.poll_controller(cluster).await;
    }
}

/// What the terminal shows.
#[derive(Default)]
struct Screen {
    shown: String,
}

impl Screen {
    /// What to print to replace the shown text with `text`, or `None` if they are the same.
    fn redraw(&mut self, text: &str, rows: usize) -> Option<String> {
        // The cursor needs a row of its own, and cannot move back up to a line that has scrolled away.
        let visible: String = text.split_inclusive('\n').take(rows.saturating_sub(1)).collect();
        if visible == self.shown {
            return None;
        }
        let back_to_top = CURSOR_UP.repeat(self.shown.lines().count());
        self.shown = visible;
        Some(format!("{back_to_top}{ERASE_BELOW_CURSOR}{}", self.shown))
    }
}
