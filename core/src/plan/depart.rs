//! A table that the publisher has detached or dropped.

use std::rc::Rc;

use super::{Action, Need, Op, Planner};
use crate::follow::{OnRemove, Place, Record};
use crate::model::Table;
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::identifier;

impl Planner<'_> {
    pub(super) fn depart(&mut self, record: Record) {
        let forest = self.request.publisher;
        let table = forest.table(record.publisher).filter(|_| !record.dropped);
        let arrives = |table: &Table| table.parent.is_some() && forest.route(table).is_some();
        if table.is_some_and(|table| record.is_current(table) || arrives(table)) {
            return;
        }
        let Some(local) = self.local.table_of(&record) else {
            self.local.forget(record.publisher);
            self.finish(record.publisher, Action::Remember, &record.name, Need::Passed);
            return;
        };
        let oid = record.publisher;
        if record.dropped || self.goes_with_parent(&record) {
            return;
        }
        if table.is_none() && local.registration(self.request.subscription).is_some_and(|own| !own.is_ready()) {
            return self.report_endless_copy(&local);
        }
        if self.may_evict(&record, &local) {
            // Changes under a table's own name reach it outside the tree too, and may no longer fit inside.
            let by_name = self.local.subtree(&local).iter().any(|table| self.is_registered(table));
            let wait = match by_name {
                // Its rows may be on their way again, to an unseen successor or after an unseen TRUNCATE.
                _ if self.is_stuck_on_unseen_leaf() || self.may_be_stuck_within(&local) => Need::Stuck,
                true => Need::Reached,
                false => Need::Passed,
            };
            let copying = self.take_out(record, &local);
            let need = if copying == Need::Copied { copying } else { wait };
            if self.finish(oid, Action::Detach, &local.name, need)
                && let Some(record) = self.local.record(oid)
            {
                self.depart(record);
            }
        } else if table.is_none() {
            self.bury(&record, &local);
        } else if record.parent.is_some() {
            self.local.remember(self.departed(record, Place::Kept));
            self.finish(oid, Action::Keep, &local.name, Need::Passed);
        }
    }

    /// Whether it was dropped with its parent, whose own task deals with it.
    fn goes_with_parent(&self, record: &Record) -> bool {
        let dropped = record.parent.filter(|&parent| self.request.publisher.table(parent).is_none());
        let parent = dropped.and_then(|parent| self.local.record(parent)).filter(|parent| !parent.dropped);
        let local_parent = self.local.table_of(record).and_then(|local| local.parent);
        parent.is_some_and(|parent| parent.local.is_some() && parent.local == local_parent)
    }

    /// The publisher has dropped it: it is dropped here too, or no longer receives changes.
    fn bury(&mut self, record: &Record, local: &Rc<Table>) {
        let mirror = record.left_tree.is_some_and(|root| self.local.server.on_remove(root) == OnRemove::Mirror);
        let drop = mirror && record.place == Place::Detached && local.parent.is_none() && self.is_all_ours(local);
        let is_dropped = |record: &Record| self.request.publisher.table(record.publisher).is_none();
        let subtree = self.local.subtree(local).into_iter();
        let buried: Vec<_> = subtree
            .filter_map(|table| Some((self.local.record_of_local(table.oid).filter(is_dropped)?, table)))
            .collect();
        for (record, table) in buried {
            self.local.unregister(&table, self.request.subscription);
            if drop {
                self.local.forget(record.publisher);
            } else {
                self.local.push(Op::Dequeue { publisher: record.publisher });
                let place = if record.place == Place::Detached { Place::Detached } else { Place::Kept };
                self.local.remember(Record { dropped: true, published: false, place, ..record });
            }
        }
        if drop {
            self.local.drop_table(local);
        }
        let action = match record.place {
            _ if drop => Action::Drop,
            Place::Detached | Place::Kept => Action::Remember,
            _ => Action::Keep,
        };
        self.finish(record.publisher, action, &local.name, Need::Passed);
    }

    /// Whether a partition that the publisher no longer has there may leave the local tree.
    pub(super) fn may_evict(&self, record: &Record, local: &Rc<Table>) -> bool {
        let forest = self.request.publisher;
        let route = record.parent.and_then(|parent| forest.route(forest.table(parent)?));
        matches!(record.place, Place::Mirrored | Place::Staged)
            && route.is_some_and(|route| route.actions.delete)
            && self.may_lose_rows(local)
            && self.is_all_ours(local)
    }

    /// Not in an archive, and not where another subscription writes.
    pub(super) fn may_lose_rows(&self, local: &Rc<Table>) -> bool {
        self.local.server.on_remove(self.local.root(local).oid) != OnRemove::Keep
            && !self.local.lineage(local).iter().any(|table| self.is_shared(table))
    }

    fn is_shared(&self, local: &Table) -> bool {
        local.registrations.iter().any(|other| other.subscription != self.request.subscription)
    }

    /// Whether everything below it came from this subscription, and left with it.
    fn is_all_ours(&self, top: &Rc<Table>) -> bool {
        let mirrored =
            |table: &Table| self.local.record_of_local(table.oid).is_some_and(|record| record.place == Place::Mirrored);
        self.local.subtree(top).iter().all(|table| !self.is_shared(table) && (table.oid == top.oid || mirrored(table)))
    }

    /// False during the first copy, whose rows can be newer than the change that is being followed.
    pub(super) fn is_applying(&self, local: &Rc<Table>) -> bool {
        let mut related = self.local.lineage(local).into_iter().chain(self.local.subtree(local));
        related.all(|table| table.registration(self.request.subscription).is_none_or(|own| own.is_ready()))
    }

    /// Detaches it. It stays registered, since changes under its name may still be queued.
    pub(super) fn take_out(&mut self, record: Record, local: &Rc<Table>) -> Need {
        let need = if self.is_applying(local) { Need::Nothing } else { Need::Copied };
        let left_tree = Some(self.local.root(local).oid);
        self.local.detach(local);
        let record = Record { left_tree, ..self.departed(record, Place::Detached) };
        if !record.published {
            let below = self.local.subtree(local).into_iter().filter_map(|table| self.local.record_of_local(table.oid));
            for publisher in below.map(|record| record.publisher).collect::<Vec<_>>() {
                self.local.push(Op::Dequeue { publisher });
            }
        }
        self.local.remember(record);
        need
    }

    fn departed(&self, record: Record, place: Place) -> Record {
        let table = self.request.publisher.table(record.publisher);
        let published = table.is_some_and(|table| table.parent.is_none() && self.is_published(table));
        Record { place, parent: None, attached_by: None, published, ..record }
    }

    fn report_endless_copy(&mut self, local: &Table) {
        let consequence =
            format!("The publisher dropped {} before it was copied, so its copy will fail for ever.", local.name);
        let fix = format!("ALTER SUBSCRIPTION {} REFRESH PUBLICATION", identifier(self.request.subscription_name));
        let finding = Finding::new(Severity::Warning, "stale_registration", &local.name, consequence);
        self.plan.findings.push(finding.fix(Side::Subscriber, fix));
    }
}
