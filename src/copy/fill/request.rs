//! `verify` and `resync`: jobs for the tables that a user names.

use partrep_core::copy::{RepairRequest, RepairSummary, RequestResults, TableResult, WorkItem};
use partrep_core::error::{Result, sqlstate};
use partrep_core::model::{Forest, Oid};
use partrep_core::plan::{Cause, Doubt, Mapping, Place, Queued, Work};

use super::groups;
use super::job::JobKind;
use super::run::{JobClient, run};
use crate::catalog::{Local, Reader, Subscription, from_json, to_json, trees};
use crate::follow::slots;
use crate::follow::stream::UNREAD_EVENT;
use crate::pg::{Assignment, OrRaise, Worker, lock, process, raise, spi, xact};
use crate::state::{NONE, doubts, store};

const RESYNC: Worker = Worker { function: "partrep_resync_main", kind: "pg_partrep resync", restart: false };

worker_main!("partrep_resync_main", |Assignment { subscription, .. }| process::serve_request(|request| {
    let result = resync_in_worker(subscription, from_json(request));
    xact::flush();
    to_json(&result)
}));

struct Requester<'a> {
    subscription: &'a Subscription,
    relation: Option<Oid>,
    results: RequestResults,
}

impl JobClient for Requester<'_> {
    fn work_items(&mut self, reader: &Reader) -> (Forest, Vec<WorkItem>) {
        let Self { subscription, relation, results } = self;
        if let Some((forest, group)) = relation.and_then(|leaf| groups::of_leaf(reader, subscription, leaf)) {
            return (forest, results.work_items(vec![group], Vec::new()));
        }
        groups::of_all(reader, subscription, |forest, mut grouping, _| {
            grouping.add(&forest.tables);
            let kept = store::all::<Mapping>(subscription.oid).into_iter().filter(|it| it.place == Place::Kept);
            grouping.add_kept(kept.filter_map(|mapping| mapping.local));
            results.work_items(grouping.groups, grouping.uncomparable)
        })
    }

    fn finished(&mut self, item: &WorkItem, result: Result<RepairSummary>) {
        self.results.add(&item.group, result);
    }
}

fn run_request(kind: JobKind, subscription: &Subscription, request: RepairRequest) -> Result<RequestResults> {
    let scope = xact::step(|| Some(trees::with_descendants(&Local, &[request.relation?]).into_iter().collect()))?;
    let results = RequestResults::new(scope, request.delete_extra);
    let mut requester = Requester { subscription, relation: request.relation, results };
    run(kind, subscription, &mut requester).map(|()| requester.results)
}

/// Compares in this process, and changes nothing.
pub fn verify(subscription: &Subscription, request: RepairRequest) -> Vec<TableResult> {
    run_request(JobKind::Verify, subscription, request).or_raise().into_rows(&subscription.name).or_raise()
}

/// The same, with what `resync` would write.
pub fn dry_run(subscription: &Subscription, request: RepairRequest) -> Vec<TableResult> {
    run_request(JobKind::DryRun, subscription, request).or_raise().into_rows(&subscription.name).or_raise()
}

/// Hands the repair to a worker, whose commits stand whatever becomes of this transaction.
pub fn resync(subscription: &Subscription, request: RepairRequest) -> Vec<TableResult> {
    refuse_own_locks(subscription, request);
    let assignment = Assignment { database: process::own_database(), subscription: subscription.oid };
    let reply =
        slots::with_slot(subscription.oid, || RESYNC.request(assignment, &to_json(&request))).unwrap_or_else(|| {
            let error = error!(NOT_IN_PREREQUISITE_STATE, "the worker ended before it had finished the repair");
            raise(error.hint("The server log has the cause. What it has done stays, and another call does the rest."))
        });
    from_json::<Result<_>>(&reply).or_raise()
}

/// The deadlock detector cannot see that we wait for the worker.
fn refuse_own_locks(subscription: &Subscription, request: RepairRequest) {
    let sql = "SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'RowShareLock')
               AND (relation = ANY ($1::oid[]) OR locktype = 'advisory' AND objsubid > 2 AND objid = $2::oid)";
    let tables = trees::with_descendants(&Local, request.relation.as_slice());
    if !spi::query(sql, &[&tables, &subscription.oid]).is_empty() {
        let error = error!(OBJECT_IN_USE, "cannot repair a table that this transaction has locked");
        let error = error.detail("The worker that repairs it would wait for this transaction.");
        raise(error.hint("Call resync() in a transaction of its own."));
    }
}

fn resync_in_worker(oid: Oid, request: RepairRequest) -> Result<Vec<TableResult>> {
    let began_at = xact::now();
    let dropped = || error!(UNDEFINED_OBJECT, "the subscription has been dropped");
    let subscription = xact::step(|| Subscription::with_oid(oid))?.ok_or_else(dropped)?;
    let results = run_request(JobKind::Resync, &subscription, request)?;
    // Apply or the subscription's worker can have the trees locked for long.
    while let Err(error) = xact::step(|| dequeue_repaired(oid, &results, began_at)) {
        if !error.is(sqlstate::LOCK_NOT_AVAILABLE) {
            return Err(error);
        }
    }
    results.repair_failure().map_or_else(|| results.into_rows(&subscription.name), Err)
}

/// Clears the doubts that arose before the `resync` began, and that it has dealt with. Its tables may no longer differ.
fn dequeue_repaired(subscription: Oid, results: &RequestResults, began_at: i64) {
    // Apply goes on missing rows while they are being repaired.
    let is_earlier = |queued: &Queued| queued.at < began_at || queued.doubt.cause == Cause::RowNotFound;
    let is_repaired = |queued @ Queued { doubt, .. }: &Queued| {
        (is_earlier(queued) || queued.since() < began_at && doubt.work.needs_a_person())
            && doubt.remote_oid != UNREAD_EVENT
            && results.has_repaired(doubt.remote_oid, doubts::local_table(subscription, doubt))
    };
    let accepted = doubts::accepted(subscription).into_iter();
    let accepted = Vec::from_iter(accepted.filter(|&table| results.has_repaired(NONE, Some(table))));
    if doubts::all(subscription).iter().any(is_repaired) || !accepted.is_empty() {
        lock::exclusive(lock::Purpose::Trees, subscription);
        doubts::record_raised(subscription);
        for queued in store::all(subscription).into_iter().filter(is_repaired) {
            store::remove::<Queued>(subscription, queued.doubt.remote_oid);
            // What was left to a person is done, but another cause has come up meanwhile.
            if !is_earlier(&queued) {
                doubts::record(subscription, Doubt { work: Work::Compare, ..queued.doubt });
            }
        }
        accepted.into_iter().for_each(|table| doubts::withdraw_acceptance(subscription, table));
    }
}
