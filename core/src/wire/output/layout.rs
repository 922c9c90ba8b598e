//! The text of a table's lines that is the same in every row, rendered once.

use super::{Include, json, value};
use crate::model::{Name, Oid};

/// A column of the table whose name the lines bear.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct OutputColumn {
    pub name: String,
    /// Its index in the leaf's rows.
    pub source: u16,
    pub number: i16,
    pub type_oid: Oid,
    pub type_modifier: i32,
    /// As `format_type` prints it.
    pub type_name: String,
    pub not_null: bool,
    pub default: Option<String>,
    pub in_primary_key: bool,
}

/// The columns that are sent. Leaves that are alike share one.
#[derive(Debug)]
pub struct RowLayout {
    pub(super) columns: Vec<ColumnText>,
    /// `pk`, if it is asked for.
    pub(super) key: Option<Vec<u8>>,
}

#[derive(Debug)]
pub(super) struct ColumnText {
    /// From `{"name"` up to the value.
    pub open: Padded<64>,
    pub field: Field,
    /// What follows the value in `columns`, and not in `identity`.
    pub details: Vec<u8>,
    pub name: String,
}

#[derive(Debug, Clone, Copy)]
pub struct Field {
    /// Its index in the layout.
    pub column: u16,
    /// Its index in the leaf's rows.
    pub source: u16,
}

/// A line's `schema`, `table` and `leaf`.
#[derive(Debug)]
pub struct TableNames(pub(super) Padded<96>);

/// Text that is usually short enough to be copied as one fixed block, with no call of `memcpy`.
#[derive(Debug)]
pub(super) struct Padded<const BLOCK: usize> {
    block: [u8; BLOCK],
    text: Box<[u8]>,
}

impl<const BLOCK: usize> Padded<BLOCK> {
    fn new(text: Vec<u8>) -> Self {
        Self { block: std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)), text: text.into() }
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        if self.text.len() > BLOCK {
            return out.extend_from_slice(&self.text);
        }
        value::append_start(out, &self.block, self.text.len());
    }
}

impl RowLayout {
    pub fn new(columns: &[OutputColumn], include: &Include) -> Self {
        let key = include.pk.then(|| {
            let key = columns.iter().filter(|column| column.in_primary_key);
            let entries: Vec<_> = key.map(|column| [&name_and_type(column, include), &b"}"[..]].concat()).collect();
            [b",\"pk\":[", &entries.join(&b',')[..], b"]"].concat()
        });
        let text = |(index, column)| ColumnText::new(index, column, include);
        Self { columns: (0..).zip(columns).map(text).collect(), key }
    }

    /// The columns that are sent, of those at these indexes in the leaf's rows.
    pub fn fields_from(&self, sources: &[u16]) -> Vec<Field> {
        self.columns.iter().map(|column| column.field).filter(|field| sources.contains(&field.source)).collect()
    }
}

impl TableNames {
    /// `leaf` is `None` where the rows go under their own table's name.
    pub fn new(target: &Name, leaf: Option<&Name>, include: &Include) -> Self {
        let mut text = Vec::new();
        table_members(&mut text, target, include);
        if let Some(leaf) = leaf.filter(|_| include.partitions) {
            table_object(&mut text, "leaf", leaf, include);
        }
        Self(Padded::new(text))
    }
}

impl ColumnText {
    fn new(index: u16, column: &OutputColumn, include: &Include) -> Self {
        let mut open = name_and_type(column, include);
        json::key(&mut open, "value");

        let mut details = Vec::new();
        if include.not_null {
            json::key(&mut details, "optional");
            value::boolean(&mut details, !column.not_null);
        }
        if include.column_positions {
            json::key(&mut details, "position");
            value::integer(&mut details, column.number.into());
        }
        match &column.default {
            _ if !include.default => {}
            Some(default) => json::member(&mut details, "default", default),
            None => details.extend_from_slice(b",\"default\":null"),
        }
        let field = Field { column: index, source: column.source };
        Self { open: Padded::new(open), field, details, name: column.name.clone() }
    }
}

fn name_and_type(column: &OutputColumn, include: &Include) -> Vec<u8> {
    let mut text = b"{\"name\":".to_vec();
    json::string(&mut text, column.name.as_bytes());
    if include.types {
        json::member(&mut text, "type", without_lone_quotes(&column.type_name));
    }
    if include.type_oids {
        json::key(&mut text, "typeoid");
        value::integer(&mut text, column.type_oid.into());
    }
    text
}

/// wal2json prints the type `"Mood"` as `Mood`, but `"Mood"[]` as it is.
fn without_lone_quotes(type_name: &str) -> &str {
    let inside = type_name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inside.filter(|inside| !inside.contains('"')).unwrap_or(type_name)
}

/// `,"schema":"s","table":"t"`
pub(super) fn table_members(out: &mut Vec<u8>, name: &Name, include: &Include) {
    if include.schemas {
        json::member(out, "schema", &name.schema);
    }
    json::member(out, "table", &name.name);
}

/// `,"key":{"schema":"s","table":"t"}`
pub(super) fn table_object(out: &mut Vec<u8>, key: &str, name: &Name, include: &Include) {
    json::key(out, key);
    let first_comma = out.len();
    table_members(out, name, include);
    out[first_comma] = b'{';
    out.push(b'}');
}
