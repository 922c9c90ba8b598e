//! The session time zone's offset from UTC, remembered from one change of clocks to the next.

use std::cell::Cell;

use pgrx::pg_sys;

const UNIX_SECONDS_AT_EPOCH: i64 = 946_684_800;
/// A lookup starts up to about 12 days early, so that it also serves times that run backward.
const LEAD_SECONDS: i64 = 1 << 20;

#[derive(Clone, Copy, Default)]
struct OffsetSpan {
    /// The address of a zone, which the server never frees.
    zone: usize,
    from: i64,
    until: i64,
    offset: i32,
}

#[derive(Default)]
pub(super) struct ZoneOffsets(Cell<OffsetSpan>);

impl ZoneOffsets {
    /// Seconds east of Greenwich.
    #[inline]
    pub fn offset_at(&self, timestamp: i64) -> Option<i32> {
        let second = timestamp.div_euclid(1_000_000) + UNIX_SECONDS_AT_EPOCH;
        // SAFETY: reads a global.
        let (span, zone) = (self.0.get(), unsafe { pg_sys::session_timezone });
        if span.zone == zone.addr() && (span.from..span.until).contains(&second) {
            return Some(span.offset);
        }
        let early = span_from(second - second.rem_euclid(LEAD_SECONDS))?;
        let span = if second < early.until { early } else { span_from(second)? };
        self.0.set(span);
        Some(span.offset)
    }
}

fn span_from(from: i64) -> Option<OffsetSpan> {
    let (mut offset, mut until) = (0, 0);
    // SAFETY: the session always has a zone, and every pointer is to a local.
    let (zone, found) = unsafe {
        let zone = pg_sys::session_timezone;
        (zone.addr(), pg_sys::pg_next_dst_boundary(&from, &mut offset, &mut 0, &mut until, &mut 0, &mut 0, zone))
    };
    let until = if found == 0 { i64::MAX } else { until };
    (found >= 0).then_some(OffsetSpan { zone, from, until, offset: offset as i32 })
}
