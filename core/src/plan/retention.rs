//! A growing tree that keeps only its recent leaves.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Action, Mapping, OnRemove, Overlay, Place, Task};
use crate::model::Table;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// An `interval`, as PostgreSQL prints it.
    pub interval: String,
    /// Rows with a lower key have expired. It is stored, and not taken from the clock, so that apply and a comparison agree.
    pub kept_from: Option<i64>,
}

/// What becomes of an expired leaf, given the option of each subscription that writes to its tree.
pub fn most_careful(options: impl IntoIterator<Item = OnRemove>) -> OnRemove {
    let care = |option: &OnRemove| [OnRemove::Mirror, OnRemove::Detach].iter().take_while(|it| *it != option).count();
    options.into_iter().max_by_key(care).unwrap_or(OnRemove::Keep)
}

/// `None` for a partition that receives changes under its own name.
pub fn remove_leaf(mut local: Overlay, leaf: &Rc<Table>, on_remove: OnRemove) -> Option<Task> {
    let tables = local.subtree(leaf);
    tables.iter().all(|table| table.registrations.is_empty()).then_some(())?;
    // What the publisher later does to a partition with the same bound no longer concerns this table.
    for mapping in Vec::from_iter(tables.iter().filter_map(|table| local.mapping_of_local(table.oid))) {
        local.remember(Mapping { local: None, place: Place::NotMirrored, ..mapping });
    }
    // Late changes can leave many empty ones behind.
    let is_dropped = on_remove == OnRemove::Mirror
        || !leaf.is_partitioned() && !local.holds_rows(leaf) && !local.server.has_dependents(leaf);
    local.detach(leaf);
    if is_dropped {
        local.drop_table(leaf);
    }
    local.finish(0, if is_dropped { Action::Drop } else { Action::Detach }, &leaf.name, false)
}

#[cfg(test)]
mod tests {
    use super::OnRemove::*;
    use super::*;

    #[test]
    fn a_leaf_is_dropped_only_if_every_subscription_allows_it() {
        let cases = [&[Mirror][..], &[Mirror, Detach], &[Keep, Detach, Mirror], &[]];
        assert_eq!(cases.map(|options| most_careful(options.iter().copied())), [Mirror, Detach, Keep, Keep]);
    }
}
