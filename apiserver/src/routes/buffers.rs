//! The memory for the webhooks' bodies and answers. Bytes go into a [`Buffer`], and come out again unless other buffers
//! needed the room.
//!
//! The webhooks take no token, so anybody can send a body slowly or leave an answer unread. Waiting for room would let
//! such a caller hold up a conversion. So the caller that holds the most loses its oldest buffer, and that request fails.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Bytes, Frame},
    header::CONTENT_LENGTH,
};

use super::response::{self, Response};
use crate::{
    Error,
    fair_share::{self, DropOrder, Holding, Source},
};

/// A buffer up to this size is small. Small buffers have room of their own, which large ones cannot take.
const MAX_SMALL_BYTES: usize = 256 << 10;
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
    entries: BTreeMap<u64, Entry>,
    next_id: u64,
}

struct Entry {
    source: Source,
    content: Content,
    /// Whether this is the answer that a conversion is writing. Dropping it wastes that conversion's work.
    is_being_written: bool,
}

enum Content {
    Stored(Vec<u8>),
    /// A thread is parsing this many bytes. They take room, and cannot be dropped.
    InUse(usize),
}

impl Content {
    fn length(&self) -> usize {
        match self {
            Self::Stored(bytes) => bytes.len(),
            Self::InUse(length) => *length,
        }
    }
}

static POOL: Mutex<Pool> = Mutex::new(Pool { entries: BTreeMap::new(), next_id: 0 });

fn lock_pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// Drops buffers until the rest are within each limit.
    fn make_room(&mut self) {
        self.enforce(ROOM_FOR_SMALL, |length| (length <= MAX_SMALL_BYTES).then_some(length));
        self.enforce(ROOM_FOR_LARGE, |length| (length > MAX_SMALL_BYTES).then_some(length));
        self.enforce(MAX_LARGE_BUFFERS, |length| (length > MAX_SMALL_BYTES).then_some(1));
    }

    /// Enforces one limit. `amount_of` says how much of it a buffer of some length takes, if the limit applies to it.
    fn enforce(&mut self, limit: usize, amount_of: fn(usize) -> Option<usize>) {
        let mut holdings = Vec::new();
        for (&id, entry) in &self.entries {
            let length = entry.content.length();
            if length > 0
                && let Some(amount) = amount_of(length)
            {
                let drop_order = match entry.content {
                    Content::InUse(_) => DropOrder::Never,
                    Content::Stored(_) if entry.is_being_written => DropOrder::Last,
                    Content::Stored(_) => DropOrder::First,
                };
                holdings.push(Holding { id, source: entry.source, amount, drop_order });
            }
        }
        while let Some(id) = fair_share::next_to_drop(&holdings, limit) {
            self.entries.remove(&id);
            holdings.retain(|holding| holding.id != id);
        }
    }

    fn bytes(&mut self, id: u64) -> Result<&mut Vec<u8>, Error> {
        match self.entries.get_mut(&id) {
            Some(Entry { content: Content::Stored(bytes), .. }) => Ok(bytes),
            _ => Err(Error::Overloaded),
        }
    }

    /// Takes a buffer's bytes out of the pool. They go on counting against the limits until the buffer is dropped.
    fn lend(&mut self, id: u64) -> Result<Vec<u8>, Error> {
        let bytes = std::mem::take(self.bytes(id)?);
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.content = Content::InUse(bytes.len());
        }
        Ok(bytes)
    }
}

/// Bytes that are dropped when others need the room. Using them afterwards fails with [`Error::Overloaded`].
pub(super) struct Buffer {
    id: u64,
    /// The most bytes that the buffer may hold.
    limit: usize,
}

impl Buffer {
    /// An empty buffer for `source`.
    pub fn new(source: Source, limit: usize) -> Self {
        let mut pool = lock_pool();
        let id = pool.next_id;
        pool.next_id += 1;
        pool.entries.insert(id, Entry { source, content: Content::Stored(Vec::new()), is_being_written: false });
        Self { id, limit }
    }

    /// A buffer that holds `text`, for `source`.
    pub fn with_text(source: Source, text: &str) -> Result<Self, Error> {
        let buffer = Self::new(source, text.len());
        buffer.append(text.as_bytes())?;
        Ok(buffer)
    }

    pub fn append(&self, chunk: &[u8]) -> Result<(), Error> {
        let mut pool = lock_pool();
        let bytes = pool.bytes(self.id)?;
        let new_length = bytes.len() + chunk.len();
        if new_length > self.limit {
            return Err(Error::TooLarge(self.limit));
        }
        // A large buffer gets all its capacity at once. It is then never copied, and its pages cost nothing until they
        // are written.
        if new_length > MAX_SMALL_BYTES {
            let capacity = self.limit.max(MIN_LARGE_ALLOCATION);
            bytes.try_reserve_exact(capacity - bytes.len()).map_err(|_| Error::Overloaded)?;
        }
        bytes.extend_from_slice(chunk);
        pool.make_room();
        Ok(())
    }

    /// While this is set, the caller loses its other buffers before this one.
    pub fn set_being_written(&self, is_being_written: bool) {
        if let Some(entry) = lock_pool().entries.get_mut(&self.id) {
            entry.is_being_written = is_being_written;
        }
    }

    /// Counts the buffer against another caller.
    pub fn set_source(&self, source: Source) {
        if let Some(entry) = lock_pool().entries.get_mut(&self.id) {
            entry.source = source;
        }
    }

    /// Passes the bytes to `look`, which must be quick, since every other buffer waits for it.
    pub fn inspect<T>(&self, look: impl FnOnce(&[u8]) -> T) -> Result<T, Error> {
        Ok(look(lock_pool().bytes(self.id)?))
    }

    pub fn is_small(&self) -> bool {
        self.length() <= MAX_SMALL_BYTES
    }

    /// Passes the bytes to `work`, and frees them afterwards.
    pub fn consume<T>(self, work: impl FnOnce(&[u8]) -> Result<T, Error>) -> Result<T, Error> {
        let bytes = lock_pool().lend(self.id)?;
        work(&bytes)
    }

    /// A response with these bytes as JSON. It is cut off if the buffer is dropped before the client has read it.
    pub fn into_response(self) -> Result<Response, Error> {
        let length = self.length();
        if length == 0 {
            return Err(Error::Overloaded);
        }
        let chunks = (0..length).step_by(CHUNK_BYTES).map(move |start| {
            let end = length.min(start + CHUNK_BYTES);
            self.chunk(start..end).map(Frame::data)
        });
        let mut response = response::with_body(response::JSON, StreamBody::new(stream::iter(chunks)).boxed_unsync());
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        Ok(response)
    }

    /// The number of bytes, which is zero once the buffer has been dropped to make room.
    pub fn length(&self) -> usize {
        lock_pool().entries.get(&self.id).map_or(0, |entry| entry.content.length())
    }

    fn chunk(&self, range: Range<usize>) -> Result<Bytes, Error> {
        let mut pool = lock_pool();
        let chunk = pool.bytes(self.id)?.get(range).ok_or(Error::Overloaded)?;
        Ok(Bytes::copy_from_slice(chunk))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock_pool().entries.remove(&self.id);
    }
}
