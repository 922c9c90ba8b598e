//! A change to a publisher's trees, as it travels in the stream.
//!
//! An event gives the state of the tables that changed, not the commands, so it is safe to repeat.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Definition, Description, Name, Oid, Publication, TableRows, UserType, parse_versioned};
use crate::error::{Error, Result};

/// The prefix of the logical decoding messages that the publisher's script sends.
pub const MESSAGE_PREFIX: &str = "pg_partrep";
/// Release 0.1.0 sent events as rows of `partrep.outbox`.
const OUTBOX_FORMAT: u32 = 1;
const MESSAGE_FORMAT: u32 = 2;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub format: u32,
    /// The tables that changed. Those that the description lacks were dropped.
    pub changed: Vec<Oid>,
    /// Tables whose rows have all been sent in the stream, so that a subscriber need not copy them.
    pub complete: BTreeSet<Oid>,
    /// Leaves that are being truncated.
    pub truncated: BTreeSet<Oid>,
    /// Whether the command has given the rows of the changed tables new values, which it does not send.
    #[serde(skip)]
    pub rewritten: bool,
    /// The changed tables, their ancestors, and the parents that they left.
    pub description: Description,
    /// These stand in for the description's tables if the transaction's snapshot was too old to show them.
    #[serde(skip)]
    pub outlines: Vec<Outline>,
}

/// What the publisher's caches say of a table.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Outline {
    pub oid: Oid,
    pub name: Name,
    pub parent: Option<Oid>,
    pub filenode: Oid,
    /// If this command has attached it: the transaction, and the bound.
    pub attachment: Option<(u32, String)>,
}

impl Event {
    pub fn from_outbox(json: &[u8]) -> Result<Self> {
        parse_versioned("event", OUTBOX_FORMAT, json)
    }

    pub fn from_message(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Message {
            server_version: u32,
            changed: Vec<Oid>,
            complete: BTreeSet<Oid>,
            truncated: BTreeSet<Oid>,
            publications: Vec<Publication>,
            tables: Option<TableRows>,
            #[serde(default)]
            outlines: Vec<Outline>,
            #[serde(default)]
            rewritten: bool,
            definitions: Option<Vec<Definition>>,
            types: Option<Vec<UserType>>,
        }
        let message: Message = parse_versioned("event", MESSAGE_FORMAT, json)?;
        let Message { server_version, changed, complete, truncated, publications, tables, outlines, .. } = message;
        let tables = tables.map(TableRows::into_tables).transpose()?;
        if tables.is_none() && outlines.is_empty() {
            return Err(Error::invalid("malformed event").detail("It describes no table."));
        }
        let mut description = Description::new(server_version, publications, tables.unwrap_or_default());
        description.add_definitions(message.definitions.unwrap_or_default());
        description.types = message.types.unwrap_or_default();
        let rewritten = message.rewritten;
        Ok(Self { format: MESSAGE_FORMAT, changed, complete, truncated, rewritten, description, outlines })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_format_is_told_from_damage() {
        assert_eq!(Event::from_message(br#"{"format":3}"#).unwrap_err().message, "event has unknown format 3");
        assert_eq!(Event::from_message(br#"{"format":2}"#).unwrap_err().message, "malformed event");
        assert_eq!(Event::from_outbox(b"\xff").unwrap_err().message, "malformed event");
    }
}
