//! An event of a transaction above READ COMMITTED, whose snapshot was too old to describe its tables.
//!
//! The earlier events have been followed, so the mappings know all that the command has not changed.

use crate::model::{Bound, Kind, Oid, Outline, Table, UniqueIndex};
use crate::plan::{Keys, Mapping, Place, TableMap};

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
    let Mapping { key, keys: Keys { identity, identity_columns, primary_key }, .. } = mapping.unwrap_or_default();
    // A changed root may have new columns.
    if filenode == 0 && (key.is_none() || is_changed && parent.is_none()) {
        return None;
    }
    let index = |columns: Vec<String>| UniqueIndex {
        primary: primary_key.as_ref() == Some(&columns),
        identity: identity_columns.as_ref() == Some(&columns),
        inherited: true,
        columns,
        ..UniqueIndex::default()
    };
    Some(Table {
        oid,
        name: outline.name.clone(),
        kind: if key.is_some() { Kind::Partitioned } else { Kind::Plain },
        unique_indexes: primary_key.iter().chain(&identity_columns).cloned().map(index).collect(),
        filenode,
        parent,
        bound,
        attached_by,
        key,
        identity,
        ..Table::default()
    })
}
