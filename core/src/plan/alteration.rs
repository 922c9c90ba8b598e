//! What a statement changes in a table or a type. As in a statement, SQL in a field is this server's own.

use derive_more::Display;

use crate::model::{
    Bound, CheckTiming, Generated, Identity, IndexConstraint, Name, SequenceOptions, lossless_cast, types,
};
use crate::sql::{clause, identifier, identifiers, literal, when};

/// What follows `ALTER TABLE name`.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub enum Alteration {
    #[display("RENAME TO {}", identifier(_0))]
    Rename(String),
    #[display("SET SCHEMA {}", identifier(_0))]
    SetSchema(String),
    #[display("OWNER TO {}", identifier(_0))]
    SetOwner(String),
    #[display("SET LOGGED")]
    SetLogged,
    #[display("ATTACH PARTITION {_0} {_1}")]
    Attach(Name, Bound),
    #[display("DETACH PARTITION {_0}")]
    Detach(Name),
    #[display("DETACH PARTITION {_0} FINALIZE")]
    FinalizeDetach(Name),
    #[display("ADD COLUMN {column}{}{}", when(*not_null, " NOT NULL"), clause(" DEFAULT ", &default.as_deref().map(literal)))]
    AddColumn { column: NewColumn, not_null: bool, default: Option<String> },
    #[display("ADD COLUMN IF NOT EXISTS {_0}")]
    AddMissingColumn(NewColumn),
    #[display("RENAME {} TO {}", identifier(_0), identifier(_1))]
    RenameColumn(String, String),
    #[display("ALTER {} TYPE {}{}{}", identifier(&_0.name), _0.type_name, clause(" COLLATE ", &_0.collation), _1.clause(_0))]
    SetType(NewColumn, Conversion),

    /// The default is SQL.
    #[display("ADD COLUMN {_0}{}", clause(" DEFAULT ", _1))]
    AddOwnColumn(NewColumn, Option<String>),
    #[display("DROP COLUMN {}", identifier(_0))]
    DropColumn(String),
    /// The expression is SQL.
    #[display("ALTER {} SET DEFAULT {_1}", identifier(_0))]
    SetDefault(String, String),
    #[display("ALTER {} SET NOT NULL", identifier(_0))]
    SetNotNull(String),
    #[display("ALTER {} ADD {_1} AS IDENTITY{}", identifier(_0),
        _2.as_ref().map(|(name, options)| format!(" (SEQUENCE NAME {name} {options})")).unwrap_or_default())]
    AddIdentity(String, Generated, Option<(Name, SequenceOptions)>),
    #[display("ALTER {} SET {_1}", identifier(_0))]
    SetGenerated(String, Generated),
    #[display("ALTER {} DROP IDENTITY", identifier(_0))]
    DropIdentity(String),
    /// `definition` is SQL.
    #[display("ADD CONSTRAINT {} {definition}{}", identifier(name), when(!*valid, " NOT VALID"))]
    AddNamedConstraint { name: String, definition: String, valid: bool },
    #[display("ADD CONSTRAINT {} {kind} USING INDEX {}{timing}", identifier(name), identifier(index))]
    PromoteIndex { name: String, kind: IndexConstraint, index: String, timing: CheckTiming },
    #[display("VALIDATE CONSTRAINT {}", identifier(_0))]
    Validate(String),
    #[display("RENAME CONSTRAINT {} TO {}", identifier(_0), identifier(_1))]
    RenameConstraint(String, String),
    #[display("DROP CONSTRAINT IF EXISTS {}", identifier(_0))]
    DropAnyConstraint(String),
    #[display("INHERIT {_0}")]
    Inherit(Name),
    #[display("ALTER {} DROP DEFAULT", identifier(_0))]
    DropDefault(String),
    #[display("ALTER {} DROP NOT NULL", identifier(_0))]
    DropNotNull(String),
    #[display("ALTER {} DROP EXPRESSION", identifier(_0))]
    DropExpression(String),
    #[display("ADD {}{} ({})", name.as_ref().map(|name| format!("CONSTRAINT {} ", identifier(name))).unwrap_or_default(),
        if *primary { "PRIMARY KEY" } else { "UNIQUE" }, identifiers(columns))]
    AddKey { name: Option<String>, primary: bool, columns: Vec<String> },
    #[display("ADD CONSTRAINT {} PRIMARY KEY ({} WITHOUT OVERLAPS)", identifier(name), identifiers(columns))]
    AddTemporalKey { name: String, columns: Vec<String> },
    /// The definition is SQL.
    #[display("ADD {_0}")]
    AddConstraint(String),
    #[display("DROP CONSTRAINT {}", identifier(_0))]
    DropConstraint(String),
    /// Fails unless the table is empty.
    #[display("ADD CHECK (false)")]
    RequireEmpty,
    #[display("REPLICA IDENTITY {}", _0.to_string().to_uppercase())]
    SetIdentity(Identity),
    #[display("{}REPLICA IDENTITY USING INDEX {}",
        columns.iter().map(|column| format!("ALTER {} SET NOT NULL, ", identifier(column))).collect::<String>(),
        identifier(index))]
    UseIndex { index: String, columns: Vec<String> },
}

/// How a column's values reach its new type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conversion {
    Assignment,
    Cast,
    /// As apply would read them.
    ByText,
    /// They are given up.
    Null,
}

impl Conversion {
    fn clause(self, NewColumn { name, type_name, .. }: &NewColumn) -> String {
        match self {
            Self::Assignment => String::new(),
            Self::Cast => format!(" USING {}::{type_name}", identifier(name)),
            Self::ByText => format!(" USING {}::{}", identifier(name), lossless_cast(type_name)),
            Self::Null => " USING NULL".to_owned(),
        }
    }
}

/// What follows `ALTER TYPE name` or `ALTER DOMAIN name`.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub enum TypeAlteration {
    /// One that a table takes too: a new name, schema or owner, or a constraint that goes.
    #[display("{_0}")]
    AsForTable(Alteration),
    #[display("ADD VALUE IF NOT EXISTS {}{}", literal(label), clause(" BEFORE ", &before.as_deref().map(literal)))]
    AddLabel { label: String, before: Option<String> },
    #[display("RENAME VALUE {} TO {}", literal(_0), literal(_1))]
    RenameLabel(String, String),
    #[display("ADD ATTRIBUTE {_0}")]
    AddAttribute(NewColumn),
    #[display("RENAME ATTRIBUTE {} TO {}", identifier(_0), identifier(_1))]
    RenameAttribute(String, String),
    #[display("DROP ATTRIBUTE {}", identifier(_0))]
    DropAttribute(String),
    /// From `CONSTRAINT` on, as SQL.
    #[display("ADD {_0}{}", when(!*_1, " NOT VALID"))]
    AddCheck(String, bool),
    /// The expression is SQL.
    #[display("{}", _0.as_ref().map_or("DROP DEFAULT".into(), |sql| format!("SET DEFAULT {sql}")))]
    SetDefault(Option<String>),
    #[display("{} NOT NULL", if *_0 { "SET" } else { "DROP" })]
    SetNotNull(bool),
}

/// `type_name` and `generation` are SQL.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
#[display(
    "{} {type_name}{}{}{}",
    identifier(name),
    clause(" COLLATE ", collation),
    clause(" GENERATED ALWAYS AS ", generation),
    when(types::is_row_version(type_name), " DEFAULT sys.get_current_full_xact_id()::sys.rowversion")
)]
pub struct NewColumn {
    pub name: String,
    pub type_name: String,
    pub collation: Option<Name>,
    pub generation: Option<String>,
}
