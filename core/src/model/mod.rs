//! Partition trees and publications as plain values, the same for either server.

pub mod babelfish;
mod bound;
mod column;
mod definition;
mod description;
pub mod event;
pub mod expression;
mod extras;
pub mod message;
mod name;
mod order;
mod publication;
pub mod resolve;
mod table;
mod table_rows;
pub mod types;

pub use bound::{Bound, RangeDatum};
pub use column::{Column, ColumnDefault, Generated, is_default};
pub use definition::{
    CheckTiming, Definition, ForeignKey, Index, IndexConstraint, IndexPart, Object, ObjectKind, SequenceDefinition,
    SequenceOptions, TypeKind, UserType,
};
pub use description::{Description, FORMAT, Forest, MAX_DEPTH, parents_first, parse_versioned};
pub use event::{Event, MESSAGE_PREFIX, Outline};
pub use extras::{Extras, Sequence};
pub use message::{Datum, Relation, RelationColumn};
pub use name::{FIRST_USER_OID, Lsn, Name, OWN_SCHEMA, Oid, format_lsn};
pub use order::{Collation, Order, Strategy};
pub use publication::{Action, Actions, Member, Publication};
pub use resolve::{Conflict, Route, highest_named};
pub use table::{Attachment, CacheDetails, Identity, Key, KeyPart, Kind, Registration, Table, UniqueIndex, split_list};
pub use table_rows::TableRows;
pub use types::{Fit, hashes_alike, lossless_cast};
