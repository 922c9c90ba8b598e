//! Findings that the planner makes, several of which `diff` makes too.

use super::{Alteration, Finding, FindingKind, Function, Overlay, Severity, Side, Statement, Work};
use crate::error::Error;
use crate::model::{Bound, Column, ColumnDefault, Forest, Name, Table};
use crate::sql::identifier;

pub fn bound_text(table: &Table) -> String {
    table.bound.as_ref().map_or_else(|| "not a partition".to_owned(), ToString::to_string)
}

/// For a published table whose rows do not pass through the write-ahead log.
pub fn unsent_leaf(table: &Table) -> Finding {
    let (name, kind) = (&table.name, if table.unlogged { "unlogged" } else { "a foreign table" });
    let consequence =
        format!("{name} is {kind}, so its changes are never sent, and any rows copied at first go stale.");
    let fix = table.unlogged.then(|| Alteration::SetLogged.on(name));
    FindingKind::UnsupportedLeaf.warning(name, consequence).fix_on(Side::Publisher, fix)
}

/// Its fix makes a table outside any tree, unless the subscriber lacks a type.
pub fn missing_table(local: &Overlay, forest: &Forest, table: &Table) -> Finding {
    let (name, route) = (&table.name, forest.route(table));
    let sent = forest.root(table).columns.iter().filter(|column| route.as_ref().is_none_or(|it| it.sends(column)));
    if let Some(collation) = sent.clone().flat_map(|it| &it.collation).find(|it| !local.server.has_collation(it)) {
        let cause = format!("collation {collation}, which does not exist here");
        let advice = Statement::Comment(format!("Create collation {collation} as the publisher has it."));
        return not_carried(name, &format!("table {name}"), &cause, true).fix([advice]);
    }
    let columns: Option<Vec<_>> = sent.map(|column| local.new_column(column)).collect();
    let create = columns.filter(|_| local.named(name).is_none()).map(|columns| Statement::CreateTable {
        name: name.clone(),
        columns,
        key: table.identity_index().map(|index| index.columns.clone()),
        partition_by: table.key.as_ref().and_then(|key| key.definition()),
    });
    let needs_schema = create.is_some() && !local.server.has_schema(&name.schema);
    let schema = needs_schema.then(|| Statement::CreateSchema(name.schema.clone()));
    let kind = if table.parent.is_some() { FindingKind::MissingLeaf } else { FindingKind::MissingTable };
    let consequence = format!("Table {name} does not exist here, so its first change will stop apply.");
    let give = create.as_ref().map(|_| Alteration::SetOwner(local.server.owner_for(&table.owner)).on(name));
    kind.error(name, consequence).fix(schema.into_iter().chain(create).chain(give))
}

/// The local column that a missing one of the published `root` seems to have been called.
pub fn former_column(own: &[Column], root: &Table, column: &Column) -> Option<Column> {
    let is_alike = |own: &&Column| own.number == column.number && own.type_name == column.type_name;
    own.iter().filter(is_alike).find(|own| root.column(&own.name).is_none()).cloned()
}

/// The same, if it cannot be a column of the subscriber's own: the published one was here when the
/// table was last followed, or no row could have been applied without a value for the local one.
pub fn renamed_column(local: &Overlay, root: &Table, table: &Table, column: &Column) -> Option<Column> {
    let was_here = local.server.table_map().mapping(root.oid).is_some_and(|it| column.number <= it.last_column);
    former_column(&local.columns(table), root, column)
        .filter(|former| was_here || former.not_null && former.default == ColumnDefault::None)
}

/// `table` is the local one, and `root` the publisher's.
pub fn missing_column(local: &Overlay, root: &Table, table: &Table, column: &Column) -> Finding {
    let name = identifier(&column.name);
    let (fix, remark) = match (renamed_column(local, root, table, column), local.new_column(column)) {
        (Some(Column { name: former, .. }), _) => {
            let remark = format!(" (it seems to be {}, renamed)", identifier(&former));
            (Some(Alteration::RenameColumn(former, column.name.clone())), remark)
        }
        (None, Some(new)) => (Some(Alteration::AddMissingColumn(new)), String::new()),
        (None, None) => (None, format!(" and its type {}", column.type_name)),
    };
    let consequence = format!("Table {} lacks the published column {name}{remark}, which will stop apply.", table.name);
    let finding = FindingKind::MissingColumn.error(&table.name, consequence);
    finding.sides(format!("{name} {}", column.type_name), "nothing").fix(fix.map(|fix| fix.on(&table.name)))
}

/// `what` has a part that `cause` names. With `stops_apply`, rows cannot arrive without it.
pub fn not_carried(name: &Name, what: &str, cause: &str, stops_apply: bool) -> Finding {
    let (severity, effect) =
        if stops_apply { (Severity::Error, " Its rows will stop apply.") } else { (Severity::Warning, "") };
    FindingKind::NotCarried.finding(severity, name, format!("Cannot carry {what}, because of {cause}.{effect}"))
}

pub fn not_made(name: &Name, what: &str, error: &Error) -> Finding {
    // The detail can hold the values of a row.
    FindingKind::NotCarried.warning(name, format!("Could not make {what} for {name}: {}.", error.message))
}

pub fn retry_or_accept(subscription: &str, table: &Name) -> [Statement; 3] {
    let advice = Statement::Comment("After removing the cause:".to_owned());
    [Work::choice_to_accept(subscription, table), advice, Function::Sync.on(subscription)]
}

pub(super) fn name_taken(local: &Overlay, table: &Table) -> Finding {
    let consequence = format!("Table {} cannot be followed, because something else here has its name.", table.name);
    let fix = local.table_named(&table.name).map(|holder| rename_aside(local, &holder.name));
    FindingKind::LeafName.error(&table.name, consequence).fix(fix)
}

pub(super) fn rename_aside(local: &Overlay, name: &Name) -> Statement {
    Alteration::Rename(local.free_name(name, "_old").name).on(name)
}

/// Some rows of the published `source` have no place in the local `parent`.
pub fn gap(source: &Table, parent: &Table) -> Finding {
    let consequence =
        format!("Some rows of {} fit no partition of {} here, and will stop apply.", source.name, parent.name);
    FindingKind::DifferentLayout.error(&parent.name, consequence)
}

pub fn add_partition(local: &Overlay, parent: &Table, suffix: &str, bound: Bound) -> [Statement; 2] {
    let name = local.free_name(&parent.name, suffix);
    let give = Alteration::SetOwner(parent.owner.clone()).on(&name);
    [Statement::CreatePartition { name, parent: parent.name.clone(), bound }, give]
}
