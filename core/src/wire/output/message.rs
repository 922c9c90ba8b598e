//! What the server tells the plugin of a transaction, and how it takes the plugin's messages.

use crate::model::Lsn;

pub trait Sink {
    /// Takes a message, with the position of its last line.
    fn send(&mut self, message: &[u8], lsn: Lsn);

    /// The client is waiting for all that has been sent.
    fn finish(&mut self);

    /// Makes room for more in a message that holds a whole transaction, or raises.
    fn reserve(&self, message: &mut Vec<u8>);

    /// The position that such a message has with wal2json, given those of the transaction's two ends.
    fn position_of(&self, first: Lsn, end: Lsn) -> Lsn;
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Transaction {
    pub xid: u32,
    pub origin: u16,
    /// In a streamed transaction, that of the block.
    pub first_lsn: Lsn,
    /// The start and the end of the record that commits, prepares or aborts it.
    pub commit_lsn: Lsn,
    pub end_lsn: Lsn,
}

/// What the next changes belong to.
#[derive(Debug, PartialEq, Eq)]
pub enum Start {
    Committed,
    Prepared { gid: String },
    Block { is_first: bool },
}

/// Of a streamed or a prepared transaction. The text is its global identifier.
#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    StreamCommit,
    StreamAbort { subtransaction: u32 },
    Prepare(String),
    CommitPrepared(String),
    RollbackPrepared(String),
}

pub struct LogicalMessage<'a> {
    pub transactional: bool,
    pub prefix: &'a str,
    pub content: &'a str,
    /// The bytes of a content that is not valid text.
    pub binary: Option<&'a [u8]>,
}
