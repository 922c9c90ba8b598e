//! The text of a table's lines that is the same in every row, rendered once.

use super::column::name_and_type;
use super::format_1::Arrays;
use super::{Field, Include, OutputColumn, json, value};
use crate::model::Name;

/// The columns that are sent. Leaves that are alike share one.
#[derive(Debug)]
pub struct RowLayout {
    pub(super) columns: Vec<ColumnText>,
    /// `pk`, if it is asked for.
    pub(super) key: Option<Vec<u8>>,
    /// In format 1.
    pub(super) arrays: Option<Box<Arrays>>,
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
        Self {
            columns: (0..).zip(columns).map(text).collect(),
            key,
            arrays: include.format_1.map(|style| Box::new(Arrays::new(columns, style, include))),
        }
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
        match include.format_1 {
            Some(style) => style.names(&mut text, target, include),
            None => table_members(&mut text, target, include),
        }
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
        column.write_details(&mut details, include);
        let field = Field { column: index, source: column.source };
        Self { open: Padded::new(open), field, details, name: column.name.clone() }
    }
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
