//! An event of a transaction above READ COMMITTED, whose snapshot was too old to describe its tables.
//!
//! The earlier events have been followed, so the mappings know all that the command has not changed.

use crate::model::{Bound, Kind, Oid, Outline, Table};
use crate::plan::{Mapping, Place, TableMap};

/// `None` if the mappings do not say enough. `local_bound` gives the bound of a local partition.
pub fn complete_outline(
    outline: &Outline,
    is_changed: bool,
    mappings: &dyn TableMap,
    local_bound: &dyn Fn(Oid) -> Option<Bound>,
) -> Option<Table> {
    let &Outline { oid, parent, filenode, .. } = outline;
    let mapping = mappings.live_mapping(oid);
    let (attached_by, bound) = match (&outline.attachment, parent) {
        (Some((transaction, bound)), _) => (Some(*transaction), Some(bound.parse().ok()?)),
        (None, Some(_)) => {
            let mapping = mapping.as_ref().filter(|it| it.parent == parent && it.place == Place::Mirrored)?;
            (mapping.attached_by, Some(local_bound(mapping.local?)?))
        }
        (None, None) => (None, None),
    };
    // A changed root or plain table may have new columns. A partition that has just left has those of its tree.
    let is_top =
        is_changed && parent.is_none() && (filenode == 0 || mapping.as_ref().is_none_or(|it| it.parent.is_none()));
    let Mapping { key, keys, .. } = mapping.unwrap_or_default();
    if is_top || filenode == 0 && key.is_none() {
        return None;
    }
    let mut table = Table {
        oid,
        name: outline.name.clone(),
        kind: if key.is_some() { Kind::Partitioned } else { Kind::Plain },

        filenode,
        parent,
        bound,
        attached_by,
        key,
        ..Table::default()
    };
    keys.give_to(&mut table);
    Some(table)
}
