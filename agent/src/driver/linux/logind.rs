//! The host's systemd-logind. The path of its D-Bus socket goes in. What keeps the host from rebooting comes out, or the
//! answer to a request to reboot.

use std::{path::Path, time::Duration};

use serde::Serialize;
use tokio::{net::UnixStream, time::timeout};
use zbus::{Connection, DynamicType, Message, connection::Builder};

use crate::driver::HostError;

/// The path of the system bus on the host.
pub(super) const SOCKET: &str = "/run/dbus/system_bus_socket";
const TIMEOUT: Duration = Duration::from_secs(10);

const NAME: &str = "org.freedesktop.login1";
const PATH: &str = "/org/freedesktop/login1";
const MANAGER: &str = "org.freedesktop.login1.Manager";
const ALREADY_SHUTTING_DOWN: &str = "org.freedesktop.login1.OperationInProgress";

/// An entry of `ListInhibitors`: what, who, why, mode, UID and PID.
type Inhibitor = (String, String, String, String, u32, u32);

/// Describes the first inhibitor that blocks a reboot. An error says why logind would not reboot the host at all.
///
/// logind does not enforce the inhibitors of the caller's own user before systemd 257, and most are root's.
pub(super) async fn obstacle(socket: &Path) -> Result<Option<String>, String> {
    let ask = async {
        let bus = connect(socket).await?;
        let inhibitors: Vec<Inhibitor> = call(&bus, "ListInhibitors", &()).await?.body().deserialize()?;
        let can_reboot: String = call(&bus, "CanReboot", &()).await?.body().deserialize()?;
        Ok((inhibitors, can_reboot))
    };
    let (inhibitors, can_reboot) = in_time(ask).await.map_err(|error| cannot_reach(&error))?;
    match inhibitors.iter().find_map(describe_if_blocking) {
        None if can_reboot != "yes" => Err(format!("logind would not reboot the host: CanReboot answers {can_reboot}")),
        inhibitor => Ok(inhibitor),
    }
}

pub(super) async fn reboot(socket: &Path) -> Result<(), HostError> {
    let bus = in_time(connect(socket)).await.map_err(|error| HostError::Unreachable(cannot_reach(&error)))?;
    let may_ask_for_a_password = false;
    match in_time(call(&bus, "Reboot", &may_ask_for_a_password)).await {
        Ok(_) => Ok(()),
        Err(zbus::Error::MethodError(name, ..)) if name.as_str() == ALREADY_SHUTTING_DOWN => Ok(()),
        // The bus sends `NoReply` in place of a logind that the shutdown has stopped.
        Err(zbus::Error::MethodError(name, message, _)) if !name.as_str().ends_with(".NoReply") => Err(
            HostError::Refused(format!("logind refused to reboot the host: {}", message.unwrap_or(name.to_string()))),
        ),
        Err(error) => Err(HostError::NoAnswer(cannot_reach(&error))),
    }
}

/// An inhibitor in the mode `delay` only asks for a few seconds at the shutdown. The kubelet holds one all the time.
fn describe_if_blocking((what, who, why, mode, ..): &Inhibitor) -> Option<String> {
    let blocks = mode.starts_with("block") && what.split(':').any(|action| action == "shutdown");
    blocks.then(|| format!("{who} inhibits the host's shutdown: {why}"))
}

/// Each use has a connection of its own, since an upgrade may restart the bus.
async fn connect(socket: &Path) -> zbus::Result<Connection> {
    Builder::unix_stream(UnixStream::connect(socket).await?.into_std()?).build().await
}

async fn call(bus: &Connection, method: &str, arguments: &(impl Serialize + DynamicType)) -> zbus::Result<Message> {
    bus.call_method(Some(NAME), PATH, Some(MANAGER), method, arguments).await
}

async fn in_time<T>(request: impl Future<Output = zbus::Result<T>>) -> zbus::Result<T> {
    timeout(TIMEOUT, request).await.map_err(|_| zbus::Error::Failure(format!("no answer within {TIMEOUT:?}")))?
}

fn cannot_reach(error: &zbus::Error) -> String {
    format!("cannot reach logind through {SOCKET} on the host: {error}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_inhibitor_that_blocks_the_shutdown_counts() {
        for (what, mode, blocks) in [
            ("shutdown", "block", true),
            ("sleep:shutdown:idle", "block-weak", true),
            ("shutdown", "delay", false),
            ("sleep:handle-power-key", "block", false),
        ] {
            let inhibitor = (what.into(), "backup".into(), "copying".into(), mode.into(), 0, 1);
            let expected = blocks.then_some("backup inhibits the host's shutdown: copying");
            assert_eq!(describe_if_blocking(&inhibitor).as_deref(), expected, "{what} {mode}");
        }
    }
}
