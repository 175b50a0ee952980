//! Limits the anonymous connections, which are those that have shown no token. Each new connection goes in, and the
//! oldest anonymous one is closed if there are too many.
//!
//! Each connection costs memory for its buffers. Refusing new ones at a limit would let idle ones lock the probes out.

use std::{
    any::Any,
    collections::BTreeMap,
    net::{Shutdown, TcpStream},
    os::fd::AsFd,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use actix_tls::accept::rustls_0_23::TlsStream;
use actix_web::{HttpRequest, dev::Extensions};

/// This limit is ample: kube-apiserver, the kubelet and Prometheus keep a handful of connections open between them.
const MAX_ANONYMOUS: usize = 128;

/// A second handle to the socket of each anonymous connection, by ID. IDs count up, so the oldest comes first.
static ANONYMOUS_SOCKETS: Mutex<BTreeMap<u64, TcpStream>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// A value that is stored with a connection, and drops the second handle to its socket when the connection ends.
struct TrackedConnection {
    id: u64,
}

impl Drop for TrackedConnection {
    fn drop(&mut self) {
        anonymous_sockets().remove(&self.id);
    }
}

fn anonymous_sockets() -> MutexGuard<'static, BTreeMap<u64, TcpStream>> {
    ANONYMOUS_SOCKETS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tracks a new connection as anonymous, and closes the oldest anonymous one if there are too many.
pub(crate) fn track(connection: &dyn Any, connection_data: &mut Extensions) {
    let Some(tls_stream) = connection.downcast_ref::<TlsStream<tokio::net::TcpStream>>() else { return };
    let (tcp_stream, _) = tls_stream.get_ref();
    let Ok(socket) = tcp_stream.as_fd().try_clone_to_owned() else { return };
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    connection_data.insert(TrackedConnection { id });

    let mut sockets = anonymous_sockets();
    sockets.insert(id, socket.into());
    if sockets.len() > MAX_ANONYMOUS
        && let Some((_, oldest)) = sockets.pop_first()
    {
        // The shutdown fails only if the connection has ended already.
        oldest.shutdown(Shutdown::Both).ok();
    }
}

/// Notes that the connection of `request` is an agent's, so that it is never closed to make room.
pub(crate) fn set_authenticated(request: &HttpRequest) {
    if let Some(connection) = request.conn_data::<TrackedConnection>() {
        anonymous_sockets().remove(&connection.id);
    }
}
