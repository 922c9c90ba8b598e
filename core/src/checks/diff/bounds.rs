//! Local partitions that have a published name, and another bound or no storage.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::{Differ, bound_text, script, without_triggers};
use crate::model::{Kind, Oid, Table};
use crate::plan::Subscriber;
use crate::plan::extent::{self, Extent, Layout};
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::{identifier, identifiers};

/// Holds rows between two partitions, within one fix.
const HELD: &str = "pg_temp.partrep_moving";

struct Misfit<'a> {
    table: &'a Table,
    local: Rc<Table>,
    wanted: Extent,
    present: Extent,
}

impl Misfit<'_> {
    fn takes_every_row(&self) -> bool {
        contains(&self.present, &self.wanted)
    }

    fn keeps_every_row(&self) -> bool {
        contains(&self.wanted, &self.present)
    }

    fn finding(&self, severity: Severity, effect: &str) -> Finding {
        let consequence = format!("Partition {} has another bound here, so {effect}.", self.table.name);
        Finding::new(severity, "bound_mismatch", &self.table.name, consequence)
            .sides(bound_text(self.table), bound_text(&self.local))
    }
}

fn contains(outer: &Extent, inner: &Extent) -> bool {
    Layout::new(std::slice::from_ref(outer)).covers(inner)
}

/// The partitions of a local table, beside those of a published one with the same key.
struct Sides {
    parent: Rc<Table>,
    partitions: Vec<Rc<Table>>,
    extents: Vec<Extent>,
    layout: Layout,
    published_extents: Vec<Extent>,
    published: Layout,
}

impl<'a> Differ<'a> {
    /// The local partition of this name and its parent, if that has the publisher's key.
    fn namesake(&self, table: &Table) -> Option<(Rc<Table>, Rc<Table>)> {
        let (published_parent, local) = (self.forest.table(table.parent?)?, self.by_name(table)?);
        let parent = self.local.parent(&local).filter(|parent| parent.key == published_parent.key)?;
        Some((local, parent))
    }

    /// A partitioned table is also known by the leaves below it that are sent by name.
    fn by_name(&self, table: &Table) -> Option<Rc<Table>> {
        self.local.table_named(&table.name).or_else(|| {
            let below =
                self.forest.children(table.oid).filter(|child| child.is_partitioned() || self.forest.is_target(child));
            below.filter_map(|child| self.local.parent(&*self.by_name(child)?)).find(|local| local.key == table.key)
        })
    }

    /// Whether its rows bypass the routing of its parent, and must fit its own bound.
    fn is_sent_directly(&self, table: &'a Table) -> bool {
        self.forest.subtree(table).into_iter().any(|table| self.forest.is_target(table))
    }

    pub(super) fn set_aside(&mut self, local: &Table) -> String {
        let aside = self.local.free_name(&local.name, "_old");
        self.local.rename(local, &aside);
        format!("ALTER TABLE {} RENAME TO {}", local.name, identifier(&aside.name))
    }

    pub(super) fn set_foreign_leaves_aside(&mut self) {
        let forest = self.forest;
        if !self.local.all().any(|table| table.kind == Kind::Foreign) {
            return;
        }
        for table in forest.tables().iter().filter(|table| table.logs_rows() && forest.route(table).is_some()) {
            let Some((local, parent)) = self.namesake(table).filter(|(local, _)| local.kind == Kind::Foreign) else {
                continue;
            };
            let fix = script([detach(&parent, &local), self.set_aside(&local)]);
            self.local.edit(local.oid, |local| (local.parent, local.bound) = (None, None));
            self.findings.push(super::access::foreign_leaf(&local).fix(Side::Subscriber, fix));
        }
    }

    pub(super) fn realign_bounds(&mut self) {
        let forest = self.forest;
        let mut suspects: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for table in forest.tables() {
            let Some((local, parent)) = self.namesake(table).filter(|(local, _)| local.bound != table.bound) else {
                continue;
            };
            // If the publisher's table has changed since it was paired, the planner knows what to do.
            let record = self.local.record_of_local(local.oid);
            if forest.route(table).is_some()
                && record.is_none_or(|it| it.publisher == table.oid && it.is_current(table))
            {
                suspects.entry((table.parent, parent.oid)).or_default().push((table, local));
            }
        }
        for ((published, parent), suspects) in suspects {
            if let Some((sides, misfits)) = published.and_then(|published| self.measure(published, parent, suspects)) {
                self.realign_level(&sides, misfits);
            }
        }
    }

    /// Bounds that are written differently may be the same values.
    fn measure(
        &self,
        published: Oid,
        parent: Oid,
        suspects: Vec<(&'a Table, Rc<Table>)>,
    ) -> Option<(Sides, Vec<Misfit<'a>>)> {
        let parent = self.local.table(parent)?;
        let (children, partitions) = (Vec::from_iter(self.forest.children(published)), self.local.partitions(&parent));
        let tables = children.iter().copied().chain(partitions.iter().map(Rc::as_ref));
        let bounds: Vec<_> = tables.map(|table| table.bound.as_ref()).collect::<Option<_>>()?;
        let rank = |part, values: &[&str]| self.local.rank(&parent, part, values);
        let mut published_extents = extent::extents(parent.key.as_ref()?, &bounds, rank).ok()?;
        let extents = published_extents.split_off(children.len());
        let wanted: HashMap<_, _> = children.iter().map(|table| table.oid).zip(&published_extents).collect();
        let present: HashMap<_, _> = partitions.iter().map(|table| table.oid).zip(&extents).collect();
        let misfits = suspects.into_iter().filter_map(|(table, local)| {
            let (&wanted, &present) = wanted.get(&table.oid).zip(present.get(&local.oid))?;
            (wanted != present).then(|| Misfit { table, local, wanted: wanted.clone(), present: present.clone() })
        });
        let misfits = misfits.collect();
        let (layout, published) = (Layout::new(&extents), Layout::new(&published_extents));
        Some((Sides { parent, partitions, extents, layout, published_extents, published }, misfits))
    }

    fn realign_level(&mut self, sides: &Sides, misfits: Vec<Misfit<'a>>) {
        let is_shifted = |misfit: &Misfit| {
            let others = sides.published.overlapping(&misfit.present);
            !Layout::new(std::slice::from_ref(&misfit.present)).overlapping(&misfit.wanted).is_empty()
                && others.into_iter().all(|at| sides.published_extents[at] != misfit.present)
        };
        let (shifted, unrelated): (Vec<_>, Vec<_>) = misfits.into_iter().partition(is_shifted);
        for misfit in unrelated {
            if self.is_sent_directly(misfit.table) || sides.layout.overlapping(&misfit.wanted).is_empty() {
                let harmless = !self.is_sent_directly(misfit.table) && sides.layout.covers(&misfit.wanted);
                let finding = match harmless {
                    true => misfit.finding(Severity::Warning, "its rows go to the DEFAULT"),
                    false => misfit.finding(Severity::Error, "its rows will stop apply"),
                };
                let fix = self.set_aside(&misfit.local);
                self.findings.push(finding.fix(Side::Subscriber, fix));
            }
        }
        let hurts = |misfit: &Misfit<'a>| self.is_sent_directly(misfit.table) || !sides.layout.covers(&misfit.wanted);
        if shifted.iter().any(hurts) && self.can_rebound(sides, &shifted) {
            self.rebound(sides, &shifted);
        }
    }

    /// The new bounds must be free, and every row must still have a place.
    fn can_rebound(&self, sides: &Sides, misfits: &[Misfit<'a>]) -> bool {
        let moving: HashSet<_> = misfits.iter().map(|misfit| misfit.local.oid).collect();
        let is_free = |misfit: &Misfit| {
            sides.layout.overlapping(&misfit.wanted).into_iter().all(|at| moving.contains(&sides.partitions[at].oid))
        };
        if !misfits.iter().all(is_free) {
            return false;
        }
        let staying = sides.partitions.iter().zip(&sides.extents).filter(|(table, _)| !moving.contains(&table.oid));
        let after = staying.map(|(_, extent)| extent).chain(misfits.iter().map(|misfit| &misfit.wanted));
        let after = Layout::new(&after.cloned().collect::<Vec<_>>());
        // A table that is sent by name has received only rows of the published bound.
        misfits.iter().all(|misfit| {
            self.is_sent_directly(misfit.table)
                || after.covers(&misfit.present)
                || !self.local.holds_rows(&misfit.local)
        })
    }

    /// Neighbours can only change together, so the first of the worst carries the fix for all.
    fn rebound(&mut self, sides: &Sides, misfits: &[Misfit]) {
        let judge = |misfit: &Misfit| {
            if !misfit.takes_every_row() {
                misfit.finding(Severity::Error, "some of its rows can stop apply")
            } else if sides.published.overlapping(&misfit.present).len() > 1 {
                misfit.finding(Severity::Error, "it leaves no room for another published partition")
            } else {
                misfit.finding(Severity::Warning, "it leaves no room for the publisher's next partition")
            }
        };
        let mut findings: Vec<_> = misfits.iter().map(judge).collect();
        findings.sort_by_key(|finding| finding.severity);
        let mut fix = self.rebound_script(sides, misfits);
        for finding in findings {
            self.findings.push(finding.fix(Side::Subscriber, fix.take()));
        }
        for misfit in misfits {
            self.local.edit(misfit.local.oid, |local| local.bound.clone_from(&misfit.table.bound));
        }
    }

    /// A row that finds no place fails the whole string, and so is not lost.
    fn rebound_script(&self, sides: &Sides, misfits: &[Misfit]) -> Option<String> {
        let parent = &sides.parent;
        let columns = self.local.columns(parent);
        let columns = identifiers(columns.iter().filter(|column| !column.generated).map(|column| &column.name));
        let hold = |from: &Table, condition: String| {
            let delete = format!("DELETE FROM {} WHERE {condition} RETURNING {columns}", from.name);
            format!("WITH moved AS ({delete}) INSERT INTO {HELD} SELECT * FROM moved")
        };
        let default = self.local.default_of(parent);
        let (mut moves, mut attaches) = (Vec::new(), Vec::new());
        for misfit @ Misfit { table, local, .. } in misfits {
            let condition = || self.probe.condition(parent, table.bound.as_ref()?);
            if !misfit.keeps_every_row() {
                moves.push(hold(local, format!("({}) IS NOT TRUE", condition()?)));
            }
            if let Some(default) = &default {
                moves.push(hold(default, condition()?));
            }
            attaches.push(format!("ALTER TABLE {} ATTACH PARTITION {} {}", parent.name, local.name, bound_text(table)));
        }
        let detaches: Vec<_> = misfits.iter().map(|misfit| detach(parent, &misfit.local)).collect();
        if moves.is_empty() {
            return script([detaches, attaches].concat());
        }
        let begin = format!("CREATE TEMPORARY TABLE {HELD} AS SELECT {columns} FROM ONLY {} WITH NO DATA", parent.name);
        let put_back = format!("INSERT INTO {} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM {HELD}", parent.name);
        let end = vec![put_back, format!("DROP TABLE {HELD}")];
        script(without_triggers([vec![begin], detaches, moves, attaches, end].concat()))
    }
}

fn detach(parent: &Table, partition: &Table) -> String {
    format!("ALTER TABLE {} DETACH PARTITION {}", parent.name, partition.name)
}
