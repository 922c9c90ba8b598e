//! The rules of replica identity that `preview` and `diff` share.

use crate::model::{Column, Forest, Identity, Publication, Table, highest_named};
use crate::plan::{Alteration, Statement};
use crate::sql::identifiers;

/// The columns that identify a row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum KeyColumns<'t> {
    None,
    Columns(&'t [String]),
    All,
}

impl<'t> KeyColumns<'t> {
    /// The columns whose old values a publisher logs for this table, or announces under its name.
    pub fn published(table: &'t Table) -> Self {
        match table.identity_index() {
            Some(index) => Self::Columns(&index.columns),
            None if table.identity == Identity::Full => Self::All,
            None => Self::None,
        }
    }

    pub fn has(self, column: &str) -> bool {
        matches!(self, Self::Columns(key) if key.iter().any(|own| own == column)) || self == Self::All
    }

    pub fn includes(self, other: Self) -> bool {
        match other {
            Self::Columns(key) => key.iter().all(|column| self.has(column)),
            Self::All | Self::None => self == Self::All,
        }
    }
}

/// The columns whose old values are logged, in the table's order.
pub fn identity_columns(table: &Table) -> impl Iterator<Item = &Column> {
    let key = KeyColumns::published(table);
    table.columns.iter().filter(move |column| key.has(&column.name))
}

/// Such as `default (id)`, `index (no key)` or `full`.
pub fn identity_text(table: &Table) -> String {
    match table.identity {
        Identity::Full | Identity::Nothing => table.identity.to_string(),
        identity if table.identity_index().is_none() => format!("{identity} (no key)"),
        identity => format!("{identity} ({})", identifiers(identity_columns(table).map(|column| &column.name))),
    }
}

/// Whether `REPLICA IDENTITY DEFAULT` would give the table an identity.
pub fn has_usable_primary_key(table: &Table) -> bool {
    table.primary_key().is_some_and(|key| !key.deferrable)
}

/// From 18 on, the publisher refuses UPDATE and DELETE if a generated column of the identity is not sent.
pub fn refuses_generated(forest: &Forest, publication: &Publication, column: &Column) -> bool {
    forest.server_version >= 180000 && !publication.sends_unlisted(column)
}

/// Sets `REPLICA IDENTITY FULL` on `tables`, unless the publisher would then refuse writes to them. It does
/// if one of the `related` tables of their tree has a column list, or if one of its `columns` is not sent.
pub fn set_full<'t>(
    forest: &Forest,
    tables: impl Iterator<Item = &'t Table>,
    related: &[&Table],
    columns: &[Column],
) -> Vec<Statement> {
    let refuses = |publication: &Publication| {
        let has_list = |table: &&Table| publication.tables.get(&table.oid).is_some_and(|it| it.columns.is_some());
        related.iter().any(has_list) || columns.iter().any(|column| refuses_generated(forest, publication, column))
    };
    let allowed = !forest.publications.iter().any(|it| highest_named(related, it).is_some() && refuses(it));
    let tables = tables.filter(|table| allowed && table.identity != Identity::Full);
    tables.map(|table| Alteration::SetIdentity(Identity::Full).on(&table.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Description, Member, Oid};

    const ROOT: Oid = 1;
    const LEAF: Oid = 2;

    fn naming(table: Oid, list: bool, generated_columns: bool) -> Publication {
        let member = Member { columns: list.then(Vec::new), ..Member::default() };
        Publication { generated_columns, tables: [(table, member)].into(), ..Publication::default() }
    }

    /// For a tree with a stored generated column.
    fn offers_full(version: u32, publications: Vec<Publication>) -> bool {
        let forest = Forest::unchecked(Description::new(version, publications, Vec::new()));
        let tables = [LEAF, ROOT].map(|oid| Table { oid, ..Table::default() });
        let columns = [Column { generated: true, ..Column::default() }];
        !set_full(&forest, tables.iter(), &tables.each_ref(), &columns).is_empty()
    }

    #[test]
    fn a_column_list_anywhere_in_the_tree_rules_out_full() {
        assert!(offers_full(150000, vec![naming(ROOT, false, false), naming(9, true, false)]));
        assert!(!offers_full(150000, vec![naming(ROOT, false, false), naming(LEAF, true, false)]));
    }

    #[test]
    fn from_18_every_publication_of_the_tree_must_send_generated_columns() {
        assert!(offers_full(180000, vec![naming(ROOT, false, true), naming(9, false, false)]));
        assert!(!offers_full(180000, vec![naming(ROOT, false, true), naming(LEAF, false, false)]));
    }
}
