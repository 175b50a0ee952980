//! The settings of `brupop-linux-agent`.

use std::path::PathBuf;

use models::{text::BadValue, time::Span};
use service::settings::{self, Common};

use super::shared::Settings;
use crate::driver::linux::{Check, check_command::CheckCommand};

const SENTINELS: &str = r#"["/run/reboot-required","/run/reboot-needed","/run/smart-restart/reboot-hint-marker"]"#;

/// Reports when one Linux host is due a reboot, and reboots it through logind.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "brupop-linux-agent", version)]
pub struct LinuxSettings {
    /// The folder under which the host's folders are mounted
    #[arg(long, env = "HOST_ROOT", default_value = "/host")]
    pub(crate) host_root: PathBuf,

    /// The files on the host that each mean that a reboot is due, as a JSON list
    #[arg(long, env = "SENTINEL_FILES", default_value = SENTINELS, value_parser = paths)]
    sentinel_files: List,

    /// A program on the host and its arguments, as a JSON list. If there is one, it takes the place of the sentinel files
    #[arg(long, env = "CHECK_COMMAND", default_value = "[]", value_parser = list)]
    check_command: List,

    /// The exit code by which that command says that a reboot is due
    #[arg(long, env = "DUE_EXIT_CODE", default_value = "0")]
    due_exit_code: u8,

    /// How often to check whether a reboot is due, give or take a quarter
    #[arg(long, env = "CHECK_INTERVAL", default_value = "2m", value_parser = settings::interval)]
    pub(crate) check_interval: Span,

    #[command(flatten)]
    pub(crate) agent: Settings,
}

/// A wrapper, since clap would take a bare `Vec` for a flag that is repeated.
#[derive(Clone, Debug)]
struct List(Vec<String>);

impl AsRef<Common> for LinuxSettings {
    fn as_ref(&self) -> &Common {
        &self.agent.common
    }
}

impl LinuxSettings {
    pub(crate) fn check(&self) -> Check {
        if self.check_command.0.is_empty() {
            return Check::Sentinels(self.sentinel_files.0.iter().map(PathBuf::from).collect());
        }
        Check::Command(CheckCommand { words: self.check_command.0.clone(), due_exit_code: self.due_exit_code })
    }
}

fn list(text: &str) -> Result<List, BadValue> {
    let example = r#"["needs-restarting", "-r"]"#;
    serde_json::from_str(text).map(List).map_err(|_| BadValue::new(text, "is not a JSON list of strings", example))
}

/// An empty list is refused, since the host would then seem up to date for ever.
fn paths(text: &str) -> Result<List, BadValue> {
    let is_valid = |List(paths): &List| !paths.is_empty() && paths.iter().all(|path| path.starts_with('/'));
    let bad = || BadValue::new(text, "is not a JSON list of one or more absolute paths", r#"["/run/reboot-required"]"#);
    list(text).ok().filter(is_valid).ok_or_else(bad)
}
