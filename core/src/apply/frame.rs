//! What a frame of the stream is, from its first bytes.

use std::time::Duration;

use crate::model::message::HEADER;
use crate::model::{Lsn, Oid};

/// A larger transaction is not merged with the one before it, which would have to wait for it.
const MOST_BYTES_AHEAD: usize = 64 * 1024;
/// A transaction that is sent this long after its commit is part of a backlog.
const BEHIND: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Of a transaction that has committed or is prepared, with its finish position.
    Begin {
        finish: Lsn,
        is_prepared: bool,
    },
    Origin,
    /// An insert, an update or a delete.
    Row(Oid),
    Relation(Oid),
    Commit,
    Keepalive,
    Other,
}

fn field<const N: usize>(frame: &[u8], at: usize) -> Option<[u8; N]> {
    frame.get(at..)?.first_chunk().copied()
}

impl Kind {
    /// For a stream without blocks of running transactions.
    #[inline]
    pub fn of(frame: &[u8]) -> Self {
        let table = || field(frame, HEADER + 1).map(Oid::from_be_bytes);
        let kind = match (frame.first(), frame.get(HEADER)) {
            (Some(b'w'), Some(b'I' | b'U' | b'D')) => table().map(Self::Row),
            (Some(b'w'), Some(b'R')) => table().map(Self::Relation),
            (Some(b'w'), Some(&tag @ (b'B' | b'b'))) => field(frame, HEADER + 1)
                .map(|it| Self::Begin { finish: Lsn::from_be_bytes(it), is_prepared: tag == b'b' }),
            (Some(b'w'), Some(b'O')) => Some(Self::Origin),
            (Some(b'w'), Some(b'C')) => Some(Self::Commit),
            (Some(b'k'), _) => Some(Self::Keepalive),
            _ => None,
        };
        kind.unwrap_or(Self::Other)
    }
}

/// For a message, by the publisher's clock.
#[inline]
pub(super) fn sent_at(frame: &[u8]) -> Option<i64> {
    field(frame, HEADER - 8).filter(|_| frame.starts_with(b"w")).map(i64::from_be_bytes)
}

/// For a commit. Both times are by the publisher's clock.
pub fn is_behind(commit: &[u8]) -> bool {
    let (sent, committed) = (sent_at(commit), field(commit, HEADER + 18).map(i64::from_be_bytes));
    sent.zip(committed).is_some_and(|(sent, committed)| sent.saturating_sub(committed) > BEHIND.as_micros() as i64)
}

/// Adds the tables of the transaction that comes next. Returns whether all of it has arrived, and it is small and has
/// nothing but rows. `peek` gives the kind and the length of the frame at this distance.
///
/// So no keepalive and no wait falls between two merged transactions. Apply answers those by confirming all that it has
/// seen, since it believes that to be committed.
pub fn transaction_tables(mut peek: impl FnMut(usize) -> Option<(Kind, usize)>, tables: &mut Vec<Oid>) -> bool {
    if !matches!(peek(0), Some((Kind::Begin { is_prepared: false, .. }, _))) {
        return false;
    }
    let mut bytes = 0;
    for (kind, length) in (1..).map_while(peek) {
        bytes += length;
        match kind {
            _ if bytes > MOST_BYTES_AHEAD => break,
            Kind::Commit => return true,
            Kind::Row(table) if !tables.contains(&table) => tables.push(table),
            Kind::Row(_) | Kind::Origin => {}
            _ => break,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEGIN: Kind = Kind::Begin { finish: 1, is_prepared: false };

    fn tables(kinds: &[Kind], length: usize) -> Option<Vec<Oid>> {
        let mut tables = Vec::new();
        transaction_tables(|at| Some((*kinds.get(at)?, length)), &mut tables).then_some(tables)
    }

    #[test]
    fn only_a_whole_and_small_transaction_of_rows_can_be_merged() {
        let whole = [BEGIN, Kind::Origin, Kind::Row(7), Kind::Row(8), Kind::Row(7), Kind::Commit];
        assert_eq!(tables(&whole, 50), Some(vec![7, 8]));
        assert_eq!(tables(&whole, MOST_BYTES_AHEAD / 4), None);
        for at in 0..whole.len() {
            assert_eq!(tables(&whole[..at], 50), None);
            for other in [Kind::Keepalive, Kind::Relation(7), Kind::Other, Kind::Begin { finish: 1, is_prepared: true }]
            {
                assert_eq!(tables(&[&whole[..at], &[other], &whole[at..]].concat(), 50), None);
            }
        }
    }

    #[test]
    fn a_commit_is_behind_by_the_time_of_its_sending() {
        let commit =
            |sent: i64| [&b"w"[..], &[0; 16], &sent.to_be_bytes(), b"C", &[0; 17], &5_i64.to_be_bytes()].concat();
        assert_eq!([5, 100_005, 100_006, i64::MIN].map(|sent| is_behind(&commit(sent))), [false, false, true, false]);
        assert_eq!(Kind::of(&commit(0)), Kind::Commit);
        assert!((0..=HEADER).all(|length| Kind::of(&commit(0)[..length]) == Kind::Other));
    }
}
