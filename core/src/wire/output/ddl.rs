//! Changes to tables, which are sent as `ddl` lines. They are found as partition events are.

use itertools::Itertools;

use super::column::name_and_type;
use super::layout::{table_members, table_object};
use super::partition::first_command;
use super::{CommandId, Include, OutputColumn, json, value};
use crate::model::{Name, Oid};

/// A table as of one command. Its columns' types have no names, and their defaults are node trees.
#[derive(Debug, Clone, Default)]
pub struct Shape {
    pub name: Name,
    /// Whether rows are sent under its name.
    pub is_sent: bool,
    pub file: Oid,
    pub columns: Vec<OutputColumn>,
}

#[derive(Debug)]
pub struct TableEvent {
    pub table: Oid,
    pub old: Option<Shape>,
    pub new: Option<Shape>,
}

fn is_sent(shape: &Option<Shape>) -> bool {
    shape.as_ref().is_some_and(|it| it.is_sent)
}

/// The net change to the `touched` tables between two commands, in the order in which they got their names.
pub fn table_events(
    [before, now]: [CommandId; 2],
    touched: &[Oid],
    shape: impl Fn(CommandId, Oid) -> Option<Shape>,
    name: impl Fn(CommandId, Oid) -> Option<Name>,
) -> Vec<TableEvent> {
    let event = |&table: &Oid| {
        let (old, new) = (shape(before, table), shape(now, table));
        let [was, is] = [&old, &new].map(|it| it.as_ref().filter(|it| it.is_sent).map(|it| (&it.name, &it.columns)));
        let last_name = new.as_ref().map(|it| &it.name);
        let is_renamed = old.as_ref().map(|it| &it.name) != last_name;
        (was != is).then_some(())?;
        let named_at = is_renamed.then(|| first_command(before, now, |at| name(at, table).as_ref() == last_name));
        Some((named_at, TableEvent { table, old, new }))
    };
    let events = touched.iter().filter(|_| before != now).sorted_unstable().dedup().filter_map(event);
    events.sorted_by_key(|(named_at, _)| *named_at).map(|(_, event)| event).collect()
}

impl TableEvent {
    /// The members of its line. `columns` are the new ones, with their types' names and their defaults as SQL.
    pub(super) fn write(&self, out: &mut Vec<u8>, columns: &[OutputColumn], include: &Include) {
        let (event, shown) = match (&self.old, &self.new) {
            (Some(_), Some(new)) if is_sent(&self.old) && new.is_sent => ("alter", new),
            (Some(_), Some(new)) if new.is_sent => ("start", new),
            (None, Some(new)) => ("create", new),
            (Some(old), Some(_)) => ("stop", old),
            (Some(old), None) => ("drop", old),
            (None, None) => return,
        };
        json::member(out, "event", event);
        json::key(out, "id");
        value::integer(out, self.table.into());
        table_members(out, &shown.name, include);
        if !is_sent(&self.new) {
            return;
        }
        let old = self.old.as_ref().filter(|it| it.is_sent);
        old.filter(|old| old.name != shown.name).inspect(|old| table_object(out, "old", &old.name, include));
        json::array(out, "columns", columns, |column, out| write_column(out, column, old, include));
        if let Some(old) = old {
            let dropped = old.columns.iter().filter(|old| columns.iter().all(|it| it.number != old.number));
            json::array(out, "dropped", dropped, |column, out| json::string(out, column.name.as_bytes()));
            if old.file != shown.file {
                out.extend_from_slice(b",\"rewritten\":true");
            }
        }
        let key = columns.iter().filter(|column| column.in_primary_key);
        json::array(out, "pk", key, |column, out| json::string(out, column.name.as_bytes()));
    }
}

fn write_column(out: &mut Vec<u8>, column: &OutputColumn, old: Option<&Shape>, include: &Include) {
    out.extend(name_and_type(column, &Include { types: true, ..*include }));
    column.write_details(out, &Include { not_null: true, column_positions: true, ..*include });
    match old.map(|old| old.columns.iter().find(|it| it.number == column.number)) {
        Some(None) => out.extend_from_slice(b",\"added\":true"),
        Some(Some(was)) => {
            if was.name != column.name {
                json::member(out, "old_name", &was.name);
            }
            if (was.type_oid, was.type_modifier) != (column.type_oid, column.type_modifier) {
                out.extend_from_slice(b",\"retyped\":true");
            }
        }
        None => {}
    }
    out.push(b'}');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_given_up_before_another_table_takes_it() {
        // Each table has its name at each command, or `-` while it does not exist.
        let histories = ["-nnt", "ttoo", "ssss", "-x--"];
        let name = |at: CommandId, table: Oid| {
            Some(&histories[table as usize][at as usize..][..1]).filter(|it| *it != "-").map(|it| Name::new("s", it))
        };
        let shape = |at, table| Some(Shape { name: name(at, table)?, is_sent: true, ..Shape::default() });
        let events = table_events([0, 3], &[0, 1, 2, 3, 0], shape, name);
        assert_eq!(Vec::from_iter(events.iter().map(|it| (it.table, it.old.is_some()))), [(1, true), (0, false)]);
    }
}
