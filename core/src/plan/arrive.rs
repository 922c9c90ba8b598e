//! A published partition that is new to its place: adopt a local table, or make room for one.

use std::rc::Rc;

use super::level::Level;
use super::walk::{Pairing, Site, bound_of};
use super::{Action, Need, Planner};
use crate::follow::{Place, Record, Work};
use crate::model::resolve;
use crate::model::{Column, Name, Table};
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::identifier;

impl<'a> Planner<'a> {
    /// In a mirrored level. `previous` is its record from another time or place.
    pub(super) fn arrive(
        &mut self,
        table: &'a Table,
        previous: Option<Record>,
        level: &Level,
        first_sight: bool,
    ) -> Pairing {
        self.report_unsent(table);
        match self.try_arrive(table, previous.as_ref(), level, first_sight) {
            Ok(pairing) => pairing,
            Err(obstacle) => {
                self.local.discard();
                // With a record, the table is filled once the obstacle is gone.
                if previous.is_none() {
                    self.local.remember(self.new_record(table, None, Place::Elsewhere));
                    self.finish(table.oid, Action::Remember, &table.name, Need::Nothing);
                }
                self.report_obstacle(table, *obstacle);
                Pairing::Closed
            }
        }
    }

    fn try_arrive(
        &mut self,
        table: &'a Table,
        previous: Option<&Record>,
        level: &Level,
        first_sight: bool,
    ) -> Result<Pairing, Box<Finding>> {
        let old = previous.and_then(|record| self.local.table_of(record));
        let moved_here = previous.is_some_and(|record| record.is_current(table) && record.local.is_some());
        let twin = level.twin(&self.local, table);
        if moved_here && twin.is_none() && self.request.two_way && !self.request.asked {
            let consequence = format!("Partition {} was removed here, and the publisher still has it.", table.name);
            let finding = Finding::new(Severity::Error, "missing_leaf", &table.name, consequence);
            return Err(finding.fix(Side::Subscriber, self.fix_by("sync", "")).into());
        }
        let stayed = previous.is_some_and(|record| self.stayed_published(table, record));
        let reusable = old.clone().filter(|_| moved_here || stayed);
        let missed = previous.is_some() && !(stayed && old.is_some());

        if let Some(twin) = twin {
            // With two-way replication, a twin is where the publisher's own leaf came from.
            let trusted = first_sight || self.request.two_way;
            let holder = self.local.record_of_local(twin.oid);
            let is_reusable = reusable.as_ref().is_some_and(|old| old.oid == twin.oid);
            match holder.filter(|_| !is_reusable) {
                None => return self.adopt(table, &twin, missed, trusted || is_reusable && !missed, Need::Nothing),
                Some(holder) if !self.may_evict(&holder, &twin) => return self.adopt_kept(table, &twin, &holder),
                Some(_) => {}
            }
        }

        let mut need = Need::Nothing;
        let mut in_the_way = level.overlapping(&self.local, table);
        in_the_way
            .extend(old.filter(|old| old.parent.is_some() && !in_the_way.iter().any(|other| other.oid == old.oid)));
        in_the_way.extend(self.departed_default(table, level));
        for other in &in_the_way {
            let holder = self.local.record_of_local(other.oid).filter(|holder| self.may_evict(holder, other));
            let holder = holder.ok_or_else(|| self.bound_mismatch(table, other, level))?;
            need = need.max(Need::Reached).max(self.take_out(holder, other));
        }
        // Rows that were routed while the old partitions stood went into those.
        let missed = missed || !in_the_way.is_empty();

        let namesake = self.local.table_named(&table.name).filter(|other| self.may_attach(table, other, level));
        match reusable.and_then(|old| self.local.table(old.oid)).or(namesake) {
            Some(loose) if first_sight && self.is_registered(&loose) && self.is_target(table) => {
                self.local.remember(self.new_record(table, Some(&loose), Place::Elsewhere));
                self.finish(table.oid, Action::Remember, &table.name, need);
                Ok(Pairing::With(Some(loose)))
            }
            Some(loose) => {
                let received =
                    self.is_registered(&loose) && (previous.is_none() || stayed) || stayed && table.is_partitioned();
                let (loose, renaming) = self.take_name(table, loose)?;
                let place = self.attach(table, &loose.name, level);
                if place == Place::Mirrored {
                    self.local.edit(loose.oid, |loose| {
                        (loose.parent, loose.bound) = (Some(level.parent.oid), table.bound.clone())
                    });
                }
                self.receive(table, Some(&loose), missed, received && !missed);
                self.local.remember(self.new_record(table, Some(&loose), place));
                Ok(self.pair(table, &loose, Action::Attach, need.max(renaming)))
            }
            None => {
                let need = need.max(self.create(table, level, missed)?);
                self.finish(table.oid, Action::Create, &table.name, need);
                Ok(Pairing::Closed)
            }
        }
    }

    /// Whether its changes were sent all the while that it was out of this place.
    fn stayed_published(&self, table: &Table, previous: &Record) -> bool {
        let forest = self.request.publisher;
        let on_its_own = resolve::route(&[table.into()], forest.publications()).is_some();
        let was_received = previous.parent.is_none() || self.is_target(table);
        !previous.is_current(table) && previous.published && on_its_own && was_received
    }

    /// The local DEFAULT, if the publisher's has been out of the tree since it was last followed.
    /// It was probably drained, and the rows that it holds here are on their way once more.
    fn departed_default(&self, table: &Table, level: &Level) -> Option<Rc<Table>> {
        let default = level.default_partition(&self.local).filter(|_| !self.in_stream() && !table.is_default())?;
        let record = self.local.record_of_local(default.oid)?;
        let published = self.request.publisher.table(record.publisher);
        let departed = published
            .is_none_or(|published| !record.is_current(published) && !self.stayed_published(published, &record));
        (departed && self.may_evict(&record, &default)).then_some(default)
    }

    /// Whether a table outside any tree was evidently meant to become this partition.
    fn may_attach(&self, table: &Table, loose: &Table, level: &Level) -> bool {
        let columns = |table| self.local.server.columns(table);
        loose.parent.is_none()
            && self.local.record_of_local(loose.oid).is_none()
            // The tree may be about to gain a column.
            && self.missing_columns(self.request.publisher.root(table), &columns(loose)).is_empty()
            && same_columns(&columns(loose), &columns(&level.parent))
            && (self.is_registered(loose) || !self.local.server.holds_rows(loose))
    }

    fn adopt(
        &mut self,
        table: &Table,
        twin: &Rc<Table>,
        missed: bool,
        trusted: bool,
        need: Need,
    ) -> Result<Pairing, Box<Finding>> {
        let is_renamed = self.is_target(table) && twin.name != table.name;
        let (twin, renaming) =
            if self.is_target(table) { self.take_name(table, twin.clone())? } else { (twin.clone(), Need::Nothing) };
        let is_news = !trusted || self.is_target(table) && !self.is_registered(&twin);
        if is_news && !table.is_partitioned() {
            self.follow_keys(table, &twin, &Default::default());
        }
        self.receive(table, Some(&twin), missed, trusted);
        let record = self.new_record(table, Some(&twin), Place::Mirrored);
        self.local.remember(Record { unchecked: record.unchecked && is_news, ..record });
        Ok(self.pair(
            table,
            &twin,
            if is_news || is_renamed { Action::Adopt } else { Action::Remember },
            need.max(renaming),
        ))
    }

    /// The publisher uses a bound again whose earlier partition has to stay here.
    fn adopt_kept(&mut self, table: &Table, kept: &Rc<Table>, earlier: &Record) -> Result<Pairing, Box<Finding>> {
        let pairing = self.adopt(table, kept, true, false, Need::Reached)?;
        if let Pairing::With(Some(kept)) = &pairing
            && earlier.publisher != table.oid
            && self.local.server.holds_rows(kept)
        {
            let problem =
                format!("Partition {} was made anew on the publisher, and keeps its earlier rows here.", table.name);
            let fix =
                format!("-- To keep them, call partrep.follow() again. To delete them:\n{}", self.resync_fix(kept));
            self.local.queue(table, Work::Decide { problem, fix });
            self.finish(table.oid, Action::Keep, &kept.name, Need::Reached);
        }
        Ok(pairing)
    }

    fn pair(&mut self, table: &Table, local: &Table, action: Action, need: Need) -> Pairing {
        if self.finish(table.oid, action, &local.name, need) {
            Pairing::With(self.local.table(local.oid))
        } else {
            Pairing::Closed
        }
    }

    /// In a layout of the subscriber's own, where nothing is created or moved.
    pub(super) fn arrive_elsewhere(&mut self, table: &Table, previous: Option<&Record>, site: &Site) -> Record {
        self.report_unsent(table);
        let routed = self.request.publisher.route(table).is_some_and(|route| route.target != table.oid);
        let local = if routed {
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
                None if local.is_some() => self.name_taken(table),
                None => self.missing_table(table),
            };
            self.report_obstacle(table, obstacle);
        } else {
            let waited_for_table = previous.is_some_and(|record| record.is_current(table));
            self.receive(table, usable.as_ref(), previous.is_some() && !waited_for_table, site.first_sight);
        }
        let record = self.new_record(table, usable.as_deref(), Place::Elsewhere);
        self.local.remember(record.clone());
        let registers = self.is_target(table) && usable.is_some_and(|local| !self.is_registered(&local));
        self.finish(table.oid, if registers { Action::Register } else { Action::Remember }, &table.name, Need::Nothing);
        record
    }

    /// Whether a table that only shares the published name may be written to.
    fn may_receive(&self, table: &Table, local: &Rc<Table>) -> bool {
        let root = self.request.publisher.root(table);
        let in_tree = self.local.root(local).name == root.name;
        let columns = self.local.server.columns(local);
        let has_columns = || root.columns.iter().all(|column| columns.iter().any(|own| own.name == column.name));
        self.is_registered(local)
            || in_tree
            || has_columns() && (self.request.asked || !self.local.server.holds_rows(local))
    }

    /// Gives the local table the published name, if it has another.
    pub(super) fn take_name(&mut self, table: &Table, local: Rc<Table>) -> Result<(Rc<Table>, Need), Box<Finding>> {
        if local.name == table.name {
            return Ok((local, Need::Nothing));
        }
        if local.registrations.iter().any(|other| other.subscription != self.request.subscription)
            && !self.is_registered(&local)
        {
            let consequence =
                format!("Changes come for {}, but another subscription knows its twin as {}.", table.name, local.name);
            return Err(Finding::new(Severity::Error, "leaf_name", &local.name, consequence)
                .sides(&table.name, &local.name)
                .into());
        }
        let need = self.free_up(table)?;
        self.local.rename(&local, &table.name);
        Ok((self.local.table(local.oid).unwrap_or(local), need))
    }

    /// Frees the published name by renaming the followed table that has it.
    pub(super) fn free_up(&mut self, table: &Table) -> Result<Need, Box<Finding>> {
        let Some(holder) = self.local.named(&table.name) else { return Ok(Need::Nothing) };
        let (Some(holder), Some(record)) = (self.local.table(holder), self.local.record_of_local(holder)) else {
            return Err(self.name_taken(table).into());
        };
        if record.publisher == table.oid {
            self.local.unregister(&holder, self.request.subscription);
        }
        self.set_aside(&holder, record);
        Ok(Need::Reached)
    }

    /// The table's earlier twin is about to lose its record, without which it could never give up
    /// its name. One that has the table's present name is left to `free_up`.
    pub(super) fn supersede(&mut self, table: &Table) -> Need {
        let record = self.record(table).filter(|record| !matches!(record.place, Place::Elsewhere | Place::Kept));
        let earlier = record.and_then(|record| Some((self.local.table_of(&record)?, record)));
        let Some((earlier, record)) = earlier.filter(|(it, record)| it.name == record.name && it.name != table.name)
        else {
            return Need::Nothing;
        };
        let need = if self.is_registered(&earlier) { Need::Reached } else { Need::Nothing };
        self.local.unregister(&earlier, self.request.subscription);
        self.set_aside(&earlier, record);
        need
    }

    pub(super) fn set_aside(&mut self, local: &Table, record: Record) {
        let aside = self.local.free_name(&local.name, "_old");
        self.local.rename(local, &aside);
        self.local.remember(Record { name: aside, ..record });
    }

    fn report_obstacle(&mut self, table: &Table, finding: Finding) {
        let is_skipped = |table: &Table| {
            self.is_target(table)
                && self.local.table_named(&table.name).is_some_and(|namesake| !self.is_registered(&namesake))
        };
        if self.request.publisher.subtree(table).into_iter().any(is_skipped) {
            self.plan.stop = Some(finding.clone());
        }
        self.plan.findings.push(finding);
    }

    pub(super) fn name_taken(&self, table: &Table) -> Finding {
        let consequence =
            format!("Partition {} cannot be followed, because something else here has its name.", table.name);
        let fix = self.local.table_named(&table.name).map(|holder| self.rename_aside(&holder.name));
        Finding::new(Severity::Error, "leaf_name", &table.name, consequence).fix(Side::Subscriber, fix)
    }

    fn rename_aside(&self, name: &Name) -> String {
        format!("ALTER TABLE {name} RENAME TO {}", identifier(&self.local.free_name(name, "_old").name))
    }

    pub(super) fn bound_mismatch(&self, table: &Table, other: &Rc<Table>, level: &Level) -> Finding {
        let harmless = if self.is_target(table) {
            other.name == table.name && level.holds(other, table)
        } else {
            level.covers(table)
        };
        let (severity, effect) = match harmless {
            true => (Severity::Warning, "its rows go to a partition with another bound"),
            false => (Severity::Error, "its rows can stop apply"),
        };
        let consequence = format!(
            "The bound of published partition {} conflicts with that of {} here, so {effect}.",
            table.name, other.name
        );
        let parent = self.local.parent(other).unwrap_or_else(|| level.parent.clone());
        let mut fix = format!("ALTER TABLE {} DETACH PARTITION {}", parent.name, other.name);
        if other.name == table.name {
            fix = format!("{fix};\n{}", self.rename_aside(&other.name));
        }
        Finding::new(severity, "bound_mismatch", &other.name, consequence)
            .sides(bound_of(table), bound_of(other))
            .fix(Side::Subscriber, fix)
    }
}

fn same_columns(a: &[Column], b: &[Column]) -> bool {
    let has = |column: &Column| b.iter().any(|other| other.name == column.name && other.type_name == column.type_name);
    a.len() == b.len() && a.iter().all(has)
}
