//! wal2json's format 1: one object for each transaction, and arrays of names, types and values for each row.

use super::column::{holder, without_lone_quotes};
use super::{Field, Include, LogicalMessage, OutputColumn, RowValues, Style, Transaction, json, value};
use crate::model::{Action, Name};

/// The depth of a change's members.
const CHANGE: usize = 3;

/// An array that has an entry for each column that is sent.
#[derive(Debug)]
struct Array {
    key: &'static str,
    entries: Vec<Vec<u8>>,
}

/// What is the same in every row of a table.
#[derive(Debug)]
pub(super) struct Arrays {
    style: Style,
    fields: Vec<Field>,
    of_new: Vec<Array>,
    of_old: Vec<Array>,
    /// All of `of_new`, up to the first value, for a row that leaves out no column.
    whole: Vec<u8>,
    /// Empty unless `pk` is sent.
    key: Vec<u8>,
}

impl Style {
    #[inline]
    fn new_line(self, out: &mut Vec<u8>, depth: usize) {
        if self.is_pretty {
            out.extend_from_slice(&b"\n\t\t\t\t"[..=depth]);
        }
    }

    /// The name of a member. It follows a comma unless it is its object's first.
    #[inline]
    fn key(self, out: &mut Vec<u8>, depth: usize, name: &str) {
        if out.last() != Some(&b'{') {
            out.push(b',');
        }
        self.new_line(out, depth);
        out.push(b'"');
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b"\":");
        self.space(out);
    }

    #[inline]
    fn space(self, out: &mut Vec<u8>) {
        if self.is_pretty {
            out.push(b' ');
        }
    }

    fn member(self, out: &mut Vec<u8>, depth: usize, name: &str, text: &str) {
        self.key(out, depth, name);
        json::string(out, text.as_bytes());
    }

    /// The entries and the end of an array that has been opened.
    #[inline]
    fn entries<T>(self, out: &mut Vec<u8>, items: impl Iterator<Item = T>, write: impl Fn(T, &mut Vec<u8>)) {
        for (at, item) in items.enumerate() {
            if at > 0 {
                out.push(b',');
                self.space(out);
            }
            write(item, out);
        }
        out.push(b']');
    }

    /// These arrays for the chosen columns, and the start of that of their values.
    fn describe(self, out: &mut Vec<u8>, depth: usize, arrays: &[Array], chosen: impl Iterator<Item = Field> + Clone) {
        for (at, Array { key, entries }) in arrays.iter().enumerate() {
            self.key(out, depth, key);
            out.push(b'[');
            if at + 1 < arrays.len() {
                self.entries(out, chosen.clone(), |it, out| out.extend_from_slice(&entries[usize::from(it.column)]));
            }
        }
    }

    fn close(self, out: &mut Vec<u8>, depth: usize) {
        self.new_line(out, depth);
        out.push(b'}');
    }

    pub(super) fn names(self, out: &mut Vec<u8>, name: &Name, include: &Include) {
        if include.schemas {
            self.member(out, CHANGE, "schema", &name.schema);
        }
        self.member(out, CHANGE, "table", &name.name);
    }

    /// A message that is not transactional has no `transaction`.
    pub(super) fn begin(self, out: &mut Vec<u8>, transaction: Option<(&Transaction, &str)>, include: &Include) {
        out.push(b'{');
        if let Some((transaction, time)) = transaction {
            if include.xids {
                self.key(out, 1, "xid");
                value::integer(out, transaction.xid.into());
            }
            if include.lsn {
                self.key(out, 1, "nextlsn");
                value::lsn(out, transaction.end_lsn);
            }
            if include.timestamp {
                self.member(out, 1, "timestamp", time);
            }
            if include.origin {
                self.key(out, 1, "origin");
                value::integer(out, transaction.origin.into());
            }
        }
        self.key(out, 1, "change");
        out.push(b'[');
    }

    /// A chunk begins with no line end of its own.
    #[inline]
    fn next_part(self, out: &mut Vec<u8>, depth: usize) {
        if self.is_pretty {
            out.extend_from_slice(&b"\n\t\t"[usize::from(self.in_chunks)..=depth]);
        }
    }

    pub(super) fn end(self, out: &mut Vec<u8>) {
        self.next_part(out, 1);
        out.push(b']');
        self.close(out, 0);
    }

    #[inline]
    fn open_change(self, out: &mut Vec<u8>, is_first: bool, kind: &str) {
        self.next_part(out, CHANGE - 1);
        if !is_first {
            out.push(b',');
        }
        out.push(b'{');
        self.key(out, CHANGE, "kind");
        out.push(b'"');
        out.extend_from_slice(kind.as_bytes());
        out.push(b'"');
    }

    pub(super) fn message(self, out: &mut Vec<u8>, is_first: bool, message: &LogicalMessage) {
        self.open_change(out, is_first, "message");
        self.key(out, CHANGE, "transactional");
        value::boolean(out, message.transactional);
        self.member(out, CHANGE, "prefix", message.prefix);
        self.member(out, CHANGE, "content", message.content);
        if let Some(bytes) = message.binary {
            self.key(out, CHANGE, "content_hex");
            value::hex(out, bytes);
        }
        self.close(out, CHANGE - 1);
    }
}

impl Arrays {
    pub fn new(columns: &[OutputColumn], style: Style, include: &Include) -> Self {
        let array = |key, write: fn(&OutputColumn, &mut Vec<u8>)| {
            let entry = |column| {
                let mut text = Vec::new();
                write(column, &mut text);
                text
            };
            Array { key, entries: columns.iter().map(entry).collect() }
        };
        let names = |key| array(key, |it, out| json::string(out, it.name.as_bytes()));
        let types = |key| array(key, |it, out| json::string(out, without_lone_quotes(&it.type_name).as_bytes()));
        let type_oids = |key| array(key, |it, out| value::integer(out, it.type_oid.into()));
        let values = |key| Array { key, entries: Vec::new() };
        let chosen = |arrays: Vec<(bool, Array)>| Vec::from_iter(arrays.into_iter().filter(|it| it.0).map(|it| it.1));
        let of_new = chosen(vec![
            (true, names("columnnames")),
            (include.types, types("columntypes")),
            (include.type_oids, type_oids("columntypeoids")),
            (include.column_positions, array("columnpositions", |it, out| value::integer(out, it.number.into()))),
            (include.not_null, array("columnoptionals", |it, out| value::boolean(out, !it.not_null))),
            (include.default, array("columndefaults", |it, out| json::optional(out, it.default.as_deref()))),
            (true, values("columnvalues")),
        ]);
        let of_old = chosen(vec![
            (true, names("keynames")),
            (include.types, types("keytypes")),
            (include.type_oids, type_oids("keytypeoids")),
            (true, values("keyvalues")),
        ]);
        let fields = Vec::from_iter((0..).zip(columns).map(|(column, it)| Field { column, source: it.source }));
        let (mut whole, mut key) = (Vec::new(), Vec::new());
        style.describe(&mut whole, CHANGE, &of_new, fields.iter().copied());
        let in_key = fields.iter().copied().filter(|field| columns[usize::from(field.column)].in_primary_key);
        if include.pk && in_key.clone().next().is_some() {
            style.key(&mut key, CHANGE, "pk");
            key.push(b'{');
            style.describe(&mut key, CHANGE + 1, &[names("pknames"), values("pktypes")], in_key.clone());
            let (types, typed) = (types("").entries, in_key.filter(|_| include.types));
            style.entries(&mut key, typed, |field, out| out.extend_from_slice(&types[usize::from(field.column)]));
            style.close(&mut key, CHANGE);
        }
        Self { style, fields, of_new, of_old, whole, key }
    }

    #[inline]
    pub(super) fn change<R: RowValues>(
        &self,
        out: &mut Vec<u8>,
        is_first: bool,
        action: Action,
        names: impl FnOnce(&mut Vec<u8>),
        identity: &[Field],
        [old, new]: [Option<&R>; 2],
    ) {
        let style = self.style;
        style.open_change(out, is_first, action.into());
        names(out);
        if let Some(new) = new.filter(|_| action != Action::Delete) {
            let holder = |field| holder(field, new, old.filter(|_| action == Action::Insert));
            let held = self.fields.iter().filter_map(|&field| Some((field, holder(field)?)));
            if self.fields.iter().any(|&field| new.is_unchanged(field)) {
                style.describe(out, CHANGE, &self.of_new, held.clone().map(|(field, _)| field));
            } else {
                out.extend_from_slice(&self.whole);
            }
            style.entries(out, held, |(field, row), out| row.write(field, out));
        }
        out.extend_from_slice(&self.key);
        if action != Action::Insert {
            style.key(out, CHANGE, "oldkeys");
            out.push(b'{');
            let row = old.or(new);
            let is_sent = |&field: &Field| row.is_some_and(|row| !row.is_null(field) && !row.is_unchanged(field));
            let sent = identity.iter().copied().filter(is_sent);
            style.describe(out, CHANGE + 1, &self.of_old, sent.clone());
            style.entries(out, sent, |field, out| row.iter().for_each(|row| row.write(field, out)));
            style.close(out, CHANGE);
        }
        style.close(out, CHANGE - 1);
    }
}
