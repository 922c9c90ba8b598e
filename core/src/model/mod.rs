//! Partition trees and publications as plain values, the same for either server.

mod bound;
mod description;
pub mod event;
mod extras;
pub mod message;
mod name;
mod publication;
pub mod resolve;
mod table;
pub mod types;

pub use bound::{Bound, RangeDatum};
pub use description::{Description, FORMAT, Forest, MAX_DEPTH, parse_versioned};
pub use extras::{Babelfish, Extras, PartitionFunction, PartitionScheme, SchemeUse, Sequence};
pub use name::Name;
pub use publication::{Action, Actions, Member, Publication};
pub use table::{
    Attachment, CacheDetails, Column, ColumnDefault, Identity, Key, KeyPart, Kind, Registration, Strategy, Table,
    UniqueIndex,
};

pub type Oid = u32;
/// A position in a server's write-ahead log.
pub type Lsn = u64;

/// Objects with a lower OID belong to PostgreSQL itself.
pub const FIRST_USER_OID: Oid = 16384;

/// The schema of the extension's own tables, which are part of no tree.
pub const OWN_SCHEMA: &str = "partrep";
