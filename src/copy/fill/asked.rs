//! `verify` and `resync`: jobs for the tables that a user names.

use std::collections::BTreeSet;

use partrep_core::copy::shadow::{Gap, Outcome, Pairing, Policy};
use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::model::{Forest, Oid};
use partrep_core::plan::{Mapping, Place};
use serde::{Deserialize, Serialize};

use super::job::{self, Client, Order, Purpose};
use crate::catalog::subscription::Subscription;
use crate::catalog::{Local, from_json, oid_array, to_json, trees};
use crate::follow::stream::UNREAD_EVENT;
use crate::pg::error::{OrRaise, raise};
use crate::pg::process::{self, Assignment, Worker};
use crate::pg::{lock, relation, spi, xact};
use crate::state::store;
use crate::state::table_map::Queued;

const REPAIRER: Worker = Worker { function: "partrep_resync_main", kind: "pg_partrep resync", restart: false };

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Request {
    /// A local table, or all of the subscription's.
    pub relation: Option<Oid>,
    pub delete_extra: bool,
}

/// A row of the result.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Line {
    /// `None` for a table that is not here.
    pub relation: Option<Oid>,
    pub equal: Option<bool>,
    /// `None` if it could not be compared.
    pub outcome: Option<Outcome>,
    pub detail: Option<String>,
}

struct Asker<'a> {
    subscription: &'a Subscription,
    request: Request,
    repairs: bool,
    /// The table that was asked for, and all below it.
    scope: Option<BTreeSet<Oid>>,
    lines: Vec<Line>,
    gaps: Vec<Gap>,
    failure: Option<Error>,
    /// The publisher's leaves that were compared.
    covered: BTreeSet<Oid>,
}

/// Compares in this process, and changes nothing.
pub fn compare(subscription: &Subscription, request: Request) -> Vec<Line> {
    let mut asker = Asker::new(subscription, request, false);
    job::run(Purpose::Verify, subscription, &mut asker).or_raise();
    asker.into_lines().or_raise()
}

/// Hands the repair to a worker, whose commits stand whatever becomes of this transaction.
pub fn resync(subscription: &Subscription, request: Request) -> Vec<Line> {
    refuse_own_locks(subscription, request);
    let assignment = Assignment { database: process::own_database(), subscription: subscription.oid };
    let reply = REPAIRER.request(assignment, &to_json(&request)).unwrap_or_else(|| {
        let error = error!(NOT_IN_PREREQUISITE_STATE, "the worker ended before it had finished the repair");
        raise(error.hint("The server log has the cause. What it has done stays, and another call does the rest."))
    });
    from_json::<Result<Vec<Line>>>(&reply).or_raise()
}

/// The deadlock detector cannot see that we wait for the worker.
fn refuse_own_locks(subscription: &Subscription, request: Request) {
    let sql = "SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'RowShareLock')
               AND (relation = ANY ($1::oid[]) OR locktype = 'advisory' AND objsubid > 2 AND objid = $2::oid)";
    let tables = oid_array(trees::with_descendants(&Local, request.relation.as_slice()));
    if !spi::query(sql, &[&tables, &subscription.oid]).is_empty() {
        raise(
            error!(OBJECT_IN_USE, "cannot repair a table that this transaction has locked")
                .detail("The worker that repairs it would wait for this transaction.")
                .hint("Call resync() in a transaction of its own."),
        );
    }
}

/// The life of the worker that `resync` starts.
pub fn serve_resync(subscription: Oid) {
    let repair = |request| {
        let began_at = xact::now();
        let dropped = || error!(UNDEFINED_OBJECT, "the subscription has been dropped");
        let subscription = xact::step(|| Subscription::with_oid(subscription))?.ok_or_else(dropped)?;
        let mut asker = xact::step(|| Asker::new(&subscription, request, true))?;
        job::run(Purpose::Resync, &subscription, &mut asker)?;
        // An apply transaction or a pass can have the trees locked for long.
        while asker.failure.is_none() {
            match xact::step(|| asker.clear_backlog(began_at)) {
                Err(error) if error.is(sqlstate::LOCK_NOT_AVAILABLE) => {}
                Err(error) => return Err(error),
                Ok(()) => break,
            }
        }
        asker.into_lines()
    };
    process::serve_request(|request| {
        let result = repair(from_json(request));
        xact::flush();
        to_json(&result)
    });
}

impl<'a> Asker<'a> {
    fn new(subscription: &'a Subscription, request: Request, repairs: bool) -> Self {
        let scope = request.relation.map(|table| trees::with_descendants(&Local, &[table]).into_iter().collect());
        let (lines, gaps, covered) = Default::default();
        Self { subscription, request, repairs, scope, lines, gaps, failure: None, covered }
    }

    fn has(&self, table: Oid) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.contains(&table))
    }

    fn clear_backlog(&self, began_at: i64) {
        let oid = self.subscription.oid;
        let is_covered = |Queued { backlog, at }: &Queued| {
            let mapped = store::get::<Mapping>(oid, backlog.remote_oid).and_then(|mapping| mapping.local);
            let is_asked = mapped.or_else(|| relation::named(&backlog.relation)).is_some_and(|local| self.has(local));
            let is_open = self.gaps.iter().any(|gap| gap.sources.contains(&backlog.remote_oid));
            *at < began_at
                && backlog.remote_oid != UNREAD_EVENT
                && !is_open
                && (is_asked || self.covered.contains(&backlog.remote_oid))
        };
        if !self.lines.is_empty() && store::all(oid).iter().any(is_covered) {
            lock::exclusive(lock::Purpose::Trees, oid);
            for queued in store::all(oid).into_iter().filter(is_covered) {
                store::remove::<Queued>(oid, queued.backlog.remote_oid);
            }
        }
    }

    fn into_lines(mut self) -> Result<Vec<Line>> {
        if self.repairs {
            let fatal =
                self.gaps.iter().find(|gap| gap.temporary || self.lines.is_empty()).map(|gap| gap.error.clone());
            self.failure.take().or(fatal).map_or(Ok(()), Err)?;
        }
        self.lines.extend(self.gaps.iter().map(|gap| Line::unjudged(gap.local, &gap.error)));
        if self.lines.is_empty() && self.request.relation.is_some() {
            let message = format!("subscription \"{}\" receives nothing for this table", self.subscription.name);
            return Err(Error::invalid(message).hint("Name a table of the subscriber that its publications cover."));
        }
        Ok(self.lines)
    }
}

impl Line {
    fn unjudged(relation: Option<Oid>, error: &Error) -> Self {
        Self { relation, equal: None, outcome: None, detail: Some(error.summary()) }
    }
}

impl Client for Asker<'_> {
    fn orders(&mut self, forest: &Forest, mut pairing: Pairing) -> Vec<Order> {
        pairing.add(forest.tables());
        let kept =
            store::all::<Mapping>(self.subscription.oid).into_iter().filter(|mapping| mapping.place == Place::Kept);
        pairing.add_kept(kept.filter_map(|mapping| mapping.local));
        self.gaps = pairing.gaps;
        let scope = self.scope.as_ref();
        self.gaps.retain(|gap| {
            scope.is_none_or(|scope| gap.local.or(gap.within).is_some_and(|local| scope.contains(&local)))
        });
        let orders = pairing.units.into_iter().filter_map(|unit| {
            let asked: BTreeSet<_> = unit.leaves.iter().map(|leaf| leaf.oid).filter(|&leaf| self.has(leaf)).collect();
            let is_asked = !asked.is_empty() || self.has(unit.local.oid);
            let policy = Policy::asked(&unit, if self.request.delete_extra { asked } else { BTreeSet::new() });
            is_asked.then_some(Order { unit, policy })
        });
        orders.collect()
    }

    fn finished(&mut self, Order { unit, .. }: &Order, result: Result<Outcome>) {
        let relation = Some(unit.local.oid);
        match result {
            Ok(mut outcome) => {
                let (equal, detail) = unit.judge(&outcome.found);
                outcome.found.extra *= u64::from(unit.whole);
                self.covered.extend(&unit.sources);
                self.lines.push(Line { relation, equal, outcome: Some(outcome), detail });
            }
            Err(error) => {
                self.lines.push(Line::unjudged(relation, &error));
                let message = format!("could not repair table {}: {}", unit.local.name, error.message);
                self.failure.get_or_insert(Error { message, ..error });
            }
        }
    }
}
