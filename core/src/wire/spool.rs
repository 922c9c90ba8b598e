//! Keeps the blocks of streamed transactions, and hands each out at its end as if it had been sent in one piece.
//!
//! PostgreSQL's own spool and its parallel workers do not read through the receiver, and so would bypass fast apply.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pgoutput::MessageParser;
use crate::copy::{Resources, SpillBuffer};
use crate::model::message::HEADER;

/// Each transaction gets this part of the memory, and a file for the rest.
const MEMORY_SHARE: usize = 32;
/// Apply reads nothing from the sender meanwhile, and must not be taken for dead.
const FRAMES_BETWEEN_REPLIES: usize = 500;

struct Transaction {
    /// Each has its length before it, and no transaction ID.
    messages: SpillBuffer,
    /// Where the first message of each subtransaction is, in ascending order.
    starts: Vec<(u32, u64)>,
    subtransactions: FxHashSet<u32>,
}

impl Transaction {
    #[inline]
    fn add(&mut self, xid: u32, tag: u8, rest: &[u8]) {
        if self.starts.last().is_none_or(|last| last.0 != xid) && self.subtransactions.insert(xid) {
            self.starts.push((xid, self.messages.end));
        }
        let [a, b, c, d] = (rest.len() as u32 + 1).to_ne_bytes();
        self.messages.append(&[a, b, c, d, tag]);
        self.messages.append(rest);
    }

    /// All that follows a subtransaction's first message is its own or its children's.
    fn roll_back(&mut self, xid: u32) {
        while self.subtransactions.contains(&xid)
            && let Some((last, start)) = self.starts.pop()
        {
            self.subtransactions.remove(&last);
            self.messages.end = start;
        }
    }
}

struct Replay {
    messages: SpillBuffer,
    /// It has no position. Apply confirms any that it has seen, if it is asked before the commit.
    header: [u8; HEADER],
    first: Option<Vec<u8>>,
    last: Vec<u8>,
    frames: usize,
}

pub struct Spool {
    resources: Resources,
    /// The transaction whose block is being sent.
    current: Option<(u32, Transaction)>,
    waiting: FxHashMap<u32, Transaction>,
    replay: Option<Replay>,
}

impl Spool {
    pub fn new(resources: Resources) -> Self {
        Self { resources, current: None, waiting: FxHashMap::default(), replay: None }
    }

    /// Returns whether the frame is to be kept from apply. One that is malformed is left for apply to refuse.
    #[inline]
    pub fn takes(&mut self, frame: &[u8]) -> bool {
        let ([b'w', ..], Some([tag, rest @ ..])) = (frame, frame.get(HEADER..)) else { return false };
        let mut message = MessageParser(rest);
        let taken = match (&mut self.current, tag) {
            (Some((_, transaction)), b'I' | b'U' | b'D' | b'T' | b'R' | b'Y') => {
                message.take().map(|xid| transaction.add(u32::from_be_bytes(xid), *tag, message.0))
            }
            // Apply does nothing with these.
            (Some(_), b'M' | b'O') => Some(()),
            (Some(_), b'E') => self.current.take().map(|(xid, ended)| _ = self.waiting.insert(xid, ended)),
            (None, b'S') => self.begin_block(message),
            (None, b'A') => self.abort(message),
            (None, b'c' | b'p') => self.finish(frame),
            _ => None,
        };
        taken.is_some()
    }

    fn begin_block(&mut self, mut message: MessageParser) -> Option<()> {
        let (xid, [is_first]) = (u32::from_be_bytes(message.take()?), message.take()?);
        let new = || {
            let messages = SpillBuffer::new(self.resources, MEMORY_SHARE);
            Transaction { messages, starts: Vec::new(), subtransactions: FxHashSet::default() }
        };
        let earlier = self.waiting.remove(&xid);
        self.current = Some((xid, if is_first == 1 { new() } else { earlier? }));
        Some(())
    }

    fn abort(&mut self, mut message: MessageParser) -> Option<()> {
        let [top, aborted] = [message.take()?, message.take()?].map(u32::from_be_bytes);
        if top == aborted {
            self.waiting.remove(&top);
        } else if let Some(transaction) = self.waiting.get_mut(&top) {
            transaction.roll_back(aborted);
        }
        Some(())
    }

    /// A Stream Commit is the transaction's ID and a Commit. A Stream Prepare is a Prepare.
    fn finish(&mut self, frame: &[u8]) -> Option<()> {
        let (own_header, [tag, body @ ..]) = frame.split_first_chunk::<HEADER>()? else { return None };
        let mut header = *own_header;
        header[1..HEADER - 8].fill(0);
        let (xid, first, last) = if *tag == b'c' {
            let (xid, commit) = body.split_first_chunk()?;
            let (position, time) = (commit.get(1..9)?, commit.get(17..25)?);
            (xid, [&header, &b"B"[..], position, time, xid].concat(), [own_header, &b"C"[..], commit].concat())
        } else {
            let xid = body.get(25..)?.first_chunk()?;
            (xid, [&header, &b"b"[..], &body[1..]].concat(), [own_header, &b"P"[..], body].concat())
        };
        let Transaction { messages, .. } = self.waiting.remove(&u32::from_be_bytes(*xid))?;
        self.replay = Some(Replay { messages, header, first: Some(first), last, frames: 0 });
        Some(())
    }

    /// While this holds, apply is to get the frames of `replay` and no other.
    #[inline]
    pub fn is_replaying(&self) -> bool {
        self.replay.is_some()
    }

    /// Replaces the contents of `frame` with the next one.
    #[inline]
    pub fn replay(&mut self, frame: &mut Vec<u8>) {
        let Some(Replay { messages, header, first, last, frames }) = &mut self.replay else { return };
        frame.clear();
        *frames += 1;
        if let Some(first) = first.take() {
            *frame = first;
        } else if messages.start >= messages.end {
            frame.append(last);
            self.replay = None;
        } else if frames.is_multiple_of(FRAMES_BETWEEN_REPLIES) {
            // A keepalive that asks for a reply.
            frame.extend([b"k", &header[9..], &[1]].concat());
        } else {
            let (at, length) = (messages.start + 4, u32::from_ne_bytes(messages.array(messages.start)));
            frame.extend(*header);
            messages.read_onto(at, length as usize, frame);
            messages.start = at + u64::from(length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::copy::shadow::tests::RESOURCES;

    const SENT: [u8; HEADER] = [b'w'; HEADER];

    fn frame(parts: &[&[u8]]) -> Vec<u8> {
        [&SENT[..], &parts.concat()].concat()
    }

    fn replayed(spool: &mut Spool) -> Vec<Vec<u8>> {
        let next = || spool.is_replaying().then(Vec::new).map(|mut it| (spool.replay(&mut it), it).1);
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn interleaved_transactions_come_out_whole_and_without_what_was_rolled_back() {
        let (mut random, mut spool) = (fastrand::Rng::with_seed(1), Spool::new(RESOURCES));
        // For each transaction, its open subtransactions, each with its rows and those of its released children.
        let mut open: [Vec<(u32, Vec<Vec<u8>>)>; 3] = Default::default();
        for serial in 1_u32..3000 {
            let levels = &mut open[random.usize(..3)];
            let (is_first, top) = (levels.is_empty(), levels.first().map_or(serial, |it| it.0).to_be_bytes());
            match random.u8(..if is_first { 1 } else { 12 }) {
                step @ 0..8 => {
                    levels.extend((step < 3).then(|| (serial, Vec::new())));
                    let (xid, rows) = levels.last_mut().unwrap();
                    assert!(spool.takes(&frame(&[b"S", &top, &[is_first.into()]])));
                    for _ in 0..random.u32(1..100) {
                        let row = vec![random.u8(..); random.usize(..300)];
                        assert!(spool.takes(&frame(&[b"I", &xid.to_be_bytes(), &row])));
                        rows.push([b"I", &row[..]].concat());
                    }
                    assert!(!spool.takes(b"k") && spool.takes(&frame(&[b"E"])));
                }
                8 if levels.len() > 1 => {
                    let released = levels.pop().unwrap().1;
                    levels.last_mut().unwrap().1.extend(released);
                }
                8..11 => assert!(spool.takes(&frame(&[b"A", &top, &levels.pop().unwrap().0.to_be_bytes()]))),
                _ => {
                    assert!(spool.takes(&frame(&[b"c", &top, &[0], &[1; 8], &[2; 8], &[3; 8]])));
                    let mut frames = replayed(&mut spool);
                    assert_eq!(frames.pop(), Some(frame(&[b"C", &[0], &[1; 8], &[2; 8], &[3; 8]])));
                    assert!(frames.iter().all(|frame| frame[1..9] == [0; 8]));
                    let messages = frames.iter().filter(|it| it[0] == b'w').map(|it| it[HEADER..].to_vec());
                    let begin = [b"B", &[1; 8][..], &[3; 8], &top].concat();
                    assert!(messages.eq([begin].into_iter().chain(levels.drain(..).flat_map(|it| it.1))));
                }
            }
        }
    }

    #[test]
    fn what_is_cut_short_or_out_of_place_is_left_to_apply() {
        let (mut spool, xid) = (Spool::new(RESOURCES), 5_u32.to_be_bytes());
        let (commit, prepare) = (frame(&[b"c", &xid, &[0; 25]]), frame(&[b"p", &[0; 25], &xid]));
        for stray in [&commit, &prepare, &frame(&[b"S", &xid, &[0]]), &frame(&[b"E"]), &frame(&[b"I", &xid])] {
            assert!(!spool.takes(stray));
        }
        assert!(spool.takes(&frame(&[b"S", &xid, &[1]])) && spool.takes(&frame(&[b"E"])));
        assert!([&commit, &prepare].iter().all(|it| (0..it.len()).all(|length| !spool.takes(&it[..length]))));
        assert!(spool.takes(&prepare));
        assert_eq!(Vec::from_iter(replayed(&mut spool).iter().map(|it| it[HEADER])), b"bP");
    }
}
