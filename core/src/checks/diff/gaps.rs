//! Local tables that are partitioned another way than the publisher's.

use std::collections::HashSet;
use std::rc::Rc;

use itertools::Itertools;

use super::differ::{Differ, Target, key_text};
use crate::apply::Input;
use crate::model::{Bound, RangeDatum, Strategy, Table, hashes_alike};
use crate::plan::KeyKind;
use crate::plan::growth::LeafInterval;
use crate::plan::{Extent, Finding, FindingKind, Layout, Overlay, Statement, extent, report};

/// A fix makes no more hash partitions than this.
const MAX_MODULUS: u32 = 1024;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Coverage {
    Total,
    /// It depends on the rows.
    Unknown,
    Gap,
}

/// The one column that a range or a list is by.
fn sole_column(table: &Table) -> Option<&str> {
    let key = table.key.as_ref().filter(|key| key.strategy != Strategy::Hash && key.parts.len() == 1)?;
    key.parts[0].column.as_deref()
}

/// The length of the youngest partition that has two ends.
fn likely_interval(key: KeyKind, bounds: &[&Bound]) -> LeafInterval {
    let read = |end: &[RangeDatum]| Input::of_key(key)?.read(end.first()?.value()?.as_bytes());
    let length =
        |bound: &&Bound| if let Bound::Range { from, to } = bound { read(to)?.checked_sub(read(from)?) } else { None };
    LeafInterval::near(key, bounds.iter().rev().find_map(length))
}

impl<'a> Differ<'a> {
    /// A leaf that is sent by name must fit its namesake, whatever the rows.
    pub(super) fn check_keys(&mut self, targets: &[Target<'a>]) {
        let mut seen = HashSet::new();
        for target in targets {
            let levels = self.forest.lineage(target.table).skip(1).zip(self.local.lineage(&target.local).skip(1));
            let levels: Vec<_> =
                levels.take_while(|(published, local)| seen.insert((published.oid, local.oid))).collect();
            for (published, local) in levels {
                let Some(cause) = self.key_difference(published, &local) else { continue };
                let consequence = format!(
                    "Table {} {cause}, so rows sent under a partition's name can stop apply until that partition is \
                     detached here or the tree is published via its root.",
                    local.name
                );
                let finding = FindingKind::KeyMismatch.error(&local.name, consequence);
                self.findings.push(finding.sides(key_text(published), key_text(&local)));
            }
        }
    }

    fn key_difference(&self, published: &Table, local: &Rc<Table>) -> Option<&'static str> {
        let keys = published.key.as_ref().zip(local.key.as_ref());
        let Some((key, _)) = keys.filter(|(key, own)| key.is_written_like(own)) else {
            return (published.key != local.key).then_some("has another partition key here");
        };
        let order = (!published.partitions_like(local)).then_some("compares the values of its key in another way here");
        if key.strategy != Strategy::Hash {
            return order;
        }
        let (root, own_root) = (self.forest.root(published), self.local.root(local));
        local
            .key_columns()
            .find_map(|column| {
                let (one, other) = (&root.column(column)?.type_name, &own_root.column(column)?.type_name);
                match hashes_alike(one, other) {
                    false => Some("hashes another type here"),
                    true => {
                        self.state.probe.is_enum(other).then_some("hashes an enum, which two servers do differently")
                    }
                }
            })
            .or(order)
    }

    /// The planner has compared the levels that have the publisher's key.
    pub(super) fn check_gaps(&mut self, targets: &[Target<'a>]) {
        for target in targets.iter().filter(|target| !Overlay::is_planned(&target.local)) {
            let mut levels = self.local.subtree(&target.local);
            levels.retain(|table| table.is_partitioned());
            let (mut differs, mut worst) = (target.table.is_partitioned() && levels.is_empty(), Coverage::Total);
            for level in &levels {
                self.local.server.allow_cancel();
                if level.oid == target.local.oid && self.local.server.table_map().grows(level.oid) {
                    differs = true;
                    self.check_room_to_grow(level);
                    continue;
                }
                if let Some(published) = self.original(level).filter(|published| published.partitions_like(level)) {
                    differs |= self.mappings.get(&published.oid).is_some_and(|mapping| mapping.own_layout);
                    if self.handled.contains(&(FindingKind::DifferentLayout, level.oid)) {
                        worst = Coverage::Gap;
                    }
                    continue;
                }
                differs = true;
                let source = self.local.lineage(level).find_map(|above| self.original(&above)).unwrap_or(target.table);
                let coverage = self.coverage(level, source).unwrap_or(Coverage::Unknown);
                if coverage == Coverage::Gap {
                    let gap = report::gap(source, level).fix(self.close_gap(level));
                    self.findings.push(gap.sides(key_text(source), format!("{}, with a gap", key_text(level))));
                }
                worst = worst.max(coverage);
            }
            if differs && let Some(finding) = self.outgrown(&target.local, &worst) {
                self.findings.push(finding.sides(key_text(target.table), key_text(&target.local)));
                continue;
            }
            let verdict = match worst {
                Coverage::Total if differs => "which is workable: every row has a place",
                Coverage::Unknown => "which is workable as long as every row falls within its bounds",
                _ => continue,
            };
            let consequence = format!("Table {} has a layout of its own here, {verdict}.", target.local.name);
            let finding = FindingKind::DifferentLayout.info(&target.local.name, consequence);
            self.findings.push(finding.sides(key_text(target.table), key_text(&target.local)));
        }
    }

    fn check_room_to_grow(&mut self, root: &Table) {
        let (count, most) = (self.local.partitions(root).len(), self.local.server.table_map().max_leaves());
        if count >= most {
            let consequence = format!(
                "Table {} has {count} partitions, so partrep.max_leaves allows it no more, and a row that needs one will stop apply.",
                root.name
            );
            let raise = Statement::SetNumber("partrep.max_leaves".to_owned(), (count * 2).min(1_000_000) as u32);
            let then = Statement::Comment(
                "If the rows' keys are as they should be, run this and then reload the server's settings.".to_owned(),
            );
            self.findings.push(FindingKind::DifferentLayout.error(&root.name, consequence).fix([then, raise]));
        }
    }

    /// For a layout that ends somewhere, while the publisher's keys can go on. Times always do.
    fn outgrown(&self, root: &Table, coverage: &Coverage) -> Option<Finding> {
        let (key, _) = KeyKind::of(root).filter(|_| !self.local.server.table_map().grows(root.oid))?;
        let partitions = self.local.partitions(root);
        let bounds = partitions.iter().filter_map(|table| table.bound.as_ref()).collect_vec();
        let is_endless = |bound: &&Bound| {
            matches!(bound, Bound::Default)
                || matches!(bound, Bound::Range { to, .. } if to[..] == [RangeDatum::MaxValue])
        };
        let is_time = !matches!(key, KeyKind::List | KeyKind::Integer(_));
        (!bounds.iter().any(is_endless) && (*coverage == Coverage::Unknown || *coverage == Coverage::Total && is_time))
            .then_some(())?;
        let consequence =
            format!("The publisher's rows can outgrow the partitions of {} here, and then stop apply.", root.name);
        let fix = Statement::SetLeafInterval(root.name.clone(), likely_interval(key, &bounds).to_string());
        Some(FindingKind::DifferentLayout.warning(&root.name, consequence).fix([fix]))
    }

    /// Whether the rows of the publisher's `source` that reach this level have a partition in it.
    fn coverage(&self, level: &Rc<Table>, source: &'a Table) -> Option<Coverage> {
        let (key, partitions) = (level.key.as_ref()?, self.local.partitions(level));
        let own: Vec<_> = partitions.iter().filter_map(|table| table.bound.as_ref()).collect();
        let rank = |part, values: &[&str]| self.local.rank(level, part, values);
        if own.is_empty() {
            return Some(Coverage::Gap);
        } else if Layout::new(&extent::extents(key, &own, rank).ok()?).is_total() {
            return Some(Coverage::Total);
        } else if key.strategy == Strategy::Hash {
            return Some(Coverage::Gap);
        }

        let column = sole_column(level)?;
        let is_bounded =
            |table: &Rc<Table>| self.local.parent(table).is_some_and(|it| sole_column(&it) == Some(column));
        let limits = self.local.lineage(level).filter(is_bounded).collect_vec();
        let limits: Vec<_> = limits.iter().map(|table| table.bound.as_ref()).collect::<Option<_>>()?;
        let published = self.published_bounds(source, column);
        // A list cannot be held against a range, and what a DEFAULT leaves is not worked out.
        let is_comparable = |bound: &&Bound| {
            !limits.contains(&&Bound::Default) && (key.strategy == Strategy::Range || matches!(bound, Bound::List(_)))
        };
        let wanted: Vec<_> = published.iter().flatten().copied().filter(is_comparable).collect();
        let extents = extent::extents(key, &[&own[..], &limits, &wanted].concat(), rank).ok()?;
        let (present, rest) = extents.split_at(own.len());
        let (layout, (limits, needed)) = (Layout::new(present), rest.split_at(limits.len()));
        let is_covered = |extent: &Extent| layout.covers(&limits.iter().fold(extent.clone(), Extent::within));
        Some(match (needed.iter().all(is_covered), wanted.len() == published.len()) {
            (false, _) => Coverage::Gap,
            (true, true) => Coverage::Total,
            (true, false) if key.strategy == Strategy::Range && layout.has_holes() => Coverage::Gap,
            (true, false) => Coverage::Unknown,
        })
    }

    /// For each leaf that is sent, the narrowest bound that the publisher puts on the column.
    fn published_bounds(&self, source: &'a Table, column: &str) -> Vec<Option<&'a Bound>> {
        let forest = self.forest;
        let is_bounded = |table: &&Table| {
            !table.is_default() && table.parent.and_then(|parent| sole_column(forest.table(parent)?)) == Some(column)
        };
        let leaves = forest.subtree(source).into_iter().filter(|table| table.logs_rows());
        leaves.map(|leaf| forest.lineage(leaf).find(is_bounded)?.bound.as_ref()).collect()
    }

    /// Makes a DEFAULT, or the partitions that a hash lacks.
    pub(super) fn close_gap(&self, parent: &Table) -> Vec<Statement> {
        let add = |suffix: &str, bound| report::add_partition(&self.local, parent, suffix, bound);
        if parent.takes_default() {
            return add("_default", Bound::Default).into();
        }
        let share = |table: &Rc<Table>| match table.bound {
            Some(Bound::Hash { modulus, remainder }) => Some((modulus, remainder)),
            _ => None,
        };
        let shares: Vec<_> = self.local.partitions(parent).iter().filter_map(share).collect();
        let modulus = shares.iter().map(|share| share.0).max().unwrap_or(1);
        let remainders = 0..if modulus <= MAX_MODULUS { modulus } else { 0 };
        let missing = remainders.filter(|remainder| shares.iter().all(|own| remainder % own.0 != own.1));
        missing.flat_map(|remainder| add(&format!("_rem{remainder}"), Bound::Hash { modulus, remainder })).collect()
    }
}
