//! A table as it was when apply met it. The catalogs are ahead of the stream, but a Relation message is exact.
//!
//! The message has a table's name, its columns' names and types, and its key. It lacks the columns' numbers, by which a
//! rename differs from a drop and an addition. Those come from the catalogs and from the mapping.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use itertools::Itertools;

use super::{Keys, Mapping, Overlay, Request, TableMap};
use crate::model::{Column, Description, Forest, Identity, Kind, MAX_DEPTH, Oid, Relation, RelationColumn, Table};

/// What is known of a root or a plain table that is described as it was met.
pub struct AsMet {
    /// The numbers of the columns that are sent.
    pub sent: BTreeSet<i16>,
    /// It had changed again by the time of the catalogs, so the numbers may be wrong.
    pub is_guess: bool,
}

fn is_same(column: &Column, met: &RelationColumn) -> bool {
    column.name == met.name && has_type(column, met)
}

fn has_type(column: &Column, met: &RelationColumn) -> bool {
    column.type_id == 0 || (column.type_id, column.modifier) == (met.type_id, met.modifier)
}

/// A partition can have its columns in an order of its own.
fn are_sent(columns: &[&Column], met: &Relation, in_order: bool) -> bool {
    columns.len() == met.columns.len()
        && match in_order {
            true => columns.iter().zip(&met.columns).all(|(column, met)| is_same(column, met)),
            false => met.columns.iter().all(|met| columns.iter().any(|column| is_same(column, met))),
        }
}

fn followed_columns(mapping: &Mapping, only_sent: bool) -> Vec<&Column> {
    mapping.columns.iter().filter(|it| it.is_sent || !only_sent).map(|it| &it.published).collect()
}

fn root_mapping(map: &dyn TableMap, mapping: &Mapping) -> Option<Mapping> {
    let above = std::iter::successors(Some(mapping.clone()), |it| map.live_mapping(it.parent?));
    above.take(MAX_DEPTH + 1).last().filter(|it| it.parent.is_none() && it.local.is_some() && !it.columns.is_empty())
}

/// Whether the message shows no change of the table's columns or key.
pub fn is_as_followed(map: &dyn TableMap, mapping: &Mapping, met: &Relation) -> bool {
    root_mapping(map, mapping).is_none_or(|root| {
        are_sent(&followed_columns(&root, true), met, mapping.parent.is_none()) && announces(&mapping.keys, met)
    })
}

fn announces(keys: &Keys, met: &Relation) -> bool {
    let is_flagged = |it: &RelationColumn| keys.identity_columns.as_ref().is_some_and(|key| key.contains(&it.name));
    keys.identity == met.identity
        && (met.identity == Identity::Full || met.columns.iter().all(|it| it.in_identity == is_flagged(it)))
}

/// The publisher's tables, with each root or plain table that apply has met put back to that moment.
pub(super) fn describe(request: &Request, local: &Overlay, all_met: &[Relation]) -> (Forest, BTreeMap<Oid, AsMet>) {
    let (forest, map) = (request.publisher, local.server.table_map());
    let (mut description, mut described) = (Description::clone(forest), BTreeMap::new());
    // Of several messages for a table, the first that differs is the one that apply cannot get past.
    let is_known = |met: &&Relation| {
        map.live_mapping(met.oid).is_some_and(|it| it.name == met.name && is_as_followed(map, &it, met))
    };
    let mut follows_root = false;
    let own_messages = all_met.iter().filter(|met| {
        let is_root = forest
            .table(met.oid)
            .map_or_else(|| map.live_mapping(met.oid).is_some_and(|it| it.key.is_some()), Table::is_partitioned);
        !std::mem::replace(&mut follows_root, is_root) || is_root
    });
    for met in own_messages.sorted_by_key(is_known) {
        let (now, mapping) = (forest.table(met.oid), map.live_mapping(met.oid));
        let is_top = mapping.as_ref().is_none_or(|it| it.parent.is_none()) && now.is_none_or(|it| it.parent.is_none());
        let base = mapping.as_ref().and_then(|it| root_mapping(map, it));
        let (root, base) = match (now, mapping.is_some()) {
            (Some(now), _) if is_top => (now.clone(), base),
            (Some(now), _) => {
                (forest.root(now).clone(), map.live_mapping(forest.root(now).oid).and_then(|it| root_mapping(map, &it)))
            }
            (None, true) => match &base {
                Some(it) => (forest.table(it.remote_oid).cloned().unwrap_or_else(|| dropped_root(it)), base),
                None => continue,
            },
            (None, false) if !request.evidence.has_events && likely_tree(forest, local, met).is_some() => continue,
            (None, false) => (Table { oid: met.oid, filenode: met.oid, ..Table::default() }, None),
        };
        let is_baseline_due = base.is_none() && map.live_mapping(root.oid).is_some_and(|it| it.local.is_some());
        if described.contains_key(&root.oid) || is_baseline_due {
            continue;
        }
        let (mut table, as_met) = with_columns(root, base.as_ref(), met, is_top, forest, local);
        let keys = base.as_ref().map(|it| it.keys.clone());
        if is_top {
            table.name.clone_from(&met.name);
            set_own_keys(&mut table, keys, met);
        } else if let Some(keys) = keys.filter(|_| !has_new_key(now, mapping.as_ref(), met)) {
            keys.give_to(&mut table);
        }
        if forest.route_within(&table).is_none()
            && let Some(publication) = description.publications.first_mut()
        {
            publication.tables.entry(table.oid).or_default();
            publication.via_root |= is_top && table.is_partitioned();
        }
        described.insert(table.oid, as_met);
        match description.tables.iter_mut().find(|it| it.oid == table.oid) {
            Some(place) => *place = table,
            None => description.tables.push(table),
        }
    }
    (Forest::unchecked(description), described)
}

/// The local root of the tree that a table which is gone may have been a leaf of.
pub(super) fn likely_tree(forest: &Forest, local: &Overlay, met: &Relation) -> Option<Rc<Table>> {
    let fits = |root: &Rc<Table>| {
        let own = local.columns(root);
        let lacks_key = met.identity == Identity::Default && !met.columns.iter().any(|it| it.in_identity);
        root.is_partitioned()
            && !(lacks_key && root.primary_key().is_some_and(|key| !key.deferrable))
            && met.columns.iter().all(|met| own.iter().any(|column| column.name == met.name))
    };
    let roots = forest.tables.iter().filter(|table| table.parent.is_none());
    let roots =
        roots.filter_map(|root| local.table_of(&local.mapping(root.oid).filter(|it| !it.dropped)?)).filter(fits);
    roots.min_by_key(|root| (local.columns(root).len(), !met.name.name.starts_with(&root.name.name)))
}

fn dropped_root(Mapping { remote_oid, name, key, filenode, .. }: &Mapping) -> Table {
    let kind = if key.is_some() { Kind::Partitioned } else { Kind::Plain };
    Table { oid: *remote_oid, name: name.clone(), kind, key: key.clone(), filenode: *filenode, ..Table::default() }
}

/// Whether a leaf's message shows the key that it has in the catalogs, and not the one that was followed.
fn has_new_key(now: Option<&Table>, mapping: Option<&Mapping>, met: &Relation) -> bool {
    now.is_some_and(|now| announces(&Keys::of(now), met)) && mapping.is_none_or(|it| !announces(&it.keys, met))
}

fn set_own_keys(table: &mut Table, followed: Option<Keys>, met: &Relation) {
    if let Some(keys) = followed.filter(|keys| announces(keys, met)) {
        return keys.give_to(table);
    }
    if announces(&Keys::of(table), met) {
        // Rows that are queued may break any other key.
        let identity = table.identity;
        return table.unique_indexes.retain(|index| index.serves(identity));
    }
    let key =
        met.columns.iter().filter(|it| it.in_identity && met.identity != Identity::Full).map(|it| it.name.clone());
    let identity_columns = Some(key.collect_vec()).filter(|key| !key.is_empty());
    let primary_key = identity_columns.clone().filter(|_| met.identity == Identity::Default);
    Keys { identity: met.identity, identity_columns, primary_key }.give_to(table);
}

fn with_columns(
    mut root: Table,
    base: Option<&Mapping>,
    met: &Relation,
    in_order: bool,
    forest: &Forest,
    local: &Overlay,
) -> (Table, AsMet) {
    let numbers = |columns: &[&Column]| columns.iter().map(|it| it.number).collect();
    let route = forest.route_within(&root);
    let sent_now = root
        .columns
        .iter()
        .filter(|it| {
            route
                .as_ref()
                .map_or(!it.generated && !crate::model::types::is_row_version(&it.type_name), |route| route.sends(it))
        })
        .collect_vec();
    let [followed, followed_sent] =
        [false, true].map(|only_sent| base.map(|it| followed_columns(it, only_sent)).unwrap_or_default());
    // That a column takes NULLs now, or is gone, does no harm to older rows.
    let as_followed = |column: &Column| {
        let is_not_null = root.columns.iter().any(|now| now.number == column.number && now.not_null);
        Column { not_null: column.not_null && is_not_null, ..column.clone() }
    };
    if base.is_some() && are_sent(&followed_sent, met, in_order) {
        root.columns = followed.into_iter().map(as_followed).collect();
        return (root, AsMet { sent: numbers(&followed_sent), is_guess: false });
    }
    if are_sent(&sent_now, met, in_order) {
        let sent = numbers(&sent_now);
        return (root, AsMet { sent, is_guess: false });
    }
    let last = base.map_or(0, |it| it.last_column);
    let type_name = |met: &RelationColumn| local.server.built_in_type(met.type_id, met.modifier);
    let mut columns = guess(met, &followed, &root.columns, last, type_name);
    let sent = columns.iter().map(|it| it.number).collect();
    // A column that is alive in the catalogs has not been dropped.
    let is_left = |it: &&Column| {
        root.columns.iter().any(|now| now.number == it.number)
            && columns.iter().all(|met| met.number != it.number && met.name != it.name)
    };
    let left = followed.into_iter().filter(is_left).cloned().collect_vec();
    columns.extend(left);
    columns.sort_by_key(|it| it.number);
    root.columns = columns.iter().map(as_followed).collect();
    if let Some(definition) = &mut root.definition {
        definition.generations.clear();
    }
    (root, AsMet { sent, is_guess: true })
}

/// Gives each column of the message a number. `last` is the highest that has been followed.
fn guess<'c>(
    met: &Relation,
    followed: &[&'c Column],
    now: &'c [Column],
    last: i16,
    type_name: impl Fn(&RelationColumn) -> Option<String>,
) -> Vec<Column> {
    let mut found: Vec<Option<Column>> = vec![None; met.columns.len()];
    let is_alive = |column: &Column| now.is_empty() || now.iter().any(|it| it.number == column.number);
    type Rule<'r, 'c> = &'r dyn Fn(&RelationColumn) -> Vec<&'c Column>;
    let rules: [Rule<'_, 'c>; 2] = [
        &|met| {
            let named = followed.iter().copied().chain(now).filter(|it| it.name == met.name);
            named.sorted_by_key(|it| (!has_type(it, met), !has_type(it, met) && !is_alive(it))).collect()
        },
        // It had this name only for a while.
        &|met| followed.iter().copied().filter(|it| is_alive(it)).chain(now).filter(|it| has_type(it, met)).collect(),
    ];
    for rule in rules {
        for (at, met) in met.columns.iter().enumerate() {
            let is_free = |column: &&Column| found.iter().flatten().all(|it| it.number != column.number);
            let chosen = found[at].clone().or_else(|| rule(met).into_iter().find(is_free).cloned());
            found[at] = chosen;
        }
    }
    let taken = found.iter().flatten().chain(now).map(|it| it.number).collect_vec();
    let mut free = (last + 1..=i16::MAX).filter(|number| !taken.contains(number));
    let complete = |(found, met): (Option<Column>, &RelationColumn)| {
        let is_typed = found.as_ref().is_some_and(|it| has_type(it, met));
        let column = found.unwrap_or_else(|| Column {
            number: free.next().unwrap_or(last),
            type_name: "text".to_owned(),
            ..Column::default()
        });
        let known = now.iter().find(|it| it.type_id != 0 && has_type(it, met)).map(|it| it.type_name.clone());
        let column = Column { name: met.name.clone(), generated: false, ..column };
        match known.or_else(|| type_name(met)).filter(|_| !is_typed) {
            Some(type_name) => {
                let Column { number, name, not_null, version, .. } = column;
                Column {
                    number,
                    name,
                    not_null,
                    version,
                    type_name,
                    type_id: met.type_id,
                    modifier: met.modifier,
                    ..Column::default()
                }
            }
            None => column,
        }
    };
    found.into_iter().zip(&met.columns).map(complete).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Columns are written as their name, which is one letter, and their number.
    fn numbers(met: &str, followed: &str, now: &str) -> Vec<i16> {
        let column = |word: &str| Column {
            name: word[..1].into(),
            number: word[1..].parse().unwrap(),
            type_id: 25,
            ..Column::default()
        };
        let [followed, now] = [followed, now].map(|text| text.split_whitespace().map(column).collect_vec());
        let columns =
            met.chars().map(|name| RelationColumn { name: name.into(), in_identity: false, type_id: 25, modifier: 0 });
        let met =
            Relation { oid: 1, name: Default::default(), identity: Identity::Default, columns: columns.collect() };
        let guessed = guess(&met, &followed.iter().collect_vec(), &now, followed.len() as i16, |_| None);
        guessed.iter().map(|it| it.number).collect()
    }

    #[test]
    fn a_state_between_the_followed_one_and_the_catalogs_gets_the_likely_numbers() {
        assert_eq!(numbers("abc", "a1 b2", "a1 b2 c3 d4"), [1, 2, 3]);
        assert_eq!(numbers("ax", "a1 b2", "a1 c2"), [1, 2]);
        assert_eq!(numbers("abx", "a1 b2", "a1 b3"), [1, 2, 3]);
        assert_eq!(numbers("abx", "a1 b2", "a1 b2"), [1, 2, 3]);
        assert_eq!(numbers("xy", "", ""), [1, 2]);
    }
}
