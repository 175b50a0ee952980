//! Limits the anonymous connections, which are those that have shown no token. Each new connection goes in before its
//! TLS handshake. If there are too many, the caller that has the most loses its oldest.
//!
//! Each connection costs memory for its buffers. Refusing new ones at a limit would let idle ones lock the probes out.

use std::{
    collections::BTreeMap,
    io,
    net::{Shutdown, SocketAddr, TcpStream},
    os::fd::AsFd,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use actix_web::HttpRequest;

use crate::fair_share::{self, Holding};

/// This limit is ample: kube-apiserver, the kubelet and Prometheus keep a handful of connections open between them.
/// It must stay below the 256 handshakes at which a worker of actix stops accepting connections.
const MAX_ANONYMOUS: usize = 128;

struct AnonymousConnection {
    peer: SocketAddr,
    /// A second handle to the connection's socket, through which it can be closed.
    socket: TcpStream,
}

/// The anonymous connections, by ID.
static ANONYMOUS: Mutex<BTreeMap<u64, AnonymousConnection>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

fn lock_anonymous() -> MutexGuard<'static, BTreeMap<u64, AnonymousConnection>> {
    ANONYMOUS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value to keep for as long as its connection is served. Dropping it drops the second handle to the socket.
pub(crate) struct TrackedConnection {
    id: u64,
}

impl Drop for TrackedConnection {
    fn drop(&mut self) {
        lock_anonymous().remove(&self.id);
    }
}

/// Tracks a new connection as anonymous, and closes another one if there are too many.
pub(crate) fn track(stream: &tokio::net::TcpStream) -> io::Result<TrackedConnection> {
    let peer = stream.peer_addr()?;
    let socket = stream.as_fd().try_clone_to_owned()?.into();
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);

    let mut connections = lock_anonymous();
    connections.insert(id, AnonymousConnection { peer, socket });
    let mut holdings = Vec::new();
    for (&id, connection) in connections.iter() {
        holdings.push(Holding { id, source: connection.peer.ip(), amount: 1, can_drop: true });
    }
    if let Some(id_to_close) = fair_share::next_to_drop(&holdings, MAX_ANONYMOUS)
        && let Some(connection) = connections.remove(&id_to_close)
    {
        // The shutdown fails only if the connection has ended already.
        connection.socket.shutdown(Shutdown::Both).ok();
    }
    Ok(TrackedConnection { id })
}

/// Notes that the connection of `request` is an agent's, so that it is never closed to make room.
pub(crate) fn set_authenticated(request: &HttpRequest) {
    let peer = request.peer_addr();
    lock_anonymous().retain(|_, connection| Some(connection.peer) != peer);
}
