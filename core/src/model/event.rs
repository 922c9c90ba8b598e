//! A change to a publisher's trees, as it travels in the stream.
//!
//! An event gives the state of the tables that changed, not the commands, so it is safe to repeat.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Description, Oid, parse_versioned};
use crate::error::Result;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub format: u32,
    /// The tables that changed. Those that the description lacks were dropped.
    pub changed: Vec<Oid>,
    /// Tables whose rows have all been sent in the stream, so that a subscriber need not copy them.
    pub complete: BTreeSet<Oid>,
    /// Leaves that are being truncated.
    pub truncated: BTreeSet<Oid>,
    /// The changed tables, their ancestors, and the parents that they left.
    pub description: Description,
}

impl Event {
    pub fn parse(json: &[u8]) -> Result<Self> {
        parse_versioned("event", json)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_format_is_told_from_damage() {
        assert_eq!(Event::parse(br#"{"format":2}"#).unwrap_err().message, "event has unknown format 2");
        assert_eq!(Event::parse(br#"{"format":1}"#).unwrap_err().message, "malformed event");
        assert_eq!(Event::parse(b"\xff").unwrap_err().message, "malformed event");
    }
}
