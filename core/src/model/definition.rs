//! What a table has besides its columns, and the types and sequences that tables use.
//!
//! Each expression is the text that its server prints. That of a publisher is compared and shown, but never run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Column, Name, Oid};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Definition {
    pub table: Oid,
    /// Counts dropped columns too.
    pub column_count: i16,
    /// Another session has the table to itself, so its expressions could not be printed.
    pub is_locked: bool,
    /// The extension that the table belongs to.
    pub extension: Option<String>,
    /// The expression of each generated column, by the column's name.
    pub generations: BTreeMap<String, String>,
    /// In the order of their OIDs.
    pub objects: Vec<Object>,
}

impl Definition {
    pub fn object_named(&self, name: &str) -> Option<&Object> {
        self.objects.iter().find(|object| object.name == name)
    }
}

/// An index or a constraint. A constraint that has an index goes by the OID of that.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    pub oid: Oid,
    pub name: String,
    /// Whether it comes from the table's parent.
    pub inherited: bool,
    pub valid: bool,
    /// Those of its key, or those that its check reads.
    pub columns: Vec<String>,
    pub kind: ObjectKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    Index(Index),
    Check {
        expression: String,
        no_inherit: bool,
    },
    ForeignKey(ForeignKey),
    /// A parent by plain inheritance.
    Inherits(Name),
}

impl Object {
    pub fn index(&self) -> Option<&Index> {
        if let ObjectKind::Index(index) = &self.kind { Some(index) } else { None }
    }

    pub fn foreign_key(&self) -> Option<&ForeignKey> {
        if let ObjectKind::ForeignKey(key) = &self.kind { Some(key) } else { None }
    }

    pub fn is_constraint(&self) -> bool {
        self.index().is_none_or(|index| index.constraint.is_some())
    }

    pub fn is_primary_key(&self) -> bool {
        self.index().is_some_and(|index| index.constraint == Some(IndexConstraint::Primary))
    }

    /// Whether it can refuse a change.
    pub fn restricts(&self) -> bool {
        self.is_constraint() || self.index().is_some_and(|index| index.unique)
    }

    /// Whether both do the same, whatever their names and storage options.
    pub fn is_like(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (ObjectKind::Index(a), ObjectKind::Index(b)) => {
                (&a.method, a.unique, a.nulls_not_distinct, &a.parts, &a.include, &a.predicate, a.timing)
                    == (&b.method, b.unique, b.nulls_not_distinct, &b.parts, &b.include, &b.predicate, b.timing)
            }
            (ObjectKind::ForeignKey(a), ObjectKind::ForeignKey(b)) => {
                self.columns == other.columns && *a == ForeignKey { table: a.table, ..b.clone() }
            }
            (a, b) => a == b,
        }
    }

    /// Two versions of PostgreSQL can print one expression differently, so a name counts too.
    pub fn stands_for(&self, other: &Self) -> bool {
        let is_same_kind = std::mem::discriminant(&self.kind) == std::mem::discriminant(&other.kind);
        self.is_like(other) || is_same_kind && (&self.name, &self.columns) == (&other.name, &other.columns)
    }

    /// To go before its name in a sentence.
    pub fn noun(&self) -> &'static str {
        match self.kind {
            ObjectKind::Inherits(_) => "inheritance from",
            _ if self.is_constraint() => "constraint",
            _ => "index",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Index {
    pub method: String,
    pub unique: bool,
    pub nulls_not_distinct: bool,
    pub parts: Vec<IndexPart>,
    pub include: Vec<String>,
    pub predicate: Option<String>,
    pub options: Vec<(String, String)>,
    pub constraint: Option<IndexConstraint>,
    pub timing: CheckTiming,
    /// Whether its last column is `WITHOUT OVERLAPS`.
    pub temporal: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IndexPart {
    /// A part has one of these two.
    pub column: Option<String>,
    pub expression: Option<String>,
    /// These two are `None` where they are the default.
    pub collation: Option<Name>,
    pub operator_class: Option<Name>,
    pub class_options: Vec<(String, String)>,
    pub descending: bool,
    pub nulls_first: bool,
    /// That of an exclusion constraint.
    pub operator: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
pub enum IndexConstraint {
    #[serde(rename = "p")]
    #[strum(to_string = "PRIMARY KEY")]
    Primary,
    #[serde(rename = "u")]
    #[strum(to_string = "UNIQUE")]
    Unique,
    #[serde(rename = "x")]
    #[strum(to_string = "EXCLUDE")]
    Exclusion,
}

/// When a constraint is checked. It displays as the clause that says so.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum CheckTiming {
    #[default]
    #[strum(to_string = "")]
    Immediate,
    #[strum(to_string = " DEFERRABLE")]
    Deferrable,
    #[strum(to_string = " DEFERRABLE INITIALLY DEFERRED")]
    Deferred,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ForeignKey {
    /// The table that it references.
    pub table: Oid,
    pub name: Name,
    pub columns: Vec<String>,
    pub match_full: bool,
    pub on_update: ReferenceAction,
    pub on_delete: ReferenceAction,
    /// The columns that `on_delete` sets, unless it sets all.
    pub set_columns: Vec<String>,
    pub timing: CheckTiming,
    /// Whether its last column is a `PERIOD`.
    pub temporal: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
pub enum ReferenceAction {
    #[serde(rename = "a")]
    #[strum(to_string = "NO ACTION")]
    Nothing,
    #[serde(rename = "r")]
    #[strum(to_string = "RESTRICT")]
    Restrict,
    #[serde(rename = "c")]
    #[strum(to_string = "CASCADE")]
    Cascade,
    #[serde(rename = "n")]
    #[strum(to_string = "SET NULL")]
    SetNull,
    #[serde(rename = "d")]
    #[strum(to_string = "SET DEFAULT")]
    SetDefault,
}

/// A type that is not PostgreSQL's own, and no array.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UserType {
    pub oid: Oid,
    pub array: Oid,
    pub name: Name,
    pub owner: String,
    pub kind: TypeKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TypeKind {
    /// The labels in their order, each with its OID.
    Enum(Vec<(Oid, String)>),
    /// `base` has the domain's base type, collation, default and NOT NULL.
    Domain {
        base: Box<Column>,
        checks: Vec<Object>,
    },
    Composite(Vec<Column>),
    /// A range, a base type, a table's row type, or any type of an extension.
    Other {
        extension: Option<String>,
    },
}

impl UserType {
    /// Whether the column has this type, or an array of it.
    pub fn is_type_of(&self, column: &Column) -> bool {
        column.type_id != 0 && [self.oid, self.array].contains(&column.type_id)
    }

    /// The values that it is made of.
    pub fn parts(&self) -> &[Column] {
        match &self.kind {
            TypeKind::Domain { base, .. } => std::slice::from_ref(base),
            TypeKind::Composite(attributes) => attributes,
            TypeKind::Enum(_) | TypeKind::Other { .. } => &[],
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SequenceDefinition {
    pub oid: Oid,
    pub name: Name,
    pub owner: String,
    pub options: SequenceOptions,
    /// A table and one of its columns.
    pub owned_by: Option<(Oid, String)>,
    /// Whether it exists only as that of an identity column.
    pub is_identity: bool,
    /// The tables that own it or name it in a default.
    pub tables: Vec<Oid>,
}

/// It displays as the options of `CREATE SEQUENCE`, apart from the type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("INCREMENT {increment} MINVALUE {min} MAXVALUE {max} START {start} CACHE {cache} {}CYCLE", if *cycle { "" } else { "NO " })]
pub struct SequenceOptions {
    pub integer: IntegerType,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub start: i64,
    pub cache: i64,
    pub cycle: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum IntegerType {
    Smallint,
    Integer,
    Bigint,
}
