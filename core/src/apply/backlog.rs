//! Whether more frames are about to arrive.
//!
//! A sender that has to wake apply for each message is slower by a third. So where nobody can be waiting for the next
//! one, apply sleeps for a moment, and does not wait on its socket.

use super::frame::{Kind, is_behind};

/// A transaction with this many frames takes far longer than that sleep.
const LARGE: usize = 1000;

#[derive(Debug, Default)]
pub struct Backlog {
    is_behind: bool,
    /// Since the last commit.
    frames: usize,
}

impl Backlog {
    #[inline]
    pub fn note(&mut self, frame: &[u8]) {
        match Kind::of(frame) {
            Kind::Commit => *self = Self { is_behind: is_behind(frame), frames: 0 },
            _ => self.frames += 1,
        }
    }

    pub fn is_likely(&self) -> bool {
        self.is_behind || self.frames >= LARGE
    }
}
