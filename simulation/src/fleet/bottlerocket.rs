//! The I/O half of the agent's Bottlerocket driver, in the model. Its commands go in, and a simulated host answers them.

use agent::{
    attempt::{Action, Outcome},
    driver::bottlerocket::{Bottlerocket, Command, CommandResult},
    host::{Host as ObservedHost, HostError, Status},
};
use kube::ResourceExt;
use models::{
    marks::Marks,
    protocol::{HostSettings, SavedSettings},
};
use serde_json::json;

use super::{agent::SimulatedDriver, cluster::Cluster, power::HostTimers};
use crate::host::{Host, Reply};

impl SimulatedDriver for Bottlerocket {
    fn observe<T>(
        cluster: &mut Cluster,
        node: usize,
        host_timers: &mut HostTimers,
        decide: impl FnOnce(Result<&ObservedHost, &HostError>) -> T,
    ) -> T {
        decide(host_timers.observed.get_or_insert_with(|| observe(&mut cluster.nodes[node].host)).as_ref())
    }

    fn act(
        action: Action<Command>,
        cluster: &mut Cluster,
        node: usize,
        host_timers: &mut HostTimers,
    ) -> Option<Outcome<CommandResult>> {
        match action {
            // Settings that are already saved stay.
            Action::Execute(Command::Save(new)) => {
                Some(edit_saved_settings(cluster, node, |saved| saved.or(Some(new))))
            }
            Action::Execute(Command::Forget(old)) => {
                Some(edit_saved_settings(cluster, node, |saved| saved.filter(|saved| *saved != old)))
            }
            action => act_on_host(action, |method, path, body| host_timers.request(cluster, node, method, path, body)),
        }
    }

    fn see_saved_settings(&mut self, saved: SavedSettings) {
        self.see_saved(saved);
    }
}

/// Changes the host settings that are saved on the Node, as the apiserver would.
fn edit_saved_settings(
    cluster: &mut Cluster,
    node: usize,
    edit: impl FnOnce(Option<SavedSettings>) -> Option<SavedSettings>,
) -> Outcome<CommandResult> {
    let object = &cluster.nodes[node].node;
    let marks = Marks::of(object).unwrap_or_default();
    let mut edited = marks.clone();
    edited.record.host_settings = edit(edited.record.host_settings);
    let patch = marks.patch(&edited, &object.resource_version().unwrap_or_default());
    cluster.patch_node(node, &patch);
    Outcome::Executed(CommandResult::Saved(edited.record.host_settings))
}

/// Performs an action that goes to the host, and returns `None` for any other action.
///
/// `request` takes a method, a path and a body. It returns the host's reply, or `None` if the reply is lost.
pub fn act_on_host(
    action: Action<Command>,
    mut request: impl FnMut(&str, &str, &[u8]) -> Option<Reply>,
) -> Option<Outcome<CommandResult>> {
    match action {
        Action::Execute(Command::Run(command)) => {
            let answer = check_reply(request("POST", command.path(), b""));
            Some(Outcome::Executed(CommandResult::Started(command, answer)))
        }
        Action::Execute(Command::Set(settings)) => {
            let body = json!({
                "updates": {"version-lock": settings.version_lock, "ignore-waves": settings.ignore_waves},
            });
            let mut answer = check_reply(request("PATCH", "/settings", body.to_string().as_bytes()));
            if answer.is_ok() {
                answer = check_reply(request("POST", "/tx/commit_and_apply", b""));
            }
            Some(Outcome::Executed(CommandResult::Set(answer)))
        }
        Action::Reboot => {
            let answer = check_reply(request("POST", "/actions/reboot", b""));
            Some(Outcome::Reboot(answer))
        }
        _ => None,
    }
}

fn check_reply(reply: Option<Reply>) -> Result<(), HostError> {
    let Some(reply) = reply else {
        return Err(HostError::NoAnswer("the answer was lost".into()));
    };
    match reply.code {
        200..300 => Ok(()),
        423 => Err(HostError::Busy),
        code => Err(HostError::Refused(code.to_string())),
    }
}

/// What the agent would read from a host.
pub fn observe(host: &mut Host) -> Result<ObservedHost, HostError> {
    let unreadable = |error: serde_json::Error| HostError::Refused(error.to_string());

    let os_reply = host.request("GET", "/os", b"");
    let os = serde_json::from_str(&os_reply.body).map_err(unreadable)?;

    let status_reply = host.request("GET", "/updates/status", b"");
    let status = match status_reply.code {
        423 => None,
        404 => Some(Status::default()),
        _ => Some(serde_json::from_str(&status_reply.body).map_err(unreadable)?),
    };

    let settings =
        HostSettings { version_lock: host.settings.version_lock.clone(), ignore_waves: host.settings.ignore_waves };
    Ok(ObservedHost { os, settings, status })
}
