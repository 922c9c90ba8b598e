//! The connection as fast apply reads it: ahead of apply, and in bursts.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int};
use std::ptr::null_mut;
use std::time::Instant;

use partrep_core::apply::Backlog;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, WalReceiverConn};

/// The frames that have yet to be read.
pub struct Incoming {
    connection: *mut WalReceiverConn,
    original: pg_sys::walrcv_receive_fn,
    ahead: VecDeque<Vec<u8>>,
    has_ended: bool,
    backlog: Backlog,
}

impl Incoming {
    /// # Safety
    /// The connection is apply's own, and the function is that of libpqwalreceiver.
    pub(super) unsafe fn new(connection: *mut WalReceiverConn, original: pg_sys::walrcv_receive_fn) -> Self {
        Self { connection, original, ahead: VecDeque::new(), has_ended: false, backlog: Backlog::default() }
    }

    /// The frame at this distance, if it arrives by the deadline. Without one it does not wait.
    pub fn peek(&mut self, at: usize, deadline: Option<Instant>) -> Option<&[u8]> {
        while self.ahead.len() <= at && !self.has_ended {
            let (mut buffer, mut socket) = (null_mut(), pg_sys::PGINVALID_SOCKET);
            // SAFETY: whoever is given this to peek holds a copy of the last frame.
            match unsafe { self.try_receive(&mut buffer, &mut socket) } {
                Some(frame) => self.ahead.push_back(copied(frame)),
                None if Instant::now() < deadline? => std::thread::sleep(self.backlog.next_sleep()?),
                None => break,
            }
        }
        self.ahead.get(at).map(Vec::as_slice)
    }

    #[inline]
    pub(super) fn take_peeked(&mut self) -> Option<Vec<u8>> {
        self.ahead.pop_front()
    }

    /// As libpqwalreceiver's function, once the frames that were peeked at have been taken.
    #[inline]
    pub(super) unsafe fn receive(&mut self, buffer: *mut *mut c_char, socket: *mut pg_sys::pgsocket) -> c_int {
        // SAFETY: the arguments are as apply passes them.
        let mut frame = unsafe { self.try_receive(buffer, socket) };
        if frame.is_none()
            && let Some(time) = self.backlog.next_sleep()
        {
            std::thread::sleep(time);
            // SAFETY: as above.
            frame = unsafe { self.try_receive(buffer, socket) };
            if frame.is_none() {
                self.backlog = Backlog::default();
            }
        }
        frame.map_or(-c_int::from(self.has_ended), |frame| frame.len() as c_int)
    }

    /// # Safety
    /// The frame that was received before is no longer in use. Both arguments are places to write to.
    #[inline]
    unsafe fn try_receive<'a>(&mut self, buffer: *mut *mut c_char, socket: *mut pg_sys::pgsocket) -> Option<&'a [u8]> {
        let (original, connection) = (self.original.filter(|_| !self.has_ended)?, self.connection);
        // SAFETY: as the caller promises. The closure holds only the call.
        unsafe {
            let length = pg_guard_ffi_boundary(|| original(connection, buffer, socket));
            self.has_ended = length < 0;
            let frame = (length > 0).then(|| std::slice::from_raw_parts((*buffer).cast(), length as usize))?;
            self.backlog.note(frame);
            Some(frame)
        }
    }
}

/// With room for a zero byte after it.
pub(super) fn copied(frame: &[u8]) -> Vec<u8> {
    let mut copy = Vec::with_capacity(frame.len() + 1);
    copy.extend(frame);
    copy
}
