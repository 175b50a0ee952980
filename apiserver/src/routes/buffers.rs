//! The memory for bodies that are arriving, waiting or leaving. Bytes go in, and come out unless newer ones took the room.
//!
//! The webhooks take no token, so anybody can send a body slowly or leave an answer unread. Waiting for room would let
//! them hold up a conversion. So the oldest buffer is dropped instead, and its request fails.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use actix_web::{HttpResponse, body::SizedStream, http::header::ContentType, web::Bytes};
use futures::stream;

use crate::Error;

/// A buffer up to this size is small. Small buffers have room of their own, which large ones cannot take.
pub(super) const SMALL: usize = 256 << 10;
const ROOM_FOR_SMALL: usize = 8 << 20;
/// This holds the largest conversion together with its answer.
const ROOM_FOR_LARGE: usize = 136 << 20;
const MOST_LARGE: usize = 8;
/// glibc gives an allocation of this size back to the kernel when it is freed. A smaller one may stay resident.
const ALWAYS_RETURNED: usize = 33 << 20;
/// An answer is handed to its connection in pieces of this size.
const PIECE: usize = 16 << 10;

struct Pool {
    /// By number, and so the oldest first.
    buffers: BTreeMap<u64, Vec<u8>>,
    next: u64,
    /// The bytes of the large conversion that is running.
    in_use: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { buffers: BTreeMap::new(), next: 0, in_use: 0 });

fn pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// Drops the oldest buffers of each size until the rest fit.
    fn make_room(&mut self) {
        let (mut small, mut large, mut count) = (0, self.in_use, 0);
        let mut dropped = Vec::new();
        for (number, bytes) in self.buffers.iter().rev().filter(|(_, bytes)| !bytes.is_empty()) {
            let fits = if bytes.len() <= SMALL {
                small += bytes.len();
                small <= ROOM_FOR_SMALL
            } else {
                large += bytes.len();
                count += 1;
                large <= ROOM_FOR_LARGE && count <= MOST_LARGE
            };
            if !fits {
                dropped.push(*number);
            }
        }
        for number in dropped {
            self.buffers.remove(&number);
        }
    }
}

/// Bytes that are dropped when newer ones need the room.
pub(super) struct Buffer(u64);

impl Buffer {
    pub fn new(bytes: Vec<u8>) -> Self {
        let mut pool = pool();
        let number = pool.next;
        pool.next += 1;
        pool.buffers.insert(number, bytes);
        pool.make_room();
        Self(number)
    }

    /// Adds to a buffer that may grow to `limit` bytes.
    pub fn append(&self, chunk: &[u8], limit: usize) -> Result<(), Error> {
        let mut pool = pool();
        let bytes = pool.buffers.get_mut(&self.0).ok_or(Error::Overloaded)?;
        let length = bytes.len() + chunk.len();
        if length > limit {
            return Err(Error::TooLarge(limit));
        }
        // One allocation is never copied, and its pages cost nothing until they are written.
        if length > SMALL {
            bytes.try_reserve_exact(limit.max(ALWAYS_RETURNED) - bytes.len()).map_err(|_| Error::Overloaded)?;
        }
        bytes.extend_from_slice(chunk);
        pool.make_room();
        Ok(())
    }

    pub fn is_small(&self) -> bool {
        pool().buffers.get(&self.0).is_none_or(|bytes| bytes.len() <= SMALL)
    }

    pub fn take(self) -> Result<Vec<u8>, Error> {
        pool().buffers.remove(&self.0).ok_or(Error::Overloaded)
    }

    /// A response with this JSON. It is cut off if the buffer is dropped before the client has read it.
    pub fn into_response(self) -> HttpResponse {
        let length = pool().buffers.get(&self.0).map_or(0, Vec::len);
        let pieces = (0..length).step_by(PIECE).map(move |start| self.piece(start..length.min(start + PIECE)));
        if length == 0 {
            return HttpResponse::from_error(Error::Overloaded);
        }
        HttpResponse::Ok()
            .insert_header(ContentType::json())
            .body(SizedStream::new(length as u64, stream::iter(pieces)))
    }

    fn piece(&self, range: std::ops::Range<usize>) -> Result<Bytes, Error> {
        pool()
            .buffers
            .get(&self.0)
            .and_then(|bytes| bytes.get(range))
            .map(Bytes::copy_from_slice)
            .ok_or(Error::Overloaded)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        pool().buffers.remove(&self.0);
    }
}

/// The memory of the one large conversion that runs at a time. Large buffers make room for it until this is dropped.
pub(super) struct InUse;

impl InUse {
    pub fn set(&self, bytes: usize) {
        let mut pool = pool();
        pool.in_use = bytes;
        pool.make_room();
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        pool().in_use = 0;
    }
}
