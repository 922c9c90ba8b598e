//! The data of `COPY TO STDOUT` and `START_REPLICATION`.

use std::ops::Deref;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use partrep_core::error::Result;
use pgrx::pg_sys;

use super::Connection;
use crate::pg::sys::libpq as pq;

/// The result of a copy follows its last row at once, so this is generous.
const COPY_RESULT_TIMEOUT: Duration = Duration::from_secs(60);

/// One message of a copy: a row, or a message of a WAL sender.
pub struct Data {
    bytes: *mut u8,
    length: usize,
}

impl Deref for Data {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: libpq gave this many bytes, which last until the drop.
        unsafe { std::slice::from_raw_parts(self.bytes, self.length) }
    }
}

impl Drop for Data {
    fn drop(&mut self) {
        // SAFETY: freed only here.
        unsafe { pq::PQfreemem(self.bytes.cast()) }
    }
}

pub enum Received {
    Data(Data),
    NothingYet,
    /// The copy has ended well, and the connection takes commands again.
    End,
}

impl Connection {
    /// The next message of the copy, if one comes within `timeout`.
    pub fn receive(&self, timeout: Duration) -> Result<Received> {
        let mut deadline = None;
        loop {
            let mut bytes = null_mut();
            // SAFETY: the connection is valid, and the call does not block.
            match unsafe { pq::PQgetCopyData(self.0, &mut bytes, 1) } {
                0 => {}
                -1 => return self.read_results(COPY_RESULT_TIMEOUT).map(|_| Received::End),
                ..0 => return Err(self.failure()),
                length => return Ok(Received::Data(Data { bytes: bytes.cast(), length: length as usize })),
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + timeout);
            if !self.poll(pg_sys::WL_SOCKET_READABLE, deadline)? {
                return Ok(Received::NothingYet);
            }
            // SAFETY: as above.
            if unsafe { pq::PQconsumeInput(self.0) } == 0 {
                return Err(self.failure());
            }
        }
    }

    /// Sends a short message to a WAL sender. What does not fit now goes with the next.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        // SAFETY: the bytes are copied.
        let failed = unsafe {
            pq::PQputCopyData(self.0, message.as_ptr().cast(), message.len() as i32) < 0 || pq::PQflush(self.0) < 0
        };
        if failed { Err(self.failure()) } else { Ok(()) }
    }
}
