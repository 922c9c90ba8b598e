//! A published partition that is new to its place: adopt a local table, or make room for one.

use std::rc::Rc;

use itertools::Itertools;

use super::level::Site;
use super::planner::{Need, Obstructed, Planner};
use super::{Action, Cause, Finding, FindingKind, Function, Level, Mapping, Place, Timing, Work, report};
use crate::model::{Column, Table, resolve};

impl<'a> Planner<'a> {
    /// In a mirrored level. `previous` is its mapping from another time or place. Returns its new
    /// mapping, unless nothing more can be planned below it now.
    pub(super) fn place_added(&mut self, table: &'a Table, previous: Option<&Mapping>, site: &Site) -> Option<Mapping> {
        self.report_unsent(table);
        let obstacle = match self.try_place(table, previous, site) {
            Ok(is_paired) => return self.mapping(table).filter(|_| is_paired),
            Err(obstacle) => obstacle,
        };
        self.local.discard();
        // With a mapping, the table is filled once the obstacle is gone.
        if previous.is_none() {
            self.local.remember(self.new_mapping(table, None, Place::NotMirrored));
            self.finish(table.oid, Action::Remember, &table.name, Need::Nothing);
        }
        self.report_obstacle(table, *obstacle);
        None
    }

    /// Returns whether it is now paired with an existing table.
    fn try_place(&mut self, table: &'a Table, previous: Option<&Mapping>, site: &Site) -> Obstructed<bool> {
        let (Some(level), first_sight) = (site.level, site.first_sight) else { return Ok(false) };
        let old = previous.and_then(|mapping| self.local.table_of(mapping));
        let moved_here = previous.is_some_and(|mapping| mapping.is_current(table) && mapping.local.is_some());
        let twin = level.twin(&self.local, table);
        if moved_here && twin.is_none() && self.request.two_way && !self.request.asked {
            let consequence = format!("Partition {} was removed here, and the publisher still has it.", table.name);
            let finding = FindingKind::MissingLeaf.error(&table.name, consequence);
            return Err(finding.fix([self.call(Function::Sync)]).into());
        }
        let stayed = previous.is_some_and(|mapping| self.stayed_published(table, mapping));
        // One that was followed by itself may lack what its parent has here. If it is empty, it is simply made anew.
        let was_alone = previous.is_some_and(|mapping| mapping.parent.is_none() || mapping.place == Place::Staged);
        let disposable = previous.zip(old.clone()).filter(|(mapping, old)| self.is_disposable(mapping, old));
        let disposable =
            disposable.map(|(_, old)| old).filter(|_| twin.is_none() && self.allows(Need::Passed, table.oid));
        let fits = |old: &Rc<Table>| {
            !was_alone || old.parent.is_some() || disposable.is_none() && self.can_fit(old, &level.parent)
        };
        let reusable = old.clone().filter(|old| (moved_here || stayed) && fits(old));
        let missed = previous.is_some() && !(stayed && old.is_some());
        // While it was out of the tree, it may have had changes of columns that the catalogs no longer show.
        let is_late = matches!(self.request.timing, Timing::Catalog { .. }) && !self.request.two_way;
        if is_late && stayed && old.as_ref().is_some_and(|old| self.local.holds_rows(old)) {
            self.local.doubt(table, Cause::AddedColumn);
        }

        if let Some(twin) = twin {
            // With two-way replication, a twin is where the publisher's own leaf came from.
            let trusted = first_sight || self.request.two_way;
            let holder = self.local.mapping_of_local(twin.oid);
            let is_reusable = reusable.as_ref().is_some_and(|old| old.oid == twin.oid);
            match holder.filter(|_| !is_reusable) {
                None => return self.adopt(table, &twin, missed, trusted || is_reusable && !missed, Need::Nothing),
                Some(holder) if !self.may_detach(&holder, &twin) => return self.adopt_kept(table, &twin, &holder),
                Some(_) => {}
            }
        }

        let mut need = Need::Nothing;
        // In a level that has left the tree, the earlier table can stay where it is.
        let old = old.filter(|old| old.parent.is_some() && (reusable.is_some() || !self.is_in_detached_level(old)));
        let others = old.into_iter().chain(self.removed_default(table, level));
        let in_the_way =
            level.overlapping(&self.local, table).into_iter().chain(others).unique_by(|it| it.oid).collect_vec();
        for other in &in_the_way {
            let holder = self.local.mapping_of_local(other.oid).filter(|holder| self.may_detach(holder, other));
            let holder = holder.ok_or_else(|| self.bound_mismatch(table, other, level))?;
            need = need.max(Need::Reached).max(self.take_out(holder, other));
        }
        // Rows that were routed while the old partitions stood went into those.
        let missed = missed || !in_the_way.is_empty();

        disposable.iter().for_each(|old| self.dispose_of(old));
        let namesake = self.local.table_named(&table.name).filter(|other| self.may_attach(table, other, level));
        match reusable.and_then(|old| self.local.table(old.oid)).or(namesake) {
            Some(loose) if first_sight && self.local.is_registered(&loose) && self.is_target(table) => {
                self.local.remember(self.new_mapping(table, Some(&loose), Place::NotMirrored));
                Ok(self.finish(table.oid, Action::Remember, &table.name, need))
            }
            Some(loose) => {
                let received = self.local.is_registered(&loose) && (previous.is_none() || stayed)
                    || stayed && table.is_partitioned();
                let (loose, renaming) = self.take_name(table, loose)?;
                if was_alone {
                    self.fit_to_parent(&loose, &level.parent);
                }
                let place = self.attach(table, &loose.name, level);
                if place == Place::Mirrored {
                    self.local.edit(loose.oid, |loose| {
                        (loose.parent, loose.bound) = (Some(level.parent.oid), table.bound.clone())
                    });
                }
                self.receive(table, Some(&loose), missed, received && !missed);
                let objects = previous.filter(|it| it.local == Some(loose.oid)).and_then(|it| it.objects.clone());
                self.local.remember(Mapping { objects, ..self.new_mapping(table, Some(&loose), place) });
                Ok(self.finish(table.oid, Action::Attach, &loose.name, need.max(renaming)))
            }
            None => {
                let need = need.max(self.create(table, level, missed)?);
                self.finish(table.oid, Action::Create, &table.name, need);
                Ok(false)
            }
        }
    }

    fn is_in_detached_level(&self, local: &Rc<Table>) -> bool {
        let top = self.local.mapping_of_local(self.local.root(local).oid);
        top.is_some_and(|top| top.place == Place::Detached && !top.published)
    }

    /// Whether its changes were sent all the while that it was out of this place.
    fn stayed_published(&self, table: &Table, previous: &Mapping) -> bool {
        let forest = self.request.publisher;
        let on_its_own = resolve::route(&[table], &forest.publications).is_some();
        let was_received = previous.parent.is_none() || self.is_target(table);
        !previous.is_current(table) && previous.published && on_its_own && was_received
    }

    /// The local DEFAULT, if the publisher's has been out of the tree since it was last followed.
    /// It was probably drained, and the rows that it holds here are on their way once more.
    fn removed_default(&self, table: &Table, level: &Level) -> Option<Rc<Table>> {
        let default = level.default_partition(&self.local).filter(|_| !self.in_stream() && !table.is_default())?;
        let mapping = self.local.mapping_of_local(default.oid)?;
        let published = self.request.publisher.table(mapping.remote_oid);
        let has_left = |it: &Table| !mapping.is_current(it) && !self.stayed_published(it, &mapping);
        (published.is_none_or(has_left) && self.may_detach(&mapping, &default)).then_some(default)
    }

    /// Whether a table outside any tree was evidently meant to become this partition.
    fn may_attach(&self, table: &Table, loose: &Table, level: &Level) -> bool {
        let columns = |table| self.local.columns(table);
        loose.parent.is_none()
            && self.local.mapping_of_local(loose.oid).is_none()
            // The tree may be about to gain a column.
            && self.missing_columns(self.request.publisher.root(table), &columns(loose)).is_empty()
            && same_columns(&columns(loose), &columns(&level.parent))
            && (self.local.is_registered(loose) || !self.local.holds_rows(loose))
    }

    fn adopt(&mut self, table: &Table, twin: &Rc<Table>, missed: bool, trusted: bool, need: Need) -> Obstructed<bool> {
        let is_renamed = self.is_target(table) && twin.name != table.name;
        let (twin, renaming) =
            if self.is_target(table) { self.take_name(table, twin.clone())? } else { (twin.clone(), Need::Nothing) };
        let is_news = !trusted || self.is_target(table) && !self.local.is_registered(&twin);
        if is_news && !table.is_partitioned() {
            self.follow_keys(table, &twin, &Default::default());
        }
        // It may have rows of its own. A look at them would wait for its lock.
        if !trusted && self.in_stream() {
            self.local.doubt(table, Cause::Unfollowed);
        }
        self.receive(table, Some(&twin), missed, trusted);
        let mapping = self.new_mapping(table, Some(&twin), Place::Mirrored);
        self.local.remember(Mapping { unchecked: mapping.unchecked && is_news, ..mapping });
        let action = if is_news || is_renamed { Action::Adopt } else { Action::Remember };
        Ok(self.finish(table.oid, action, &twin.name, need.max(renaming)))
    }

    /// The publisher uses a bound again whose earlier partition has to stay here.
    fn adopt_kept(&mut self, table: &Table, kept: &Rc<Table>, earlier: &Mapping) -> Obstructed<bool> {
        let placed = self.adopt(table, kept, true, false, Need::Reached)?;
        let is_anew = placed && earlier.remote_oid != table.oid;
        if let Some(kept) = self.local.table(kept.oid).filter(|kept| is_anew && self.local.holds_rows(kept)) {
            let name = &table.name;
            let problem = format!("Partition {name} was made anew on the publisher, and keeps its earlier rows here.");
            let work = Work::accept_or_resync(problem, self.request.subscription_name, &kept.name, true);
            self.local.leave(table, Cause::MadeAnew, work);
            self.finish(table.oid, Action::Keep, &kept.name, Need::Reached);
        }
        Ok(placed)
    }

    /// In a layout of the subscriber's own, where nothing is created or moved.
    pub(super) fn place_unmirrored(&mut self, table: &Table, previous: Option<&Mapping>, site: &Site) -> Mapping {
        self.report_unsent(table);
        let local = if self.request.publisher.is_routed(table) {
            site.level.filter(|_| !table.is_default()).and_then(|level| level.twin(&self.local, table))
        } else {
            self.local.table_named(&table.name)
        };
        let misfit = site.level.zip(local.as_ref()).filter(|(level, local)| {
            self.is_target(table) && local.parent == Some(level.parent.oid) && !level.holds(local, table)
        });
        let usable =
            local.clone().filter(|local| !self.is_target(table) || misfit.is_none() && self.may_receive(table, local));
        if self.is_target(table) && usable.is_none() {
            let obstacle = match misfit {
                Some((level, local)) => self.bound_mismatch(table, local, level),
                None if local.is_some() => report::name_taken(&self.local, table),
                None => report::missing_table(&self.local, self.request.publisher, table),
            };
            self.report_obstacle(table, obstacle);
        } else {
            let waited_for_table = previous.is_some_and(|mapping| mapping.is_current(table));
            self.receive(table, usable.as_ref(), previous.is_some() && !waited_for_table, site.first_sight);
        }
        // Rows that it lost while it was out of the tree are still here.
        let left = previous.filter(|it| !it.is_current(table) && it.published).and_then(|it| it.parent);
        if let Some(holder) = left.and_then(|parent| self.holder_under(parent)) {
            self.local.doubt(holder.target, Cause::LeafRemoved);
        }
        // Its rows now go to its tree. Those under its own name have to be applied first.
        let alone = previous.filter(|it| it.parent.is_none() && self.request.publisher.is_routed(table));
        let alone = alone.and_then(|it| Some((it, self.local.table_of(it).filter(|it| it.parent.is_none())?)));
        match &alone {
            Some((previous, earlier)) if self.is_disposable(previous, earlier) => self.dispose_of(earlier),
            Some((_, earlier)) => self.local.unregister(earlier),
            None => {}
        }
        let mapping = self.new_mapping(table, usable.as_deref(), Place::NotMirrored);
        self.local.remember(mapping.clone());
        let registers = self.is_target(table) && usable.is_some_and(|local| !self.local.is_registered(&local));
        let (action, need) = match alone {
            Some(_) => (Action::Unregister, Need::Passed),
            None => (if registers { Action::Register } else { Action::Remember }, Need::Nothing),
        };
        self.finish(table.oid, action, &table.name, need);
        mapping
    }

    /// Whether a table that only shares the published name may be written to.
    fn may_receive(&self, table: &Table, local: &Rc<Table>) -> bool {
        let root = self.request.publisher.root(table);
        let in_tree = self.local.root(local).name == root.name;
        let columns = self.local.columns(local);
        let has_columns = || root.columns.iter().all(|column| columns.iter().any(|own| own.name == column.name));
        let is_free = || self.request.asked || !self.local.holds_rows(local);
        self.local.is_registered(local) || in_tree || has_columns() && is_free()
    }

    /// Stops apply if it would otherwise skip the rows of this table.
    fn report_obstacle(&mut self, table: &Table, finding: Finding) {
        if self.request.publisher.subtree(table).into_iter().any(|table| self.is_skipped(table)) {
            self.plan.stop = Some(finding.clone());
        }
        self.report(finding);
    }
}

fn same_columns(a: &[Column], b: &[Column]) -> bool {
    let has = |column: &Column| b.iter().any(|other| other.name == column.name && other.type_name == column.type_name);
    a.len() == b.len() && a.iter().all(has)
}
