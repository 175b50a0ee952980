//! Limits the anonymous connections, which are those that have shown no token. Each new connection goes in before its
//! TLS handshake. If there are too many, the caller that has the most loses its oldest.
//!
//! Each connection costs memory for its buffers. Refusing new ones at a limit would let idle ones lock the probes out.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    net::IpAddr,
    rc::Rc,
};

use tokio::sync::Notify;

use crate::fair_share::{self, DropOrder, Holding, Source};

/// This limit is ample: kube-apiserver, the kubelet and Prometheus keep a handful of connections open between them.
const MAX_ANONYMOUS: usize = 128;

/// The anonymous connections.
#[derive(Default)]
pub(crate) struct Connections {
    by_id: RefCell<BTreeMap<u64, Entry>>,
    next_id: Cell<u64>,
}

struct Entry {
    source: Source,
    close: Rc<Notify>,
}

/// One connection. It stops counting against the limit when this is dropped.
pub(crate) struct Connection {
    source: Cell<Source>,
    id: u64,
    close: Rc<Notify>,
    connections: Rc<Connections>,
}

impl Connections {
    /// Counts a new connection as anonymous, and tells another one to close if there are too many.
    pub fn add(self: &Rc<Self>, address: IpAddr) -> Connection {
        let source = Source::Address(address);
        let id = self.next_id.replace(self.next_id.get() + 1);
        let close = Rc::new(Notify::new());
        let mut by_id = self.by_id.borrow_mut();
        by_id.insert(id, Entry { source, close: close.clone() });

        let mut holdings = Vec::new();
        for (&id, entry) in by_id.iter() {
            holdings.push(Holding { id, source: entry.source, amount: 1, drop_order: DropOrder::First });
        }
        if let Some(id_to_close) = fair_share::next_to_drop(&holdings, MAX_ANONYMOUS)
            && let Some(entry) = by_id.remove(&id_to_close)
        {
            entry.close.notify_one();
        }
        Connection { source: Cell::new(source), id, close, connections: self.clone() }
    }
}

impl Connection {
    pub fn source(&self) -> Source {
        self.source.get()
    }

    /// Notes that the connection is kube-apiserver's, so that its requests go before those of other callers.
    pub fn set_control_plane(&self) {
        self.source.set(Source::ControlPlane);
        self.set_authenticated();
    }

    /// Completes when the connection has to close, to make room for another.
    pub async fn pushed_out(&self) {
        self.close.notified().await;
    }

    /// Notes that the connection is an agent's, so that it is never closed to make room.
    pub fn set_authenticated(&self) {
        self.connections.by_id.borrow_mut().remove(&self.id);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.connections.by_id.borrow_mut().remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_flood_closes_its_own_oldest_connections_and_no_others() {
        let connections = Rc::new(Connections::default());
        let connect = |caller: u8| connections.add(Ipv4Addr::new(10, 0, 0, caller).into());
        let is_closed = |connection: &Connection| connection.pushed_out().now_or_never().is_some();
        let control_plane = connect(1);
        let agent_beside_the_flood = connect(2);
        agent_beside_the_flood.set_authenticated();

        let flood: Vec<_> = (0..200).map(|_| connect(2)).collect();

        assert!(!is_closed(&control_plane) && !is_closed(&agent_beside_the_flood));
        let closed: Vec<bool> = flood.iter().map(is_closed).collect();
        assert_eq!(closed, [[true; 73].as_slice(), &[false; 127]].concat());
    }
}
