//! Partition events, which are sent as `P` lines.
//!
//! The log has no record of an attach or a detach. But it names the tables whose catalog entries a
//! transaction invalidated, and `pg_inherits` can be read as of any command of that transaction.

use itertools::Itertools;

use crate::model::{Attachment, Oid};

/// A command's number in its transaction. A catalog snapshot as of it sees only earlier commands.
pub type CommandId = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum PartitionAction {
    Attach,
    Detach,
    Drop,
    Truncate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PartitionEvent {
    pub action: PartitionAction,
    pub table: Oid,
    /// A command as of which the table is in its tree.
    pub visible_at: CommandId,
}

/// The net change to the `touched` tables between two commands, in the order in which it was made.
pub fn events_between(
    before: CommandId,
    now: CommandId,
    touched: Vec<Oid>,
    attachment: impl Fn(CommandId, Oid) -> Option<Attachment>,
    exists_now: impl Fn(Oid) -> bool,
) -> Vec<PartitionEvent> {
    if before == now {
        return Vec::new();
    }

    let mut found = Vec::new();
    for table in touched.into_iter().sorted_unstable().dedup() {
        let (old, new) = (attachment(before, table), attachment(now, table));
        // A concurrent detach is reported when it ends.
        if old == new || new.is_some_and(|new| new.detach_pending) {
            continue;
        }
        if old.is_some() {
            let action = if exists_now(table) { PartitionAction::Detach } else { PartitionAction::Drop };
            let command = first_command(before, now, |command| attachment(command, table) != old);
            found.push((command, PartitionEvent { action, table, visible_at: before }));
        }
        if new.is_some() {
            let command = first_command(before, now, |command| attachment(command, table) == new);
            found.push((command, PartitionEvent { action: PartitionAction::Attach, table, visible_at: now }));
        }
    }
    found.into_iter().sorted_by_key(|(command, _)| *command).map(|(_, event)| event).collect()
}

/// Binary search. `reached` is false at `before`, and true from some command up to `now`.
pub(super) fn first_command(
    mut before: CommandId,
    mut now: CommandId,
    reached: impl Fn(CommandId) -> bool,
) -> CommandId {
    while before + 1 < now {
        let middle = before.midpoint(now);
        if reached(middle) { now = middle } else { before = middle }
    }
    now
}

#[cfg(test)]
mod tests {
    use super::PartitionAction::*;
    use super::*;

    /// Each table has one letter for each command: its row in `pg_inherits`, a capital while its detach is
    /// pending, `-` while it has no parent, and `x` once it is dropped.
    fn events(histories: &[&str]) -> Vec<(Oid, PartitionAction)> {
        let letter = |command, table| histories[table as usize].as_bytes()[command as usize];
        let attachment = |command, table| {
            let row: u8 = letter(command, table);
            let (detach_pending, address) = (row.is_ascii_uppercase(), [row.into(); 3]);
            (!b"-x".contains(&row)).then_some(Attachment { table, parent: 9, detach_pending, address })
        };
        let (now, tables) = (histories[0].len() as CommandId - 1, 0..histories.len() as Oid);
        let touched = tables.clone().chain(tables).collect();
        let events = events_between(0, now, touched, attachment, |table| letter(now, table) != b'x');
        events.iter().map(|event| (event.table, event.action)).collect()
    }

    #[test]
    fn events_come_in_the_order_of_their_commands() {
        let expected = [(2, Detach), (1, Drop), (0, Attach), (2, Attach)];
        assert_eq!(events(&["---aaa", "bbxxxx", "c----d"]), expected);
    }

    #[test]
    fn only_the_net_change_is_reported() {
        assert_eq!(events(&["-aax", "bbbb", "ccCC", "DD--"]), [(3, Detach)]);
    }
}
