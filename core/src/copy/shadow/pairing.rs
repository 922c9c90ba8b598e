//! Finds the units, by walking both trees down from the table that changes are sent as.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use super::row::Key;
use super::unit::{Unit, positions};
use crate::error::{Error, Result};
use crate::follow::OnRemove;
use crate::model::{Action, Actions, Forest, Identity, Kind, Name, Oid, Strategy, Table};
use crate::plan::Subscriber;
use crate::plan::extent::{self, Layout};
use crate::sql::identifier;

/// Leaves of the publisher that cannot be compared.
#[derive(Debug, Clone)]
pub struct Gap {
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

pub struct Pairing<'a> {
    forest: &'a Forest,
    subscriber: &'a dyn Subscriber,
    subscription: Oid,
    two_way: bool,
    pub units: Vec<Unit>,
    pub gaps: Vec<Gap>,
}

/// The two tables that changes go between.
#[derive(Clone, Copy)]
struct Targets<'a>(&'a Table, &'a Rc<Table>);

impl<'a> Pairing<'a> {
    pub fn new(forest: &'a Forest, subscriber: &'a dyn Subscriber, subscription: Oid, two_way: bool) -> Self {
        Self { forest, subscriber, subscription, two_way, units: Vec::new(), gaps: Vec::new() }
    }

    /// Pairs all that is sent under the same names as these tables of the publisher are.
    pub fn add<'t>(&mut self, tables: impl IntoIterator<Item = &'t Table>) {
        let (forest, mut seen) = (self.forest, HashSet::new());
        for route in tables.into_iter().filter_map(|table| forest.route(table)) {
            let via_root = route.winners.iter().any(|publication| publication.via_root);
            let target = forest.table(route.target).filter(|target| via_root || !target.is_partitioned());
            let Some(target) = target.filter(|target| seen.insert(target.oid)) else { continue };
            self.subscriber.allow_cancel();
            match self.counterpart(target) {
                Some(local) => self.descend(Targets(target, &local), target, &local),
                None => {
                    let within = forest.lineage(target).find_map(|table| self.counterpart(table));
                    let error = unfit(format!("table {} does not exist on the subscriber", target.name));
                    let (sources, within) =
                        (self.sources(target).iter().map(|leaf| leaf.oid).collect(), within.map(|table| table.oid));
                    self.gaps.push(Gap { sources, local: None, within, error, temporary: false });
                }
            }
        }
    }

    /// Tables that stayed here when the publisher's went. All their rows are extra.
    pub fn add_kept(&mut self, tables: impl Iterator<Item = Oid>) {
        let paired: HashSet<_> = self.units.iter().flat_map(|unit| &unit.leaves).map(|leaf| leaf.oid).collect();
        let kept = tables.filter(|table| !paired.contains(table)).filter_map(|table| self.subscriber.table(table));
        self.units.extend(kept.filter(|table| table.kind == Kind::Plain).map(|kept| Unit::stray(0, &kept, &kept)));
    }

    fn counterpart(&self, table: &Table) -> Option<Rc<Table>> {
        let recorded =
            self.subscriber.record(table.oid).filter(|record| !record.dropped).and_then(|record| record.local);
        let named = |name: &Name| self.subscriber.table(self.subscriber.named(name)?);
        let recorded = recorded.and_then(|local| self.subscriber.table(local));
        recorded.filter(|local| local.registration(self.subscription).is_some()).or_else(|| named(&table.name))
    }

    fn sources(&self, top: &'a Table) -> Vec<&'a Table> {
        self.forest.subtree(top).into_iter().filter(|table| !table.is_partitioned()).collect()
    }

    fn subtree(&self, top: &Rc<Table>) -> Vec<Rc<Table>> {
        let partitions = if top.is_partitioned() { self.subscriber.partitions(top) } else { Vec::new() };
        std::iter::once(top.clone()).chain(partitions.iter().flat_map(|partition| self.subtree(partition))).collect()
    }

    fn leaves(&self, top: &Rc<Table>) -> Vec<Rc<Table>> {
        self.subtree(top).into_iter().filter(|table| !table.is_partitioned()).collect()
    }

    fn descend(&mut self, targets: Targets, table: &'a Table, local: &Rc<Table>) {
        let children: Vec<_> = self.forest.children(table.oid).collect();
        let Some((partitions, mut twins)) = self.twins(table, &children, local) else {
            return self.pool(targets, table, self.sources(table), local, self.leaves(local), false);
        };
        // A DEFAULT holds the same rows on both sides only if its siblings do.
        let has_strays = twins.iter().flatten().count() < partitions.len();
        let all_paired = twins.iter().all(Option::is_some);
        if let Some(at) = children.iter().position(|child| child.is_default()).filter(|_| has_strays || !all_paired) {
            twins[at] = None;
        }
        let (mut sources, mut rest) = (Vec::new(), partitions.into_iter().map(Some).collect::<Vec<_>>());
        for (child, twin) in children.into_iter().zip(twins) {
            match twin.and_then(|at| rest[at].take()) {
                Some(twin) => self.descend(targets, child, &twin),
                None => sources.extend(self.sources(child)),
            }
        }
        let leaves: Vec<_> = rest.iter().flatten().flat_map(|partition| self.leaves(partition)).collect();
        if sources.is_empty() {
            let strays = leaves.iter().filter(|leaf| leaf.kind == Kind::Plain);
            return self.units.extend(strays.map(|leaf| Unit::stray(targets.0.oid, targets.1, leaf)));
        }
        self.pool(targets, table, sources, local, leaves, has_strays && all_paired);
    }

    /// The local partitions, and for each child the one with its bound. `None` if the keys differ.
    #[allow(clippy::type_complexity)]
    fn twins(&self, table: &Table, children: &[&Table], local: &Table) -> Option<(Vec<Rc<Table>>, Vec<Option<usize>>)> {
        let key = table.key.as_ref().filter(|_| table.key == local.key)?;
        // An enum hashes by OID, and any other type by its own function.
        let (theirs, ours) = (&self.forest.root(table).columns, self.subscriber.columns(local));
        let hashes_alike = |name: &Option<String>| {
            let [theirs, ours] = [theirs.as_slice(), &ours].map(|columns| {
                columns.iter().find(|column| Some(&column.name) == name.as_ref()).map(|own| &own.type_name)
            });
            theirs == ours && ours.is_some_and(|type_name| !type_name.contains('.'))
        };
        if key.strategy == Strategy::Hash && !key.parts.iter().all(|part| hashes_alike(&part.column)) {
            return None;
        }
        let partitions = self.subscriber.partitions(local);
        let tables = children.iter().copied().chain(partitions.iter().map(Rc::as_ref));
        let bounds: Vec<_> = tables.map(|table| table.bound.as_ref()).collect::<Option<_>>()?;
        let extents = extent::extents(key, &bounds, |part, values| self.subscriber.rank(local, part, values)).ok()?;
        let (published, own) = extents.split_at(children.len());
        let layout = Layout::new(own);
        let twin = |extent| layout.overlapping(extent).into_iter().find(|&at| own[at] == *extent);
        Some((partitions, published.iter().map(twin).collect()))
    }

    fn pool(
        &mut self,
        targets: Targets,
        top: &Table,
        sources: Vec<&Table>,
        local: &Rc<Table>,
        leaves: Vec<Rc<Table>>,
        has_strays: bool,
    ) {
        let copying = targets.1.registration(self.subscription).is_some_and(|own| !own.is_ready());
        let unit = if copying {
            Err(unfit(format!("PostgreSQL is still copying table {}", targets.1.name))
                .hint("Wait for that copy to end."))
        } else {
            self.unit(targets, &sources, local, leaves, has_strays)
        };
        match unit {
            Ok(mut unit) => {
                unit.takes_new_leaves = top.is_partitioned() || self.forest.lineage(top).any(Table::is_default);
                let is_open = local.is_partitioned() || unit.lineage.iter().any(|table| table.is_default());
                unit.local_tree =
                    is_open.then(|| Rc::new(self.subtree(targets.1).iter().map(|table| table.oid).collect()));
                self.units.push(unit);
            }
            Err(error) => {
                let sources = sources.iter().map(|leaf| leaf.oid).collect();
                self.gaps.push(Gap { sources, local: Some(local.oid), within: None, error, temporary: copying });
            }
        }
    }

    fn unit(
        &self,
        Targets(target, local_target): Targets,
        all_sources: &[&Table],
        local: &Rc<Table>,
        leaves: Vec<Rc<Table>>,
        has_strays: bool,
    ) -> Result<Unit> {
        let sources: Vec<_> = all_sources.iter().copied().filter(|leaf| leaf.logs_rows()).collect();
        if let Some(unsent) = all_sources.first().filter(|_| sources.is_empty()) {
            return Err(unfit(format!("the rows of unlogged or foreign table {} are not replicated", unsent.name)));
        }
        if let Some(foreign) = leaves.iter().find(|leaf| leaf.kind == Kind::Foreign) {
            return Err(unfit(format!("table {} is a foreign table on the subscriber", foreign.name)));
        }
        let route =
            self.forest.route(target).ok_or_else(|| unfit(format!("table {} is not published", target.name)))?;
        let (own_columns, mut columns, mut converted) = (self.subscriber.columns(local), Vec::new(), Vec::new());
        for column in self.forest.root(target).columns.iter().filter(|column| route.sends(column)) {
            let Some(own) = own_columns.iter().find(|own| own.name == column.name && !own.generated) else {
                let message =
                    format!("table {} cannot take the published column {}", local.name, identifier(&column.name));
                return Err(unfit(message).hint("Call partrep.diff() for the fix."));
            };
            converted.extend((own.type_name != column.type_name).then_some(columns.len()));
            columns.push(column.name.clone());
        }
        if columns.is_empty() {
            return Err(unfit(format!("table {} has no published column", target.name)));
        }
        let routes: Vec<_> = sources.iter().filter_map(|leaf| self.forest.route(leaf)).collect();
        let all = |has: fn(&Actions) -> bool| {
            has(&route.actions) || !routes.is_empty() && routes.iter().all(|own| has(&own.actions))
        };
        let actions = Actions {
            insert: all(|actions| actions.insert),
            update: all(|actions| actions.update),
            delete: all(|actions| actions.delete),
            truncate: all(|actions| actions.truncate),
        };
        let lineage: Vec<_> =
            std::iter::successors(Some(local.clone()), |table| self.subscriber.table(table.parent?)).collect();
        let is_shared =
            |table: &Rc<Table>| table.registrations.iter().any(|other| other.subscription != self.subscription);
        let is_shared = lineage.iter().chain(&leaves).any(is_shared);
        let keeps = lineage.last().is_some_and(|root| self.subscriber.on_remove(root.oid) == OnRemove::Keep);
        let reasons = [
            (!actions.delete, "the publication does not publish deletes"),
            (is_shared, "another subscription writes here"),
            (self.two_way, "the subscription is two-way"),
            (keeps, "on_remove is keep"),
            (has_strays, "the subscriber has partitions that the publisher lacks"),
        ];
        Ok(Unit {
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
            columns,
            converted,
            actions,
            filters: route
                .filters(Action::Insert)
                .iter()
                .filter_map(|filter| filter.member.row_filter.clone())
                .collect(),
            archive: reasons.iter().find(|(holds, _)| *holds).map(|&(_, why)| why),
            has_other_writers: is_shared || self.two_way,
            is_registered: local_target.registration(self.subscription).is_some(),
        })
    }
}

/// The columns that every source logs of an old row, and that apply finds a row by.
fn key(sources: &[&Table], local: &Table, columns: &[String]) -> Result<Key> {
    let sent = |names: &Vec<String>| positions(columns, names);
    let logged: BTreeSet<_> = sources.iter().filter_map(|leaf| sent(&leaf.identity_index()?.columns)).collect();
    if logged.len() > 1 {
        return Err(unfit(format!(
            "the partitions that table {} receives have different replica identities",
            local.name
        )));
    }
    // A source with no such key logs whole rows, or takes only inserts. So any unique key serves.
    let primary = |table: &Table| sent(&table.primary_key().filter(|index| !index.deferrable)?.columns);
    let own = || local.identity_index().and_then(|index| sent(&index.columns));
    let own = || own().or_else(|| primary(local).filter(|_| local.identity == Identity::Full));
    Ok(Key(logged.into_iter().next().or_else(own)))
}
