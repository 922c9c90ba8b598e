//! Where apply stands. A change that finds no row writes nothing and does not move the origin, so
//! after a restart it can come again, onto a row that has been inserted since.

use serde::Deserialize;

use crate::model::Lsn;

/// The subscriber's part must be read before the slot's.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct Positions {
    /// The end of the last transaction that wrote something.
    pub origin: Lsn,
    /// What the apply worker has of the last keepalive, and of any message.
    pub keepalive: Option<Lsn>,
    pub received: Option<Lsn>,
    #[serde(default)]
    pub confirmed: Lsn,
    #[serde(default)]
    pub restart: Lsn,
    #[serde(default)]
    pub slot_active: bool,
}

impl Positions {
    /// Every transaction before this has been applied, and no later one has written anything.
    pub fn applied(&self) -> Lsn {
        self.origin.max(self.confirmed).max(self.keepalive.unwrap_or(0))
    }

    /// No transaction after this has been skipped for good. Unknown while a worker starts or ends.
    pub fn reach(&self) -> Option<Lsn> {
        self.received.or((!self.slot_active).then_some(0)).map(|received| received.max(self.applied()))
    }
}

/// The position before which nothing is sent again, whichever server crashes.
#[derive(Debug, Default)]
pub struct Durability {
    durable: Lsn,
    last: Option<Positions>,
}

impl Durability {
    /// The slot is saved whenever its restart position moves, with what was confirmed by then. All
    /// observations must come over one connection, so that no crash lies between them.
    pub fn observe(&mut self, now: &Positions) -> Lsn {
        let saved = self.last.replace(*now).filter(|last| last.restart < now.restart).map_or(0, |last| last.confirmed);
        self.durable = self.durable.max(now.origin).max(now.restart.min(now.confirmed)).max(saved);
        self.durable
    }
}
