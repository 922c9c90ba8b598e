//! Whole trees, read a level at a time.

use std::collections::{HashMap, HashSet};

use partrep_core::checks::preview::Node;
use partrep_core::model::{Identity, Kind, OWN_SCHEMA, Oid, Publication};

use crate::pg::cache::{self, Class, Edge};
use crate::pg::relation;

fn oids(classes: &[Class], wanted: impl Fn(&Class) -> bool) -> Vec<Oid> {
    classes.iter().filter(|class| wanted(class)).map(|class| class.oid).collect()
}

/// The root of each tree that the publications touch, and their plain tables, by name.
pub fn published_tops(publications: &[Publication]) -> Vec<Class> {
    let mut level = if publications.iter().any(|publication| publication.all_tables) {
        cache::user_classes(|_, is_partition| !is_partition)
    } else {
        let members = publications.iter().flat_map(|publication| publication.tables.keys().copied());
        let mut named = cache::classes(&members.collect::<Vec<_>>());
        let schemas = publications.iter().flat_map(|publication| &publication.schemas);
        let schemas: HashSet<_> = schemas.filter_map(|name| relation::schema_named(name)).collect();
        if !schemas.is_empty() {
            named.extend(cache::user_classes(|schema, _| schemas.contains(&schema)));
        }
        named
    };
    let (mut tops, mut seen) = (Vec::new(), HashSet::new());
    while !level.is_empty() {
        level.retain(|class| seen.insert(class.oid));
        let above = cache::parents(&oids(&level, |class| class.is_partition));
        tops.extend(level.into_iter().filter(|class| !class.is_partition));
        level = cache::classes(&above.iter().map(|edge| edge.parent).collect::<Vec<_>>());
    }
    tops.retain(|top| top.name.schema != OWN_SCHEMA && (top.kind == Kind::Partitioned || top.is_publishable()));
    tops.sort_by(|one, other| one.name.cmp(&other.name));
    tops
}

/// The tables and their partitions, parents first.
pub fn under(tops: Vec<Class>) -> Vec<Node> {
    let (mut nodes, mut position) = (Vec::new(), HashMap::new());
    let (mut level, mut edges) = (tops, HashMap::<Oid, Edge>::new());
    while !level.is_empty() {
        // With no lock, a table that is being moved may be met twice.
        level.retain(|class| !position.contains_key(&class.oid));
        let partitioned = oids(&level, |class| class.kind == Kind::Partitioned);
        let inherited = oids(&level, |class| class.kind == Kind::Plain && class.has_children);
        for class in level {
            let edge = edges.get(&class.oid);
            position.insert(class.oid, nodes.len());
            nodes.push(Node {
                oid: class.oid,
                name: class.name,
                kind: class.kind,
                unlogged: !class.permanent,
                parent: edge.and_then(|edge| position.get(&edge.parent).copied()),
                detach_pending: edge.is_some_and(|edge| edge.detach_pending),
                identity: class.identity,
                estimated_rows: class.estimated_rows,
                ..Node::default()
            });
        }
        for edge in cache::children(&inherited) {
            let heir = cache::class(edge.child).filter(Class::is_publishable);
            nodes[position[&edge.parent]].heirs.extend(heir.map(|heir| (heir.oid, heir.name)));
        }
        let below = cache::children(&partitioned);
        level = cache::classes(&below.iter().map(|edge| edge.child).collect::<Vec<_>>());
        edges = below.into_iter().map(|edge| (edge.child, edge)).collect();
    }
    add_columns(&mut nodes, &position);
    nodes
}

fn add_columns(nodes: &mut [Node], position: &HashMap<Oid, usize>) {
    let tables: Vec<_> = nodes.iter().map(|node| node.oid).collect();
    let mut at = 0;
    cache::each_attribute(&tables, |table, attribute| {
        if nodes[at].oid != table {
            at = position[&table];
        }
        nodes[at].attributes.push(attribute);
    });
    nodes.iter_mut().for_each(|node| node.attributes.sort_by_key(|attribute| attribute.number));
    for index in cache::identity_indexes(&tables) {
        let node = &mut nodes[position[&index.table]];
        node.has_primary_key |= index.primary;
        if node.identity == Identity::Default && index.primary || node.identity == Identity::Index && index.chosen {
            node.key = index.columns;
        }
    }
}
