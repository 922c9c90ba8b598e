//! Local tables that are partitioned another way than the publisher's.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::sketch::Sketch;
use super::{Differ, Target, key_text, script};
use crate::model::{Bound, RangeDatum, Strategy, Table};
use crate::plan::Subscriber;
use crate::plan::extent::{self, Layout};
use crate::plan::finding::{Finding, Severity, Side};

/// A fix makes no more hash partitions than this.
const MAX_MODULUS: u32 = 1024;

/// The values from the first up to the second. A value of rank `r` is `2r`, and NULL lies below all.
type Span = (i64, i64);

#[derive(PartialEq, Eq)]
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

fn spans(bound: &Bound, ranks: &HashMap<&str, u32>) -> Vec<Span> {
    let place = |value: &str| ranks.get(value).map_or(0, |&rank| 2 * i64::from(rank));
    let end = |datums: &[RangeDatum]| match datums.first() {
        Some(RangeDatum::Value(value)) => place(value),
        Some(RangeDatum::MinValue) => i64::MIN + 1,
        _ => i64::MAX,
    };
    match bound {
        Bound::List(values) => {
            values.iter().map(|it| it.as_deref().map_or(i64::MIN, place)).map(|at| (at, at + 1)).collect()
        }
        Bound::Range { from, to } => vec![(end(from), end(to))],
        Bound::Default | Bound::Hash { .. } => Vec::new(),
    }
}

fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_unstable();
    spans.dedup_by(|next, last| (next.0 <= last.1).then(|| last.1 = last.1.max(next.1)).is_some());
    spans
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
                let finding = Finding::new(Severity::Error, "key_mismatch", &local.name, consequence);
                self.findings.push(finding.sides(key_text(published), key_text(&local)));
            }
        }
    }

    fn key_difference(&self, published: &Table, local: &Rc<Table>) -> Option<&'static str> {
        if published.key != local.key {
            return Some("has another partition key here");
        }
        local.key.as_ref().filter(|key| key.strategy == Strategy::Hash)?;
        let (root, own_root) = (self.forest.root(published), self.local.root(local));
        let is_integer = |name: &str| ["smallint", "integer", "bigint"].contains(&name);
        let is_text = |name: &str| name == "text" || name.starts_with("character varying");
        local.key_columns().find_map(|column| {
            let (one, other) = (&root.column(column)?.type_name, &own_root.column(column)?.type_name);
            let alike = one.split('(').next() == other.split('(').next()
                || is_integer(one) && is_integer(other)
                || is_text(one) && is_text(other);
            match alike {
                false => Some("hashes another type here"),
                true => self.probe.is_enum(other).then_some("hashes an enum, which two servers do differently"),
            }
        })
    }

    /// The planner has compared the levels that have the publisher's key.
    pub(super) fn check_gaps(&mut self, targets: &[Target<'a>]) {
        for target in targets.iter().filter(|target| !Sketch::is_imagined(&target.local)) {
            let mut levels = self.local.subtree(&target.local);
            levels.retain(|table| table.is_partitioned());
            let (mut differs, mut worst) = (target.table.is_partitioned() && levels.is_empty(), Coverage::Total);
            for level in &levels {
                self.local.allow_cancel();
                if let Some(published) = self.original(level).filter(|published| published.key == level.key) {
                    differs |= self.records.get(&published.oid).is_some_and(|record| record.own_layout);
                    if self.handled.contains(&("different_layout", level.oid)) {
                        worst = Coverage::Gap;
                    }
                    continue;
                }
                differs = true;
                let source = self.local.lineage(level).find_map(|above| self.original(&above)).unwrap_or(target.table);
                let coverage = self.coverage(level, source).unwrap_or(Coverage::Unknown);
                if coverage == Coverage::Gap {
                    self.findings.push(self.gap(level, source));
                }
                if worst != Coverage::Gap && coverage != Coverage::Total {
                    worst = coverage;
                }
            }
            let verdict = match worst {
                Coverage::Total if differs => "which is workable: every row has a place",
                Coverage::Unknown => "which is workable as long as every row falls within its bounds",
                _ => continue,
            };
            let consequence = format!("Table {} has a layout of its own here, {verdict}.", target.local.name);
            let finding = Finding::new(Severity::Info, "different_layout", &target.local.name, consequence);
            self.findings.push(finding.sides(key_text(target.table), key_text(&target.local)));
        }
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
        let limits: Vec<_> = self
            .local
            .lineage(level)
            .filter(|table| self.local.parent(table).is_some_and(|parent| sole_column(&parent) == Some(column)))
            .collect();
        let limits: Vec<_> = limits.iter().map(|table| table.bound.as_ref()).collect::<Option<_>>()?;
        let published = self.published_bounds(source, column);
        // A list cannot be held against a range, and what a DEFAULT leaves is not worked out.
        let is_comparable = |bound: &&Bound| {
            !limits.contains(&&Bound::Default) && (key.strategy == Strategy::Range || matches!(bound, Bound::List(_)))
        };
        let wanted: Vec<_> = published.iter().flatten().copied().filter(is_comparable).collect();
        let all = own.iter().chain(&limits).chain(&wanted);
        let values = Vec::from_iter(all.flat_map(|bound| extent::values_of(bound, 0)).collect::<BTreeSet<_>>());
        let ranks: HashMap<_, _> = values.iter().copied().zip(rank(0, &values).ok()?).collect();

        let all_spans = |bounds: &[&Bound]| merged(bounds.iter().flat_map(|bound| spans(bound, &ranks)).collect());
        let (present, mut needed) = (all_spans(&own), all_spans(&wanted));
        for limit in limits.iter().map(|limit| spans(limit, &ranks)) {
            let clip = |span: &Span| limit.iter().map(|it| (it.0.max(span.0), it.1.min(span.1))).collect::<Vec<_>>();
            needed = needed.iter().flat_map(clip).filter(|span| span.0 < span.1).collect();
        }
        let is_present = |span: &Span| {
            present[..present.partition_point(|own| own.0 <= span.0)].last().is_some_and(|own| own.1 >= span.1)
        };
        Some(match (needed.iter().all(is_present), wanted.len() == published.len()) {
            (false, _) => Coverage::Gap,
            (true, true) => Coverage::Total,
            (true, false) if key.strategy == Strategy::Range && present.len() > 1 => Coverage::Gap,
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

    fn gap(&self, level: &Table, source: &Table) -> Finding {
        let fix = match &level.key {
            Some(key) if key.strategy == Strategy::Hash => self.missing_remainders(level),
            _ => script(self.add_partition(level, "_default", &Bound::Default)),
        };
        let consequence =
            format!("Some rows of {} fit no partition of {} here, and will stop apply.", source.name, level.name);
        Finding::new(Severity::Error, "different_layout", &level.name, consequence)
            .sides(key_text(source), format!("{}, with a gap", key_text(level)))
            .fix(Side::Subscriber, fix)
    }

    fn add_partition(&self, parent: &Table, suffix: &str, bound: &Bound) -> Vec<String> {
        let name = self.local.free_name(&parent.name, suffix);
        let create = format!("CREATE TABLE IF NOT EXISTS {name} PARTITION OF {} {bound}", parent.name);
        [create].into_iter().chain(self.give_to(&parent.owner, &name)).collect()
    }

    /// Makes the partitions that a hash lacks.
    pub(super) fn missing_remainders(&self, parent: &Table) -> Option<String> {
        parent.key.as_ref().filter(|key| key.strategy == Strategy::Hash)?;
        let share = |table: &Rc<Table>| match table.bound {
            Some(Bound::Hash { modulus, remainder }) => Some((modulus, remainder)),
            _ => None,
        };
        let shares: Vec<_> = self.local.partitions(parent).iter().filter_map(share).collect();
        let modulus = Some(shares.iter().map(|share| share.0).max().unwrap_or(1)).filter(|&it| it <= MAX_MODULUS)?;
        let missing = (0..modulus).filter(|remainder| shares.iter().all(|own| remainder % own.0 != own.1));
        let add =
            |remainder| self.add_partition(parent, &format!("_rem{remainder}"), &Bound::Hash { modulus, remainder });
        script(missing.flat_map(add))
    }
}
