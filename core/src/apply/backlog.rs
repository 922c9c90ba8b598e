//! How long apply sleeps on an empty socket while more frames are about to arrive.
//!
//! A sender is up to twice as fast if it need not wake apply, and if the kernel can join its messages into larger
//! packets. But it must not fill the socket's buffer meanwhile, which shows as a pause between two times of sending.

use std::time::Duration;

use super::frame::{Kind, is_behind, sent_at};

/// A transaction with this many frames takes far longer than the shortest sleep.
const LARGE: usize = 1000;
const SHORTEST: Duration = Duration::from_micros(300);
const LONGEST: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub struct Backlog {
    is_behind: bool,
    /// Since the last commit.
    frames: usize,
    sleep: Duration,
    last_sent_at: Option<i64>,
    /// In microseconds, since the last sleep.
    longest_pause: i64,
}

impl Backlog {
    #[inline]
    pub fn note(&mut self, frame: &[u8]) {
        let Some(now) = sent_at(frame) else { return };
        let pause = self.last_sent_at.replace(now).map_or(0, |last| now.saturating_sub(last));
        (self.longest_pause, self.frames) = (self.longest_pause.max(pause), self.frames + 1);
        if Kind::of(frame) == Kind::Commit {
            (self.is_behind, self.frames) = (is_behind(frame), 0);
        }
    }

    /// `None` where somebody may be waiting for the next frame.
    pub fn next_sleep(&mut self) -> Option<Duration> {
        if !self.is_behind && self.frames < LARGE {
            self.sleep = Duration::ZERO;
            return None;
        }
        let pause = Duration::from_micros(std::mem::take(&mut self.longest_pause).unsigned_abs());
        let was_blocked = pause > self.sleep / 4 + SHORTEST;
        self.sleep = if was_blocked { self.sleep.saturating_sub(pause) / 2 } else { self.sleep * 5 / 4 };
        self.sleep = self.sleep.clamp(SHORTEST, LONGEST);
        Some(self.sleep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sleeps of apply, and how long they block a sender that fills the buffer in this time. All in microseconds.
    fn sleeps(fills_in: i64) -> (Vec<i64>, i64) {
        let (mut backlog, mut now, mut sleeps, mut blocked) = (Backlog::default(), 0_i64, Vec::new(), 0);
        let row = |at: i64| [&b"w"[..], &[0; 16], &at.to_be_bytes(), b"I\0\0\0\x07"].concat();
        (1..LARGE).for_each(|_| backlog.note(&row(0)));
        assert_eq!(backlog.next_sleep(), None);
        for _ in 0..200 {
            backlog.note(&row(now));
            let sleep = backlog.next_sleep().unwrap().as_micros() as i64;
            (0..sleep.min(fills_in)).step_by(50).for_each(|at| backlog.note(&row(now + at)));
            (now, blocked) = (now + sleep, blocked + (sleep - fills_in).max(0));
            sleeps.push(sleep);
        }
        (sleeps, blocked)
    }

    #[test]
    fn the_sleep_grows_as_far_as_the_buffer_allows() {
        let (ample, blocked) = sleeps(1_000_000);
        assert_eq!((ample[0], ample[199], blocked), (300, 20_000, 0));
        for fills_in in [800, 5000] {
            let (sleeps, blocked) = sleeps(fills_in);
            assert!(blocked * 4 < sleeps.iter().sum(), "{sleeps:?}");
        }
    }
}
