//! Local partitions that have a published name, and another bound or no storage.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use itertools::Itertools;

use super::access::foreign_leaf;
use super::differ::{Differ, without_triggers};
use crate::model::{Kind, Name, Table};
use crate::plan::{Alteration, Extent, Finding, FindingKind, Layout, Level, Mapping, Severity, Statement, bound_text};

/// A published partition, and the local one that has its name and another bound.
struct Misfit<'a> {
    table: &'a Table,
    local: Rc<Table>,
    wanted: Extent,
    present: Extent,
}

impl Misfit<'_> {
    fn finding(&self, severity: Severity, effect: &str) -> Finding {
        let consequence = format!("Partition {} has another bound here, so {effect}.", self.table.name);
        let finding = FindingKind::BoundMismatch.finding(severity, &self.table.name, consequence);
        finding.sides(bound_text(self.table), bound_text(&self.local))
    }
}

impl<'a> Differ<'a> {
    /// The local partition of this name and its parent, if that has the publisher's key.
    fn namesake(&self, table: &Table) -> Option<(Rc<Table>, Rc<Table>)> {
        let (published_parent, local) = (self.forest.table(table.parent?)?, self.by_name(table)?);
        let parent = self.local.parent(&local).filter(|parent| published_parent.partitions_like(parent))?;
        Some((local, parent))
    }

    /// A partitioned table is also known by the leaves below it that are sent by name.
    fn by_name(&self, table: &Table) -> Option<Rc<Table>> {
        self.local.table_named(&table.name).or_else(|| {
            let below =
                self.forest.children(table.oid).filter(|child| child.is_partitioned() || self.forest.is_target(child));
            below
                .filter_map(|child| self.local.parent(&*self.by_name(child)?))
                .find(|local| table.partitions_like(local))
        })
    }

    /// Whether its rows bypass the routing of its parent, and must fit its own bound.
    fn is_sent_directly(&self, table: &'a Table) -> bool {
        self.forest.subtree(table).into_iter().any(|table| self.forest.is_target(table))
    }

    pub(super) fn set_foreign_leaves_aside(&mut self) {
        let forest = self.forest;
        if !self.known_tables().any(|table| table.kind == Kind::Foreign) {
            return;
        }
        for table in forest.tables.iter().filter(|table| table.logs_rows() && forest.route(table).is_some()) {
            let Some((local, _)) = self.namesake(table).filter(|(local, _)| local.kind == Kind::Foreign) else {
                continue;
            };
            self.local.detach(&local);
            self.local.set_aside(&local);
            self.findings.push(foreign_leaf(&local).fix(self.local.commit()));
        }
    }

    pub(super) fn realign_bounds(&mut self) {
        let forest = self.forest;
        let mut suspects: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for table in &forest.tables {
            let Some((local, parent)) = self.namesake(table).filter(|(local, _)| local.bound != table.bound) else {
                continue;
            };
            // If the publisher's table has changed since it was paired, the planner knows what to do.
            let is_unchanged = |mapping: Mapping| mapping.remote_oid == table.oid && mapping.is_current(table);
            if forest.route(table).is_some() && self.local.mapping_of_local(local.oid).is_none_or(is_unchanged) {
                suspects.entry((table.parent, parent.oid)).or_default().push((table, local));
            }
        }
        for ((published, parent), suspects) in suspects {
            let children: Vec<_> = published.into_iter().flat_map(|published| forest.children(published)).collect();
            let level = self.local.table(parent).and_then(|parent| Level::whole(&self.local, &parent, &children).ok());
            level.into_iter().for_each(|level| self.realign_level(&level, &suspects));
        }
    }

    fn realign_level(&mut self, level: &Level, suspects: &[(&'a Table, Rc<Table>)]) {
        // Bounds that are written differently may be the same values.
        let misfits = suspects.iter().cloned().filter_map(|(table, local)| {
            let (wanted, present) = level.published.get(&table.oid).cloned().zip(level.own.get(&local.oid).cloned())?;
            (wanted != present).then_some(Misfit { table, local, wanted, present })
        });
        let extents: Vec<_> = level.published.values().collect();
        let published = Layout::new(extents.iter().copied());
        let is_shifted = |misfit: &Misfit| {
            misfit.present.overlaps(&misfit.wanted)
                && published.overlapping(&misfit.present).into_iter().all(|at| *extents[at] != misfit.present)
        };
        let (shifted, unrelated): (Vec<_>, Vec<_>) = misfits.partition(is_shifted);
        for misfit in unrelated {
            if self.is_sent_directly(misfit.table) || level.layout.overlapping(&misfit.wanted).is_empty() {
                let harmless = !self.is_sent_directly(misfit.table) && level.layout.covers(&misfit.wanted);
                let finding = match harmless {
                    true => misfit.finding(Severity::Warning, "its rows go to the DEFAULT"),
                    false => misfit.finding(Severity::Error, "its rows will stop apply"),
                };
                self.local.set_aside(&misfit.local);
                self.findings.push(finding.fix(self.local.commit()));
            }
        }
        let hurts = |misfit: &Misfit<'a>| self.is_sent_directly(misfit.table) || !level.layout.covers(&misfit.wanted);
        if shifted.iter().any(hurts) && self.can_rebound(level, &shifted) {
            self.rebound(level, &published, &shifted);
        }
    }

    /// The new bounds must be free, and every row must still have a place.
    fn can_rebound(&self, level: &Level, misfits: &[Misfit<'a>]) -> bool {
        let moving: HashSet<_> = misfits.iter().map(|misfit| misfit.local.oid).collect();
        let is_free = |misfit: &Misfit| {
            level.layout.overlapping(&misfit.wanted).into_iter().all(|at| moving.contains(&level.partitions[at].oid))
        };
        if !misfits.iter().all(is_free) {
            return false;
        }
        let staying = level.own.iter().filter(|(oid, _)| !moving.contains(oid)).map(|(_, extent)| extent);
        let after = Layout::new(staying.chain(misfits.iter().map(|misfit| &misfit.wanted)));
        // A table that is sent by name has received only rows of the published bound.
        let has_place = |misfit: &Misfit<'a>| self.is_sent_directly(misfit.table) || after.covers(&misfit.present);
        misfits.iter().all(|misfit| has_place(misfit) || !self.local.holds_rows(&misfit.local))
    }

    /// Neighbours can only change together, so the first of the worst carries the fix for all.
    fn rebound(&mut self, level: &Level, published: &Layout, misfits: &[Misfit]) {
        let judge = |misfit: &Misfit| {
            if !misfit.present.contains(&misfit.wanted) {
                misfit.finding(Severity::Error, "some of its rows can stop apply")
            } else if published.overlapping(&misfit.present).len() > 1 {
                misfit.finding(Severity::Error, "it leaves no room for another published partition")
            } else {
                misfit.finding(Severity::Warning, "it leaves no room for the publisher's next partition")
            }
        };

        let mut fix = self.rebound_script(level, misfits);
        for finding in misfits.iter().map(judge).sorted_by_key(|finding| finding.severity) {
            self.findings.push(finding.fix(fix.take().unwrap_or_default()));
        }
        for misfit in misfits {
            self.local.edit(misfit.local.oid, |local| local.bound.clone_from(&misfit.table.bound));
        }
        self.local.commit();
    }

    /// A row that finds no place fails the whole string, and so is not lost.
    fn rebound_script(&self, level: &Level, misfits: &[Misfit]) -> Option<Vec<Statement>> {
        let (parent, held) = (&level.parent, Name::new("pg_temp", "partrep_moving"));
        let columns = self.local.writable_columns(parent);
        let hold = |from: &Table, condition| Statement::MoveRows {
            from: from.name.clone(),
            to: held.clone(),
            columns: columns.clone(),
            condition,
        };
        let (mut detaches, mut moves, mut attaches) = (Vec::new(), Vec::new(), Vec::new());
        for Misfit { table, local, wanted, present } in misfits {
            let bound = table.bound.as_ref()?;
            let condition = || self.state.probe.condition(parent, bound);
            if !wanted.contains(present) {
                moves.push(hold(local, format!("({}) IS NOT TRUE", condition()?)));
            }
            if let Some(default) = level.default_partition(&self.local) {
                moves.push(hold(&default, condition()?));
            }
            detaches.push(Alteration::Detach(local.name.clone()).on(&parent.name));
            attaches.push(Alteration::Attach(local.name.clone(), bound.clone()).on(&parent.name));
        }
        if moves.is_empty() {
            return Some([detaches, attaches].concat());
        }
        let begin = Statement::CreateHolder { name: held.clone(), like: parent.name.clone(), columns: columns.clone() };
        let put_back = Statement::CopyRows { from: held.clone(), to: parent.name.clone(), columns };
        let end = vec![put_back, Statement::DropTable(held)];
        Some(without_triggers([vec![begin], detaches, moves, attaches, end].concat()))
    }
}
