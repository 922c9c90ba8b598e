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
pub use description::{Description, FORMAT, Forest, MAX_DEPTH, parents_first, parse_versioned};
pub use extras::{Babelfish, Extras, PartitionFunction, PartitionScheme, SchemeUse, Sequence};
pub use name::Name;
pub use name::{FIRST_USER_OID, Lsn, OWN_SCHEMA, Oid};
pub use publication::{Action, Actions, Member, Publication};
pub use table::{
    Attachment, CacheDetails, Column, ColumnDefault, Identity, Key, KeyPart, Kind, Registration, Strategy, Table,
    UniqueIndex,
};
