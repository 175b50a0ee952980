//! The bound on connections that have shown no token: a new connection goes in, and the oldest such one is closed.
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

/// kube-apiserver, the kubelet and Prometheus keep a handful open between them.
const MOST_ANONYMOUS: usize = 128;

/// A second handle to the socket of each such connection, by number, and so the oldest first.
static ANONYMOUS: Mutex<BTreeMap<u64, TcpStream>> = Mutex::new(BTreeMap::new());

/// Lives as long as its connection.
struct Number(u64);

fn anonymous() -> MutexGuard<'static, BTreeMap<u64, TcpStream>> {
    ANONYMOUS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Notes a new connection, and closes the oldest if there are too many.
pub(crate) fn admit(connection: &dyn Any, data: &mut Extensions) {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let stream = connection.downcast_ref::<TlsStream<tokio::net::TcpStream>>();
    let Some(socket) = stream.and_then(|stream| stream.get_ref().0.as_fd().try_clone_to_owned().ok()) else { return };
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    data.insert(Number(number));
    let mut open = anonymous();
    open.insert(number, socket.into());
    if open.len() > MOST_ANONYMOUS
        && let Some((_, oldest)) = open.pop_first()
    {
        let _ = oldest.shutdown(Shutdown::Both);
    }
}

/// Notes that the connection of `request` is an agent's, so that it is never closed to make room.
pub(crate) fn trust(request: &HttpRequest) {
    if let Some(Number(number)) = request.conn_data() {
        anonymous().remove(number);
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        anonymous().remove(&self.0);
    }
}
