//! The memory for the webhooks' bodies while they arrive, wait or leave. Bytes go into a [`Buffer`], and come out again
//! unless newer buffers needed the room.
//!
//! The webhooks take no token, so anybody can send a body slowly or leave an answer unread. Waiting for room would let
//! such a caller hold up a conversion. So the oldest buffer is dropped instead, and its request fails.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

use actix_web::{HttpResponse, body::SizedStream, http::header::ContentType, web::Bytes};
use futures::stream;

use crate::Error;

/// A buffer up to this size is small. Small buffers have room of their own, which large ones cannot take.
pub(super) const MAX_SMALL_BYTES: usize = 256 << 10;
const ROOM_FOR_SMALL: usize = 8 << 20;
/// The room for large buffers holds the largest conversion together with its answer.
const ROOM_FOR_LARGE: usize = 136 << 20;
const MAX_LARGE_BUFFERS: usize = 8;
/// glibc gives an allocation of this size back to the kernel when it is freed. A smaller one may stay resident.
const MIN_LARGE_ALLOCATION: usize = 33 << 20;
/// An answer is handed to its connection in chunks of this size.
const CHUNK_BYTES: usize = 16 << 10;

/// The bytes of every [`Buffer`].
struct Pool {
    /// The buffers by ID. IDs count up, so the oldest comes first.
    buffers: BTreeMap<u64, Vec<u8>>,
    next_id: u64,
    /// The bytes that the running large conversion has reserved.
    reserved_bytes: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { buffers: BTreeMap::new(), next_id: 0, reserved_bytes: 0 });

fn lock_pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// Drops the oldest small buffers and the oldest large ones, until the rest fit.
    fn make_room(&mut self) {
        let mut small_bytes = 0;
        let mut large_bytes = self.reserved_bytes;
        let mut large_count = 0;
        let mut to_drop = Vec::new();
        let newest_first = self.buffers.iter().rev();
        for (&id, bytes) in newest_first {
            if bytes.is_empty() {
                continue;
            }
            let fits = if bytes.len() <= MAX_SMALL_BYTES {
                small_bytes += bytes.len();
                small_bytes <= ROOM_FOR_SMALL
            } else {
                large_bytes += bytes.len();
                large_count += 1;
                large_bytes <= ROOM_FOR_LARGE && large_count <= MAX_LARGE_BUFFERS
            };
            if !fits {
                to_drop.push(id);
            }
        }
        for id in to_drop {
            self.buffers.remove(&id);
        }
    }
}

/// Bytes that are dropped when newer ones need the room. Using them afterwards fails with [`Error::Overloaded`].
pub(super) struct Buffer {
    id: u64,
}

impl Buffer {
    pub fn new(bytes: Vec<u8>) -> Self {
        let mut pool = lock_pool();
        let id = pool.next_id;
        pool.next_id += 1;
        pool.buffers.insert(id, bytes);
        pool.make_room();
        Self { id }
    }

    /// Adds to a buffer that may grow to `limit` bytes.
    pub fn append(&self, chunk: &[u8], limit: usize) -> Result<(), Error> {
        let mut pool = lock_pool();
        let bytes = pool.buffers.get_mut(&self.id).ok_or(Error::Overloaded)?;
        let new_length = bytes.len() + chunk.len();
        if new_length > limit {
            return Err(Error::TooLarge(limit));
        }
        // A large buffer gets all its capacity at once. It is then never copied, and its pages cost nothing until they
        // are written.
        if new_length > MAX_SMALL_BYTES {
            let capacity = limit.max(MIN_LARGE_ALLOCATION);
            bytes.try_reserve_exact(capacity - bytes.len()).map_err(|_| Error::Overloaded)?;
        }
        bytes.extend_from_slice(chunk);
        pool.make_room();
        Ok(())
    }

    pub fn is_small(&self) -> bool {
        self.length() <= MAX_SMALL_BYTES
    }

    /// Takes the bytes out of the pool.
    pub fn into_bytes(self) -> Result<Vec<u8>, Error> {
        let bytes = lock_pool().buffers.remove(&self.id);
        bytes.ok_or(Error::Overloaded)
    }

    /// A response with these bytes as JSON. It is cut off if the buffer is dropped before the client has read it.
    pub fn into_response(self) -> HttpResponse {
        let length = self.length();
        if length == 0 {
            return HttpResponse::from_error(Error::Overloaded);
        }
        let chunks = (0..length).step_by(CHUNK_BYTES).map(move |start| {
            let end = length.min(start + CHUNK_BYTES);
            self.chunk(start..end)
        });
        let body = SizedStream::new(length as u64, stream::iter(chunks));
        HttpResponse::Ok().insert_header(ContentType::json()).body(body)
    }

    /// The number of bytes, which is zero once the buffer has been dropped to make room.
    fn length(&self) -> usize {
        lock_pool().buffers.get(&self.id).map_or(0, Vec::len)
    }

    fn chunk(&self, range: Range<usize>) -> Result<Bytes, Error> {
        let pool = lock_pool();
        let bytes = pool.buffers.get(&self.id).ok_or(Error::Overloaded)?;
        let chunk = bytes.get(range).ok_or(Error::Overloaded)?;
        Ok(Bytes::copy_from_slice(chunk))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock_pool().buffers.remove(&self.id);
    }
}

/// The memory of the one large conversion that runs at a time. Large buffers make room for it until this is dropped.
pub(super) struct Reservation;

impl Reservation {
    pub fn new(bytes: usize) -> Self {
        let reservation = Self;
        reservation.resize(bytes);
        reservation
    }

    pub fn resize(&self, bytes: usize) {
        let mut pool = lock_pool();
        pool.reserved_bytes = bytes;
        pool.make_room();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock_pool().reserved_bytes = 0;
    }
}
