//! Making a partition: `CREATE TABLE (LIKE parent)`, then `ATTACH`, which lets the parent be read
//! and written meanwhile.

use std::rc::Rc;

use super::planner::{Need, Obstructed, Planner};
use super::statement::TableOptions;
use super::{
    Action, Alteration, Cause, FindingKind, Level, Mapping, Place, Statement, Step, Template, Timing, bound_text,
};
use crate::model::{Bound, Column, Kind, Name, Table};

/// One transaction can lock only so many.
const MOST_TABLES_AT_ONCE: usize = 200;

impl<'a> Planner<'a> {
    /// Makes the table with all below it, and attaches it last, when every row has a place in it.
    /// `missed` says that some of its rows have already gone by.
    pub(super) fn create(&mut self, top: &'a Table, level: &Level, missed: bool) -> Obstructed<Need> {
        let forest = self.request.publisher;
        let (like, staged) = (&level.parent, self.must_stage(top, level));
        let template = self.local.server.template(&self.local.root(like)).unwrap_or_default();
        let readers = self.local.server.readers(like);
        self.local.mention(&like.name);
        let mut need = Need::Nothing;
        let mut tables = forest.subtree(top);
        tables.retain(|table| table.kind != Kind::Foreign && (table.oid == top.oid || forest.route(table).is_some()));
        // A large level comes empty, and its partitions in later transactions, unless it has rows to take over.
        let may_wait = matches!(self.request.timing, Timing::Catalog { .. }) && !missed;
        if may_wait && tables.len() > MOST_TABLES_AT_ONCE && level.default_partition(&self.local).is_none() {
            tables.truncate(1);
        }
        for &table in &tables {
            need = need.max(self.take_out_moved(table)).max(self.supersede(table));
            let freeing = self.free_up(table)?;
            need = need.max(freeing);
            self.create_table(table, like, &template)?;
            let has_primary_key = self.give_keys(table, like, staged);
            if !table.is_partitioned() {
                let grants = readers.iter().map(|grant| Statement::Grant(table.name.clone(), grant.clone()));
                for statement in template.statements(&table.name, has_primary_key).into_iter().chain(grants) {
                    self.local.run_as(&like.owner, statement);
                }
            }
            if let Some(parent) = forest.lineage(table).nth(1).filter(|_| table.oid != top.oid) {
                self.local.run_as(&like.owner, attachment(&table.name, table).on(&parent.name));
            }
            // Changes that came under a name that another table had went into that one.
            let missed = missed || self.mapping(table).is_some() || freeing > Need::Nothing && self.is_target(table);
            self.receive(table, None, missed, false);
        }
        let place = self.attach(top, &top.name, level);
        for table in tables {
            let mapping = self.made_mapping(table, if table.oid == top.oid { place } else { Place::Mirrored });
            self.plan.again |= table.definition.is_some() && self.makes_additions() && self.allows(need, top.oid);
            self.local.store(mapping, Some(table.name.clone()));
        }
        Ok(need)
    }

    fn create_table(&mut self, table: &Table, like: &Rc<Table>, template: &Template) -> Obstructed<()> {
        let root = self.local.root(like);
        let tablespace = template.tablespace.clone().or(like.tablespace.clone());
        let mut options = TableOptions { tablespace, ..TableOptions::default() };
        if let Some(key) = &table.key {
            let by = self.writer(&like.owner, &root.columns).key(key);
            let by =
                by.or_else(|cause| self.local.server.key_definition(&root, key).ok_or(cause)).map_err(|cause| {
                    let name = &table.name;
                    let consequence = format!("Partition {name} has to be made by hand, because its key has {cause}.");
                    let published = format!("{} PARTITION BY {key}", bound_text(table));
                    FindingKind::MissingLeaf.error(name, consequence).sides(published, "nothing")
                })?;
            options.partition_by = Some(by);
        } else {
            options.storage.clone_from(&template.storage);
        }
        self.local.create_like(&table.name, like, options);
        Ok(())
    }

    /// Changes still queued under the DEFAULT's own name would break its new constraint.
    fn must_stage(&self, table: &Table, level: &Level) -> bool {
        let unused = table.parent.is_some_and(|parent| self.request.evidence.unused_defaults.contains(&parent));
        let receives = |default: Rc<Table>| self.local.receives(&default);
        !unused
            && !self.allows(Need::Passed, table.oid)
            && (level.default_partition(&self.local).is_some_and(receives) || self.awaits_default(table))
    }

    /// Whether a DEFAULT beside the table, which is sent under its own name, has yet to be made here.
    fn awaits_default(&self, table: &Table) -> bool {
        let default = table.parent.and_then(|parent| self.request.publisher.default_of(parent));
        default.is_some_and(|it| {
            it.oid != table.oid && self.is_target(it) && self.mapping(it).is_none_or(|it| it.local.is_none())
        })
    }

    /// Attaches the local table of this name, or leaves it staged.
    pub(super) fn attach(&mut self, table: &Table, name: &Name, level: &Level) -> Place {
        if self.must_stage(table, level) {
            return Place::Staged;
        }
        self.attach_now(table, name, level);
        Place::Mirrored
    }

    pub(super) fn attach_staged(&mut self, table: &Table, mapping: Mapping, level: &Level) -> Mapping {
        let Some(local) = self.local.table_of(&mapping).filter(|_| mapping.place == Place::Staged) else {
            return mapping;
        };
        self.add_columns_to_staged(table, &local);
        let is_here = |column: &Column| local.column(&column.name).is_some();
        if self.request.publisher.root(table).columns.iter().all(is_here) {
            self.fit_to_parent(&local, &level.parent);
        }
        self.attach_now(table, &local.name, level);
        let attached = Mapping { place: Place::Mirrored, ..mapping.clone() };
        self.local.remember(attached.clone());
        if self.finish(table.oid, Action::Attach, &local.name, Need::Passed) { attached } else { mapping }
    }

    fn attach_now(&mut self, table: &Table, name: &Name, level: &Level) {
        let default = level.default_partition(&self.local);
        self.local.attach_beside(
            name,
            table.bound.as_ref().unwrap_or(&Bound::Default),
            &level.parent,
            default.as_deref(),
        );
    }

    /// Registers the table where its name is sent, and queues it for filling unless it has missed
    /// nothing. `local` is `None` for a table that is being made, or whose rows have none of their
    /// own. `trusted` says that it is right if its changes have been applied.
    pub(super) fn receive(&mut self, table: &Table, local: Option<&Rc<Table>>, missed: bool, trusted: bool) {
        // An event that finds it empty settles whatever went before.
        let complete =
            (!missed || self.in_stream() && local.is_none()) && self.request.evidence.complete.contains(&table.oid);
        let may_lack_rows = !complete && (missed || !trusted);
        if self.is_target(table) && !local.is_some_and(|local| self.local.is_registered(local)) {
            // Until now apply has skipped the changes of an existing table, and stopped at those of a missing one.
            let nothing_skipped = self.request.evidence.nothing_skipped && self.mapping(table).is_none();
            // With two-way replication, the publisher's table is a copy of the local one.
            let complete = complete && (local.is_none() || self.in_stream() || nothing_skipped)
                || nothing_skipped && self.request.two_way && !may_lack_rows;
            let copy = !complete && self.request.native_copy && local.is_none_or(|local| !self.local.holds_rows(local));
            match local {
                Some(local) => self.local.register(local, copy),
                None => self.local.push(Step::Register { table: table.name.clone(), copy }),
            }
            if !complete && !copy {
                self.local.doubt(table, Cause::UnsentRows);
            }
        } else if may_lack_rows && table.logs_rows() && self.is_published(table) && !self.awaits_copy(table) {
            self.local.doubt(table, Cause::UnsentRows);
        }
    }

    /// Whether PostgreSQL has yet to start its copy of the table that these rows are sent as.
    fn awaits_copy(&self, table: &Table) -> bool {
        let forest = self.request.publisher;
        let target = forest.route(table).and_then(|route| self.local.table_named(&forest.table(route.target)?.name));
        target.is_some_and(|target| target.registration(self.local.subscription).is_some_and(|own| own.state == 'i'))
    }
}

/// Attaches the local table of this name with the bound of the published partition.
fn attachment(name: &Name, table: &Table) -> Alteration {
    Alteration::Attach(name.clone(), table.bound.clone().unwrap_or(Bound::Default))
}
