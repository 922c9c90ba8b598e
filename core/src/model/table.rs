//! One table, as either server's catalogs show it.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::{Display, FromRepr};

use super::{Bound, Column, Definition, FIRST_USER_OID, Name, Oid, Order, Strategy};
use crate::sql::identifier;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Table {
    pub oid: Oid,
    pub name: Name,
    pub kind: Kind,
    pub unlogged: bool,
    /// Changes at TRUNCATE and at a rewrite.
    pub filenode: Oid,
    /// `None` also while a concurrent detach is pending, as for pgoutput.
    pub parent: Option<Oid>,
    pub bound: Option<Bound>,
    pub detach_pending: bool,
    /// The transaction that attached it. It changes if the table is detached and attached again.
    pub attached_by: Option<u32>,
    pub key: Option<Key>,
    pub identity: Identity,
    pub unique_indexes: Vec<UniqueIndex>,
    /// Without dropped ones. A description leaves them out for a partition, which has those of its root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<Column>,

    /// Only where it was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<Box<Definition>>,

    // The remaining fields are not sent in events or descriptions.
    #[serde(default, skip_serializing)]
    pub owner: String,
    #[serde(default, skip_serializing)]
    pub tablespace: Option<String>,
    #[serde(default, skip_serializing)]
    pub registrations: Vec<Registration>,
    /// Whether its TRUNCATE is sent in the stream.
    #[serde(default, skip_serializing)]
    pub reports_truncate: bool,
    /// Changes with its columns, indexes and constraints, where that was read. Zero for a partition that has none of its own.
    #[serde(skip)]
    pub version: Option<i64>,
    #[serde(skip)]
    pub cached: CacheDetails,
}

/// What only the system-cache reader fills in, for previews and the output plugin.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct CacheDetails {
    pub schema: Oid,
    /// True also while a concurrent detach is pending.
    pub is_partition: bool,
    /// The parent, while a concurrent detach from it is pending.
    pub detaching_from: Option<Oid>,
    /// May stay true after the last child has gone.
    pub has_children: bool,
    /// Its children by plain inheritance.
    pub inheritors: Vec<Table>,
    /// Counts dropped columns too.
    pub column_count: usize,
    /// `None` before the first VACUUM or ANALYZE.
    pub estimated_rows: Option<i64>,
}

/// A row of `pg_inherits`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attachment {
    pub table: Oid,
    pub parent: Oid,
    pub detach_pending: bool,
    /// The row's `ctid`, which changes if the table is detached and attached again.
    pub address: [u16; 3],
}

impl Table {
    pub fn is_partitioned(&self) -> bool {
        self.kind == Kind::Partitioned
    }

    /// Whether its own rows pass through the write-ahead log.
    pub fn logs_rows(&self) -> bool {
        self.kind == Kind::Plain && !self.unlogged
    }

    /// Whether pgoutput considers its changes at all.
    pub fn is_publishable(&self) -> bool {
        self.kind != Kind::Foreign && !self.unlogged && self.oid >= FIRST_USER_OID
    }

    pub fn attach(&mut self, attachment: Attachment) {
        self.detach_pending = attachment.detach_pending;
        *if self.detach_pending { &mut self.cached.detaching_from } else { &mut self.parent } = Some(attachment.parent);
    }

    /// Its parent, even if a concurrent detach is pending.
    pub fn tree_parent(&self) -> Option<Oid> {
        self.parent.or(self.cached.detaching_from)
    }

    pub fn is_default(&self) -> bool {
        self.bound == Some(Bound::Default)
    }

    /// Whether it is partitioned in a way that allows a DEFAULT.
    pub fn takes_default(&self) -> bool {
        self.key.as_ref().is_some_and(|key| key.strategy != Strategy::Hash)
    }

    /// Whether equal bounds under this published table and under a local one hold the same rows, or neither has a key.
    pub fn partitions_like(&self, local: &Self) -> bool {
        let (Some(key), Some(own)) = (&self.key, &local.key) else { return self.key == local.key };
        let mut orders = key.parts.iter().zip(&own.parts).filter_map(|(a, b)| a.order.as_ref().zip(b.order.as_ref()));
        key.is_written_like(own) && orders.all(|(theirs, ours)| theirs.is_like(ours, key.strategy))
    }

    /// Only a root has them.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The plain columns of its partition key.
    pub fn key_columns(&self) -> impl Iterator<Item = &str> {
        self.key.iter().flat_map(|key| &key.parts).filter_map(|part| part.column.as_deref())
    }

    pub fn primary_key(&self) -> Option<&UniqueIndex> {
        self.unique_indexes.iter().find(|index| index.primary)
    }

    pub fn identity_index(&self) -> Option<&UniqueIndex> {
        self.unique_indexes.iter().find(|index| index.serves(self.identity))
    }

    pub fn registration(&self, subscription: Oid) -> Option<&Registration> {
        self.registrations.iter().find(|registration| registration.subscription == subscription)
    }
}

/// The values of `relkind` that are tables.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, FromRepr)]
#[serde(rename_all = "lowercase")]
#[repr(u8)]
pub enum Kind {
    #[default]
    Plain = b'r',
    Partitioned = b'p',
    Foreign = b'f',
}

/// The values of `relreplident`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Display, FromRepr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Identity {
    #[default]
    Default = b'd',
    Nothing = b'n',
    Full = b'f',
    Index = b'i',
}

/// A valid unique index on plain columns, with no predicate.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UniqueIndex {
    pub name: String,
    pub columns: Vec<String>,
    pub primary: bool,
    pub identity: bool,
    pub deferrable: bool,
    /// Whether it is a partition of the parent's index.
    pub inherited: bool,
    /// Whether its last column is `WITHOUT OVERLAPS`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub temporal: bool,
}

impl UniqueIndex {
    /// Whether it is the key of a table that has this replica identity.
    pub fn serves(&self, identity: Identity) -> bool {
        match identity {
            Identity::Default => self.primary && !self.deferrable,
            Identity::Index => self.identity,
            Identity::Full | Identity::Nothing => false,
        }
    }
}

/// A row of `pg_subscription_rel`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct Registration {
    pub subscription: Oid,
    pub state: char,
}

impl Registration {
    /// Whether the first copy is over.
    pub fn is_ready(&self) -> bool {
        self.state == 'r'
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub strategy: Strategy,
    pub parts: Vec<KeyPart>,
    /// The text of all its expressions. It is compared and shown, never run.
    pub expressions: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyPart {
    /// `None` for an expression.
    pub column: Option<String>,
    /// `None` where it is the column's own.
    pub collation: Option<Name>,
    /// `None` where it is the type's default.
    pub operator_class: Option<Name>,
    /// `None` where release 0.1.0 described it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
}

impl Key {
    /// Whether both were made with the same `PARTITION BY`.
    pub fn is_written_like(&self, other: &Self) -> bool {
        let written = |part: &KeyPart| KeyPart { order: None, ..part.clone() };
        (self.strategy, &self.expressions) == (other.strategy, &other.expressions)
            && self.parts.iter().map(written).eq(other.parts.iter().map(written))
    }

    /// Whether it was read without the text of its expressions, which takes a lock.
    pub fn lacks_expressions(&self) -> bool {
        self.expressions.is_none() && self.parts.iter().any(|part| part.column.is_none())
    }

    /// What follows `PARTITION BY`, unless the key has an expression.
    pub fn definition(&self) -> Option<String> {
        self.written_with(Vec::new())
    }

    /// The same, given the SQL of each of its expressions.
    pub fn written_with(&self, expressions: Vec<String>) -> Option<String> {
        let mut expressions = expressions.into_iter().map(|sql| format!("({sql})"));
        let part = |part: &KeyPart| {
            let collation = part.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            let class = part.operator_class.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
            let value =
                part.column.as_ref().map(|name| identifier(name).into_owned()).or_else(|| expressions.next())?;
            Some(format!("{value}{collation}{class}"))
        };
        let parts: Option<Vec<_>> = self.parts.iter().map(part).collect();
        Some(format!("{} ({})", self.strategy, parts?.join(", ")))
    }
}

/// The expressions of a list that a server has printed.
pub fn split_list(list: &str) -> Vec<&str> {
    let (mut depth, mut quote) = (0_i32, None);
    let is_separator = |character| {
        match (character, quote) {
            ('\'' | '"', None) => quote = Some(character),
            ('(' | '[', None) => depth += 1,
            (')' | ']', None) => depth -= 1,
            _ if quote == Some(character) => quote = None,
            _ => {}
        }
        character == ',' && depth == 0 && quote.is_none()
    };
    list.split(is_separator).collect()
}

/// For people only: it may hold the other server's expressions.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(definition) = self.definition() {
            return f.write_str(&definition);
        }
        let columns = self.parts.iter().filter_map(|part| part.column.as_deref());
        write!(f, "{} ({})", self.strategy, columns.chain(self.expressions.as_deref()).join(", "))
    }
}
