//! Finds the partitions that came and went. The log has no record of that, but it has the catalogs'
//! invalidations, and the catalogs can be read as they were on either side of them.

use partrep_core::model::Oid;
use partrep_core::wire::output::options::Options;
use partrep_core::wire::output::partition::{Event, Notice};
use partrep_core::wire::output::routing::destination;

use crate::pg::decoding::{Attachment, Encoding, Moment};
use crate::pg::xact;

pub struct Happening {
    pub event: Event,
    pub table: Oid,
    /// A moment at which the table is in its tree.
    pub seen_at: Moment,
}

/// The net change to the tables that were touched, in the order of the commands that made it.
pub fn between(before: Moment, now: Moment, mut touched: Vec<Oid>) -> Vec<Happening> {
    if before == now {
        return Vec::new();
    }
    touched.sort_unstable();
    touched.dedup();
    let mut found = Vec::new();
    for table in touched {
        let (old, new) = (before.attachment(table), now.attachment(table));
        // A concurrent detach is told when it ends.
        if old == new || new.is_some_and(|new| new.detach_pending) {
            continue;
        }
        let when = |reached: &dyn Fn(Option<Attachment>) -> bool| {
            xact::temp_context(|| first_moment(before, now, |moment| reached(moment.attachment(table))))
        };
        if old.is_some() {
            let event = if now.has_table(table) { Event::Detach } else { Event::Drop };
            found.push((when(&|seen| seen != old), Happening { event, table, seen_at: before }));
        }
        if new.is_some() {
            found.push((when(&|seen| seen == new), Happening { event: Event::Attach, table, seen_at: now }));
        }
    }
    found.sort_by_key(|(moment, _)| *moment);
    found.into_iter().map(|(_, happening)| happening).collect()
}

/// `reached` is false at `before`, and true from some moment up to `now`.
fn first_moment(Moment(mut before): Moment, Moment(mut now): Moment, reached: impl Fn(Moment) -> bool) -> Moment {
    while before + 1 < now {
        let middle = before.midpoint(now);
        if reached(Moment(middle)) { now = middle } else { before = middle }
    }
    Moment(now)
}

impl Happening {
    /// Says nothing of an index, of plain inheritance, or of a table whose rows are not sent.
    pub fn describe(&self, options: &Options, encoding: &Encoding, tell: impl FnOnce(&Notice)) {
        xact::temp_context(|| {
            let lineage = self.seen_at.lineage(self.table, encoding);
            let [leaf, parent, ..] = &lineage[..] else { return };
            let names = options.publications.iter().flatten();
            let publications: Vec<_> = names.filter_map(|name| self.seen_at.publication(name, &lineage)).collect();
            let relatives: Vec<_> = lineage.iter().map(|table| table.relative.clone()).collect();
            let Some(destination) = destination(options, &relatives, &publications).filter(|_| leaf.permanent) else {
                return;
            };
            let mut bounds = lineage.windows(2).map(|pair| pair[0].bound(&pair[1], encoding));
            tell(&Notice {
                event: self.event,
                sent_as: &relatives[destination.level].name,
                parent: &parent.relative.name,
                leaf: &leaf.relative.name,
                partitioned: leaf.relative.partitioned,
                bound: bounds.next().flatten(),
                ancestor_bounds: bounds.collect(),
            });
        });
    }
}
