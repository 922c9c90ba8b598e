//! Every statement that a step runs or a fix prints, and its SQL.
//!
//! Names and values are quoted here. A field that is said to be SQL comes from this server's own
//! catalogs, never from the publisher.

use derive_more::Display;
use itertools::Itertools;
use serde::Deserialize;

use super::alteration::{Alteration, NewColumn, TypeAlteration};
use crate::model::{Action, Bound, Lsn, Name, SequenceOptions, format_lsn};
use crate::sql::{clause, identifier, identifiers, literal, when};

const INHERITED: &str =
    "INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION";

#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub enum Statement {
    #[display("CREATE SCHEMA IF NOT EXISTS {}", identifier(_0))]
    CreateSchema(String),
    #[display("CREATE SCHEMA {} AUTHORIZATION {}", identifier(schema), identifier(owner))]
    CreateSchemaFor { schema: String, owner: String },
    #[display("DROP SCHEMA {}", identifier(_0))]
    DropSchema(String),
    /// `partition_by` is SQL.
    #[display("CREATE TABLE {name} ({}{}){}", list(columns), primary_key(key), clause(" PARTITION BY ", partition_by))]
    CreateTable { name: Name, columns: Vec<NewColumn>, key: Option<Vec<String>>, partition_by: Option<String> },
    #[display("CREATE TABLE {name} (LIKE {like} {INHERITED}){options}")]
    CreateLike { name: Name, like: Name, options: TableOptions },
    #[display("CREATE TABLE IF NOT EXISTS {name} PARTITION OF {parent} {bound}")]
    CreatePartition { name: Name, parent: Name, bound: Bound },
    /// For rows on their way between two partitions.
    #[display("CREATE {} TABLE {name} AS SELECT {} FROM ONLY {like} WITH NO DATA",
        if name.schema == "pg_temp" { "TEMPORARY" } else { "UNLOGGED" }, identifiers(columns))]
    CreateHolder { name: Name, like: Name, columns: Vec<String> },
    #[display("ALTER TABLE {_0} {_1}")]
    Alter(Name, Alteration),
    #[display("DROP TABLE {_0}")]
    DropTable(Name),
    #[display("TRUNCATE {_0}")]
    Truncate(Name),
    /// `condition` is SQL.
    #[display("DELETE FROM {}{from} WHERE {condition}", when(*only, "ONLY "))]
    DeleteRows { from: Name, only: bool, condition: String },
    #[display("LOCK TABLE ONLY {_0} IN SHARE ROW EXCLUSIVE MODE")]
    LockOutWriters(Name),
    /// `condition` is SQL.
    #[display(
        "WITH moved AS (DELETE FROM {from} WHERE {condition} RETURNING {}) INSERT INTO {to} SELECT * FROM moved",
        identifiers(columns)
    )]
    MoveRows { from: Name, to: Name, columns: Vec<String>, condition: String },
    #[display("INSERT INTO {to} ({}) OVERRIDING SYSTEM VALUE SELECT * FROM {from}", identifiers(columns))]
    CopyRows { from: Name, to: Name, columns: Vec<String> },
    /// `definition` is SQL.
    #[display("CREATE {}INDEX ON {table} {definition}", when(*unique, "UNIQUE "))]
    CreateIndex { table: Name, unique: bool, definition: String },
    #[display("CREATE UNIQUE INDEX {} ON {table} ({})", identifier(name), identifiers(columns))]
    CreateUniqueIndex { name: String, table: Name, columns: Vec<String> },
    /// `definition` is SQL.
    #[display("CREATE {}INDEX {}{} ON {table} {definition}", when(*unique, "UNIQUE "), when(*gently, "CONCURRENTLY "), identifier(name))]
    CreateNamedIndex { name: String, table: Name, unique: bool, definition: String, gently: bool },
    #[display("DROP INDEX IF EXISTS {_0}")]
    DropIndex(Name),
    /// Keeps the rows of a table that is about to lose some of their values.
    #[display("CREATE TABLE {name} AS TABLE {}{of}", when(*only, "ONLY "))]
    CreateCopy { name: Name, of: Name, only: bool },
    #[display("UPDATE {_0} SET {}", list(_1.iter().map(|column| format!("{} = NULL", identifier(column)))))]
    ClearColumns(Name, Vec<String>),
    #[display("CREATE TYPE {_0} AS ENUM ({})", list(_1.iter().map(|label| literal(label))))]
    CreateEnum(Name, Vec<String>),
    #[display("CREATE TYPE {_0} AS ({})", list(_1))]
    CreateComposite(Name, Vec<NewColumn>),
    #[display("CREATE DOMAIN {_0} AS {}{}", _1.type_name, clause(" COLLATE ", &_1.collation))]
    CreateDomain(Name, NewColumn),
    #[display("ALTER TYPE {_0} {_1}")]
    AlterType(Name, TypeAlteration),
    #[display("ALTER DOMAIN {_0} {_1}")]
    AlterDomain(Name, TypeAlteration),
    #[display("DROP TYPE {_0}")]
    DropType(Name),
    #[display("CREATE SEQUENCE {_0} AS {} {_1}", _1.integer)]
    CreateSequence(Name, SequenceOptions),
    #[display("ALTER SEQUENCE {_0} AS {} {_1}", _1.integer)]
    SetSequenceOptions(Name, SequenceOptions),
    #[display("ALTER SEQUENCE {_0} OWNED BY {}",
        _1.as_ref().map_or("NONE".into(), |(table, column)| format!("{table}.{}", identifier(column))))]
    SetSequenceColumn(Name, Option<(Name, String)>),
    #[display("DROP SEQUENCE {_0}")]
    DropSequence(Name),
    #[display("CREATE EXTENSION {} SCHEMA {}", identifier(name), identifier(schema))]
    CreateExtension { name: String, schema: String },
    #[display("REVOKE REFERENCES ON {_0} FROM {}", identifier(_1))]
    RevokeReferences(Name, String),
    #[display("ALTER INDEX {_0} RENAME TO {}", identifier(_1))]
    RenameIndex(Name, String),
    #[display("GRANT {}{} ON {_0} TO {}{}", _1.privilege,
        _1.column.as_ref().map(|column| format!(" ({})", identifier(column))).unwrap_or_default(),
        _1.grantee.as_deref().map_or("PUBLIC".into(), identifier), when(_1.grantable, " WITH GRANT OPTION"))]
    Grant(Name, Grant),
    #[display("GRANT {} TO {}", identifier(role), identifier(to))]
    GrantRole { role: String, to: String },
    #[display("{} CREATE ON SCHEMA {} {} {}", if *lend { "GRANT" } else { "REVOKE" }, identifier(schema),
        if *lend { "TO" } else { "FROM" }, identifier(role))]
    LendCreate { schema: String, role: String, lend: bool },
    #[display("GRANT USAGE ON SCHEMA {} TO {}", identifier(schema), identifier(to))]
    GrantUsage { schema: String, to: String },
    /// Never moves the sequence backwards.
    #[display("SELECT setval({}, {to}) FROM {name} WHERE last_value {} {to}", quoted(name),
        if *ascending { "<=" } else { ">=" })]
    AdvanceSequence { name: Name, to: i64, ascending: bool },
    #[display("SET LOCAL session_replication_role = {}", if *_0 { "DEFAULT" } else { "replica" })]
    FireTriggers(bool),
    #[display("ALTER SYSTEM SET {_0} = {_1}")]
    SetNumber(String, u32),
    #[display("ALTER SYSTEM SET {_0} = {}", list(_1.iter().map(|name| literal(name))))]
    SetList(&'static str, Vec<String>),
    #[display("ALTER SYSTEM SET wal_level = logical")]
    SetWalLevel,
    #[display("SELECT pg_drop_replication_slot({})", literal(_0))]
    DropSlot(String),
    #[display("ALTER PUBLICATION {} SET (publish = '{}')", identifier(_0), list(_1))]
    PublishOnly(String, Vec<Action>),
    #[display("ALTER PUBLICATION {} SET (publish_via_partition_root = {_1})", identifier(_0))]
    SetViaRoot(String, bool),
    #[display("ALTER SUBSCRIPTION {} ENABLE", identifier(_0))]
    Enable(String),
    #[display("ALTER SUBSCRIPTION {} SKIP (lsn = '{}')", identifier(_0), format_lsn(*_1))]
    Skip(String, Lsn),
    #[display("ALTER SUBSCRIPTION {} REFRESH PUBLICATION", identifier(_0))]
    Refresh(String),
    #[display("ALTER SUBSCRIPTION {} DROP PUBLICATION {} WITH (refresh = false)", identifier(_0), identifier(_1))]
    DropPublication(String, String),
    #[display("INSERT INTO pg_subscription_rel SELECT oid, {}::regclass, '{}', NULL FROM pg_subscription WHERE {}",
        quoted(table), if *copy { 'i' } else { 'r' }, is_named(subscription))]
    InsertRegistration { subscription: String, table: Name, copy: bool },
    #[display(
        "DELETE FROM pg_subscription_rel WHERE srrelid = {}::regclass AND srsubid = (SELECT oid FROM pg_subscription WHERE {})",
        quoted(_1),
        is_named(_0)
    )]
    DeleteRegistration(String, Name),
    /// `config` is SQL.
    #[display("UPDATE {config} SET automatic_maintenance = 'off' WHERE parent_table = {}",
        literal(&root.unquoted()))]
    StopPartman { config: String, root: Name },
    #[display("SELECT partrep.configure({}, leaf_interval => {})", quoted(_0), literal(_1))]
    SetLeafInterval(Name, String),
    #[display("SELECT partrep.publish()")]
    Publish,

    #[display("SELECT * FROM partrep.{}({}{_1})", <&str>::from(_1), literal(_0))]
    Call(String, Function),
    /// Statements that must have committed before the next one runs.
    #[display("BEGIN;\n{};\nCOMMIT", script(_0))]
    Transaction(Vec<Statement>),
    /// A line break in a name must not end it.
    #[display("-- {}", _0.replace(['\n', '\r'], " "))]
    Comment(String),
    /// A fix that was rendered here earlier, and stored as text.
    #[display("{_0}")]
    Stored(String),
}

/// One of our functions. It displays as the arguments that follow the subscription.
#[derive(Debug, Clone, PartialEq, Eq, Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[display("")]
pub enum Function {
    Sync,
    Follow,
    #[strum(serialize = "follow")]
    #[display(", fast_apply => true")]
    FollowFast,
    Unfollow,
    Diff,
    #[display(", {}{}", quoted(table), when(*delete_extra, ", delete_extra => true"))]
    Resync {
        table: Name,
        delete_extra: bool,
    },
    #[display(", {}, copy_data => {copy}", quoted(table))]
    Register {
        table: Name,
        copy: bool,
    },
    #[display(", {}", quoted(_0))]
    Unregister(Name),
    #[display(", {}", quoted(_0))]
    Accept(Name),
}

/// `partition_by` is SQL.
#[derive(Debug, Clone, Default, PartialEq, Eq, Display)]
#[display("{}{}{}", clause(" PARTITION BY ", partition_by), when(!storage.is_empty(), &format!(" WITH ({})", list(storage))),
    clause(" TABLESPACE ", &tablespace.as_deref().map(identifier)))]
pub struct TableOptions {
    pub partition_by: Option<String>,
    pub storage: Vec<StorageOption>,
    pub tablespace: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Display, Deserialize)]
#[display("{}{} = {}", when(*of_toast, "toast."), identifier(name), literal(value))]
pub struct StorageOption {
    of_toast: bool,
    name: String,
    value: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Grant {
    pub privilege: String,
    pub column: Option<String>,
    /// `None` for PUBLIC.
    pub grantee: Option<String>,
    pub grantable: bool,
}

impl Function {
    pub fn resync(table: &Name, delete_extra: bool) -> Self {
        Self::Resync { table: table.clone(), delete_extra }
    }

    pub fn on(self, subscription: &str) -> Statement {
        Statement::Call(subscription.to_owned(), self)
    }
}

impl Alteration {
    pub fn on(self, table: &Name) -> Statement {
        Statement::Alter(table.clone(), self)
    }
}

/// The statements as one query string.
pub fn script(statements: &[Statement]) -> String {
    let mut text = String::new();
    for statement in statements {
        let end = if matches!(statement, Statement::Comment(_)) { "\n" } else { ";\n" };
        text.extend([&statement.to_string(), end]);
    }
    text.trim_end_matches('\n').trim_end_matches(';').to_owned()
}

fn list(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    items.into_iter().join(", ")
}

fn primary_key(columns: &Option<Vec<String>>) -> String {
    clause(", PRIMARY KEY ", &columns.as_ref().map(|columns| format!("({})", identifiers(columns))))
}

fn quoted(table: &Name) -> String {
    literal(&table.to_string())
}

fn is_named(subscription: &str) -> String {
    let database = "(SELECT oid FROM pg_database WHERE datname = current_database())";
    format!("subname = {} AND subdbid = {database}", literal(subscription))
}
