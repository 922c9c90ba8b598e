//! Reads both servers' tables, to pair them in groups.

use partrep_core::copy::{Grouping, LeafGroup};
use partrep_core::model::{Forest, Oid};
use partrep_core::plan::{OnRemove, TableMap};

use crate::catalog::{Local, LocalTables, Reader, Subscription, trees};
use crate::state::{Following, Mappings, table_map};

fn on_remove(subscription: &Subscription) -> OnRemove {
    Following::of(subscription.oid).map_or(OnRemove::Detach, |following| following.on_remove)
}

/// Every published tree, and what `choose` makes of them. The grouping starts empty.
pub fn of_all<T>(
    reader: &Reader,
    subscription: &Subscription,
    choose: impl FnOnce(&Forest, Grouping, &Mappings) -> T,
) -> (Forest, T) {
    let Subscription { oid, owner, two_way, .. } = *subscription;
    let mappings = table_map::mappings_of_publisher(oid, &reader.publisher.identity());
    let mappings = Mappings::of(mappings, oid, on_remove(subscription));
    let forest = trees::published(reader, &subscription.publications, &[]);
    let chosen = choose(&forest, Grouping::new(&forest, &LocalTables::new(owner, &mappings), oid, two_way), &mappings);
    (forest, chosen)
}

/// The group of a local leaf that has a twin. It costs the same in a tree of any size.
pub fn of_leaf(reader: &Reader, subscription: &Subscription, local: Oid) -> Option<(Forest, LeafGroup)> {
    let Subscription { oid, owner, two_way, .. } = *subscription;
    let mappings = match table_map::is_of_publisher(oid, &reader.publisher.identity()) {
        true => Mappings::on_demand(oid, on_remove(subscription)),
        false => Mappings::of(Vec::new(), oid, on_remove(subscription)),
    };
    let namesake = || trees::named(reader, &trees::tables(&Local, &[local]).pop()?.name);
    let remote = mappings.mapping_of_local(local).map(|mapping| mapping.remote_oid).or_else(namesake)?;
    let forest = trees::published_lineage(reader, &subscription.publications, remote);
    let group = Grouping::new(&forest, &LocalTables::new(owner, &mappings), oid, two_way)
        .of_twins(forest.table(remote)?, local)?;
    Some((forest, group))
}
