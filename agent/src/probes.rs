//! The agent's probes: the state of its loop goes in, and the answers to `/healthz` and `/readyz` come out.

use std::{cell::Cell, rc::Rc};

use models::time::{Span, Time};
use service::{
    http::{self, Page},
    now,
};

use crate::settings::Settings;

/// How long the host's socket may be unreachable before the liveness probe fails. When the host's API restarts it
/// makes a new socket, and only a new container can see that one.
const SOCKET_TIMEOUT: Span = Span::minutes(5);

#[derive(Default)]
pub(crate) struct Probes {
    ready: Cell<bool>,
    socket_unreachable_since: Cell<Option<Time>>,
}

impl Probes {
    /// Starts to answer probes in the background.
    pub fn serve(settings: &Settings) -> anyhow::Result<Rc<Self>> {
        let probes = Rc::new(Self::default());
        let served = probes.clone();
        let listener = http::listen(settings.common.bind_address, settings.probe_port)?;
        http::serve(listener, async move |path| match path {
            "/healthz" => Page::Probe(served.is_live()),
            "/readyz" => Page::Probe(served.ready.get()),
            _ => Page::Missing,
        })?;
        Ok(probes)
    }

    /// Makes the agent ready for the rest of its life.
    pub fn set_ready(&self) {
        self.ready.set(true);
    }

    pub fn record_socket(&self, is_reachable: bool) {
        if is_reachable {
            self.socket_unreachable_since.set(None);
        } else if self.socket_unreachable_since.get().is_none() {
            self.socket_unreachable_since.set(Some(now()));
        }
    }

    fn is_live(&self) -> bool {
        self.socket_unreachable_since.get().is_none_or(|since| now() < since + SOCKET_TIMEOUT)
    }
}
