//! When a WAL sender writes to its socket. Left to itself, it does so after each message.

use std::time::{Duration, Instant};

use super::frame::Kind;

const MOST_BYTES: usize = 32 * 1024;
/// With this much WAL still to decode, more messages are likely to come.
const BACKLOG_BYTES: u64 = 64 * 1024;
const LONGEST_DELAY: Duration = Duration::from_millis(5);

/// The messages that a sender has queued and not yet tried to write.
#[derive(Debug, Default)]
pub struct SendBuffer {
    bytes: usize,
    /// When the first commit among them was queued.
    commit_at: Option<Instant>,
    is_due: bool,
}

impl SendBuffer {
    #[inline]
    pub fn add(&mut self, frame: &[u8]) {
        self.bytes += frame.len();
        match Kind::of(frame) {
            Kind::Commit => self.note_commit(),
            Kind::Keepalive | Kind::Other => self.is_due = true,
            _ => {}
        }
    }

    /// For a plugin that tells of its commits itself.
    #[inline]
    pub fn add_text(&mut self, frame: &[u8]) {
        self.bytes += frame.len();
        self.is_due |= !frame.starts_with(b"w");
    }

    #[inline]
    pub fn note_commit(&mut self) {
        if self.bytes > 0 {
            self.commit_at.get_or_insert_with(Instant::now);
        }
    }

    /// Whether the write can wait. If not, that stays so until all has been written and this is reset.
    #[inline]
    pub fn can_wait(&mut self, undecoded_bytes: impl FnOnce() -> u64) -> bool {
        let is_late = |at: Instant| undecoded_bytes() < BACKLOG_BYTES || at.elapsed() > LONGEST_DELAY;
        self.is_due = self.is_due || self.bytes == 0 || self.bytes >= MOST_BYTES || self.commit_at.is_some_and(is_late);
        !self.is_due
    }

    /// As `can_wait` last said.
    pub fn is_waiting(&self) -> bool {
        !self.is_due && self.bytes > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn can_wait(tags: &[u8], undecoded: u64) -> bool {
        let mut buffer = SendBuffer::default();
        tags.iter().for_each(|tag| buffer.add(&[&b"w"[..], &[0; 24], &[*tag], &[0; 998]].concat()));
        buffer.commit_at = buffer.commit_at.map(|at| at + Duration::from_secs(60));
        buffer.can_wait(|| undecoded)
    }

    #[test]
    fn a_commit_waits_only_behind_a_backlog() {
        assert!(can_wait(b"BRIUD", 0) && can_wait(b"BICBI", BACKLOG_BYTES));
        assert!(!can_wait(b"BIC", 0) && !can_wait(b"BICBI", 0) && !can_wait(b"bIP", BACKLOG_BYTES));
        assert!(can_wait(&[b'I'; 31], 0) && !can_wait(&[b'I'; 32], 0));
    }
}
