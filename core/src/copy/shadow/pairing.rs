//! Finds the groups, by walking both trees down from the table that changes are sent as.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use itertools::Itertools;

use super::group::positions;
use super::row::RowKey;
use super::{ColumnTypes, LeafGroup};
use crate::error::{Error, Result};
use crate::model::{Action, Actions, Forest, Identity, Kind, Oid, Table};
use crate::plan::{Level, OnRemove, Overlay, Place, Subscriber};
use crate::sql::identifier;

/// Leaves of the publisher that cannot be compared.
#[derive(Debug, Clone)]
pub struct Uncomparable {
    pub sources: Vec<Oid>,
    pub local: Option<Oid>,
    /// The nearest table above that is here, if it is not here itself.
    pub within: Option<Oid>,
    pub error: Error,
    /// Whether it passes by itself.
    pub temporary: bool,
}

fn unfit(message: String) -> Error {
    error!(NOT_IN_PREREQUISITE_STATE, "{message}")
}

pub struct Grouping<'a> {
    forest: &'a Forest,
    local: Overlay<'a>,
    two_way: bool,
    pub groups: Vec<LeafGroup>,
    pub uncomparable: Vec<Uncomparable>,
}

/// The two tables that changes go between.
#[derive(Clone, Copy)]
struct Targets<'a>(&'a Table, &'a Rc<Table>);

/// Leaves of the publisher, and the local leaves that their rows reach through `local`.
struct Leaves<'a> {
    sources: Vec<&'a Table>,
    local: &'a Rc<Table>,
    leaves: Vec<Rc<Table>>,
    /// Whether the subscriber has partitions here that the publisher lacks.
    has_strays: bool,
}

impl<'a> Grouping<'a> {
    pub fn new(forest: &'a Forest, subscriber: &'a dyn Subscriber, subscription: Oid, two_way: bool) -> Self {
        let local = Overlay::new(subscriber, subscription);
        Self { forest, local, two_way, groups: Vec::new(), uncomparable: Vec::new() }
    }

    /// Pairs all that is sent under the same names as these tables of the publisher are.
    pub fn add<'t>(&mut self, tables: impl IntoIterator<Item = &'t Table>) {
        let forest = self.forest;
        let targets = tables.into_iter().filter_map(|table| self.target(table)).unique_by(|it| it.oid).collect_vec();
        self.local.server.load(&targets.iter().filter_map(|target| self.local.named(&target.name)).collect_vec());
        for target in targets {
            self.local.server.allow_cancel();
            match self.counterpart(target) {
                Some(local) => self.descend(Targets(target, &local), target, &local),
                None => {
                    let within = forest.lineage(target).find_map(|table| Some(self.counterpart(table)?.oid));
                    let error = unfit(format!("table {} does not exist on the subscriber", target.name));
                    let sources = self.sources(target).iter().map(|leaf| leaf.oid).collect();
                    self.uncomparable.push(Uncomparable { sources, local: None, within, error, temporary: false });
                }
            }
        }
    }

    fn target(&self, table: &Table) -> Option<&'a Table> {
        let route = self.forest.route(table)?;
        let via_root = route.winners.iter().any(|publication| publication.via_root);
        self.forest.table(route.target).filter(|target| via_root || !target.is_partitioned())
    }

    /// The group of two leaves that have the same bounds all the way up. It looks at nothing but their ancestors.
    pub fn of_twins(&self, leaf: &'a Table, local: Oid) -> Option<LeafGroup> {
        let (target, local) = (self.target(leaf)?, self.local.table(local)?);
        let local_target = self.counterpart(target)?;
        let (mut theirs, mut ours) = (leaf, local.clone());
        while theirs.oid != target.oid {
            let (parent, own_parent) = (self.forest.table(theirs.parent?)?, self.local.parent(&ours)?);
            let is_comparable = parent.partitions_like(&own_parent) && !theirs.is_default();
            let level = is_comparable.then(|| Level::new(&self.local, own_parent.clone(), vec![ours], &[theirs]))?;
            level.ok()?.twin(&self.local, theirs)?;
            (theirs, ours) = (parent, own_parent);
        }
        let is_open = |table: &Table| table.is_default();
        let is_closed = !self.forest.lineage(leaf).any(is_open) && !self.local.lineage(&local).any(|it| is_open(&it));
        (ours.oid == local_target.oid && is_closed && !leaf.is_partitioned() && !local.is_partitioned())
            .then_some(())?;
        let leaves = Leaves { sources: vec![leaf], local: &local, leaves: vec![local.clone()], has_strays: false };
        self.group(Targets(target, &local_target), leaves).ok()
    }

    /// Tables that stayed here when the publisher's went. All their rows are extra.
    pub fn add_kept(&mut self, tables: impl Iterator<Item = Oid>) {
        let paired: HashSet<_> = self.groups.iter().flat_map(|group| &group.leaves).map(|leaf| leaf.oid).collect();
        let kept = tables.filter(|table| !paired.contains(table)).filter_map(|table| self.local.table(table));
        self.groups
            .extend(kept.filter(|table| table.kind == Kind::Plain).map(|kept| LeafGroup::local_only(0, &kept, &kept)));
    }

    fn counterpart(&self, table: &Table) -> Option<Rc<Table>> {
        let mapped = self.local.mapping(table.oid).filter(|it| !it.dropped).and_then(|it| self.local.table_of(&it));
        mapped.filter(|local| self.local.is_registered(local)).or_else(|| self.local.table_named(&table.name))
    }

    fn sources(&self, top: &'a Table) -> Vec<&'a Table> {
        self.forest.subtree(top).into_iter().filter(|table| !table.is_partitioned()).collect()
    }

    fn descend(&mut self, targets: Targets, table: &'a Table, local: &Rc<Table>) {
        let children: Vec<_> = self.forest.children(table.oid).collect();
        let Some(level) = self.level(table, &children, local) else {
            let (sources, leaves) = (self.sources(table), self.local.leaves(local));
            return self.pool(targets, table, Leaves { sources, local, leaves, has_strays: false });
        };
        let mut twins: Vec<_> = children.iter().map(|child| level.twin(&self.local, child)).collect();
        // A DEFAULT holds the same rows on both sides only if its siblings do.
        let has_strays = twins.iter().flatten().count() < level.partitions.len();
        let all_paired = twins.iter().all(Option::is_some);
        if let Some(at) = children.iter().position(|child| child.is_default()).filter(|_| has_strays || !all_paired) {
            twins[at] = None;
        }
        let (mut sources, mut paired) = (Vec::new(), HashSet::new());
        for (child, twin) in children.into_iter().zip(twins) {
            match twin.filter(|twin| paired.insert(twin.oid)) {
                Some(twin) => self.descend(targets, child, &twin),
                None => sources.extend(self.sources(child)),
            }
        }
        let rest = level.partitions.iter().filter(|partition| !paired.contains(&partition.oid));
        let leaves: Vec<_> = rest.flat_map(|partition| self.local.leaves(partition)).collect();
        if sources.is_empty() {
            let sends_deletes = self.forest.route(targets.0).is_some_and(|route| route.actions.delete);
            let is_archive =
                !sends_deletes || self.local.on_remove(local) == OnRemove::Keep || self.local.is_shared(targets.1);
            let group = |leaf: &Rc<Table>| {
                let has_own_partitions = !is_archive && !self.is_leaving(leaf);
                LeafGroup { has_own_partitions, ..LeafGroup::local_only(targets.0.oid, targets.1, leaf) }
            };
            let strays = leaves.iter().filter(|leaf| leaf.kind == Kind::Plain).map(group).collect_vec();
            return self.groups.extend(strays);
        }
        self.pool(targets, table, Leaves { sources, local, leaves, has_strays: has_strays && all_paired });
    }

    /// Whether it is the twin of a leaf that the publisher has removed, which the planner has yet to follow.
    fn is_leaving(&self, leaf: &Table) -> bool {
        self.local.mapping_of_local(leaf.oid).is_some_and(|mapping| mapping.place == Place::Mirrored)
    }

    /// `None` where equal bounds would not hold the same rows.
    fn level(&self, table: &Table, children: &[&Table], local: &Rc<Table>) -> Option<Level> {
        table.partitions_like(local).then(|| Level::whole(&self.local, local, children).ok())?
    }

    fn pool(&mut self, targets: Targets, top: &Table, leaves: Leaves) {
        let (local, sources) = (leaves.local, leaves.sources.iter().map(|leaf| leaf.oid).collect());
        match self.group(targets, leaves) {
            Ok(mut group) => {
                group.takes_new_leaves = top.is_partitioned() || self.forest.lineage(top).any(Table::is_default);
                let is_open = local.is_partitioned() || group.lineage.iter().any(|table| table.is_default());
                group.local_tree =
                    is_open.then(|| Rc::new(self.local.subtree(targets.1).iter().map(|table| table.oid).collect()));
                self.groups.push(group);
            }
            Err(error) => {
                let (local, temporary) = (Some(local.oid), self.local.is_being_copied(targets.1));
                self.uncomparable.push(Uncomparable { sources, local, within: None, error, temporary });
            }
        }
    }

    fn group(&self, Targets(target, local_target): Targets, leaves: Leaves) -> Result<LeafGroup> {
        let Leaves { sources: all_sources, local, leaves, has_strays } = leaves;
        if self.local.is_being_copied(local_target) {
            let error = unfit(format!("PostgreSQL is still copying table {}", local_target.name));
            return Err(error.hint("Wait for that copy to end."));
        }
        let sources: Vec<_> = all_sources.iter().copied().filter(|leaf| leaf.logs_rows()).collect();
        if let Some(unsent) = all_sources.first().filter(|_| sources.is_empty()) {
            return Err(unfit(format!("the rows of unlogged or foreign table {} are not replicated", unsent.name)));
        }
        if let Some(foreign) = leaves.iter().find(|leaf| leaf.kind == Kind::Foreign) {
            return Err(unfit(format!("table {} is a foreign table on the subscriber", foreign.name)));
        }
        let route =
            self.forest.route(target).ok_or_else(|| unfit(format!("table {} is not published", target.name)))?;
        let (own_columns, mut columns, mut types) = (self.local.columns(local), Vec::new(), Vec::new());
        for column in self.forest.root(target).columns.iter().filter(|column| route.sends(column)) {
            let Some(own) = own_columns.iter().find(|own| own.name == column.name && !own.generated) else {
                let message =
                    format!("table {} cannot take the published column {}", local.name, identifier(&column.name));
                return Err(unfit(message).hint("Call partrep.diff() for the fix."));
            };
            types.push(ColumnTypes { published: column.type_name.clone(), own: own.type_name.clone() });
            columns.push(column.name.clone());
        }
        if columns.is_empty() {
            return Err(unfit(format!("table {} has no published column", target.name)));
        }
        let routes: Vec<_> = sources.iter().filter_map(|leaf| self.forest.route(leaf)).collect();
        let by_all_leaves = |action| !routes.is_empty() && routes.iter().all(|own| own.actions.has(action));
        let actions = Actions::from_fn(|action| route.actions.has(action) || by_all_leaves(action));
        let lineage: Vec<_> = self.local.lineage(local).collect();
        let is_shared = lineage.iter().chain(&leaves).any(|table| self.local.is_shared(table));
        // Rows that are written here reach the publisher only if it subscribes to them.
        let is_subscribed = |leaf: &&Table| self.forest.lineage(leaf).any(|table| !table.registrations.is_empty());
        let two_way = self.two_way && sources.iter().any(is_subscribed);
        let reasons = [
            (!actions.delete, "the publication does not publish deletes"),
            (is_shared, "another subscription writes here"),
            (two_way, "the subscription is two-way"),
            (self.local.on_remove(local) == OnRemove::Keep, "on_remove is keep"),
        ];
        let archive = reasons.iter().find(|(holds, _)| *holds).map(|&(_, why)| why);
        let is_leaving = |leaf: &Rc<Table>| !leaf.is_default() && self.is_leaving(leaf);
        let has_own_partitions = has_strays && archive.is_none() && !leaves.iter().any(is_leaving);
        let local_root =
            target.parent.and_then(|_| self.counterpart(self.forest.root(target))).filter(|it| it.is_partitioned());
        let lineage_lacks = |oid| self.local.lineage(local).all(|table| table.oid != oid);
        let cutoff = self.local.server.table_map().cutoff(local_target);
        Ok(LeafGroup {
            cutoff: cutoff.and_then(|it| Some((columns.iter().position(|name| *name == it.column)?, it))),
            target: target.oid,
            local_target: local_target.clone(),
            whole: sources.len() == all_sources.len(),
            key: key(&sources, local, &columns)?,
            sources: sources.iter().map(|leaf| leaf.oid).collect(),
            local: local.clone(),
            leaves,
            lineage,
            takes_new_leaves: false,
            local_tree: None,
            own_columns: self.local.writable_columns(local).into_iter().filter(|own| !columns.contains(own)).collect(),
            columns,
            types,
            has_publishers_settings: false,
            actions,
            filters: route.filters(Action::Insert).iter().filter_map(|it| it.member.row_filter.clone()).collect(),
            archive: archive.or(has_strays.then_some("the subscriber has partitions that the publisher lacks")),
            has_own_partitions,
            has_other_writers: is_shared || two_way,
            is_registered: self.local.is_registered(local_target),
            outside_of: local_root.filter(|root| lineage_lacks(root.oid)).map(|root| root.name.clone()),
        })
    }
}

/// The columns that every source logs of an old row, and that apply finds a row by.
fn key(sources: &[&Table], local: &Table, columns: &[String]) -> Result<RowKey> {
    let sent = |names: &Vec<String>| positions(columns, names);
    let logged: BTreeSet<_> = sources.iter().filter_map(|leaf| sent(&leaf.identity_index()?.columns)).collect();
    if logged.len() > 1 {
        let name = &local.name;
        return Err(unfit(format!("the partitions that table {name} receives have different replica identities")));
    }
    // A source with no such key logs whole rows, or takes only inserts. So any unique key serves.
    let primary = |table: &Table| sent(&table.primary_key().filter(|index| !index.deferrable)?.columns);
    let own = || local.identity_index().and_then(|index| sent(&index.columns));
    let own = || own().or_else(|| primary(local).filter(|_| local.identity == Identity::Full));
    Ok(RowKey(logged.into_iter().next().or_else(own)))
}
