//! The doubts that apply raises when it finds no row for a change, or skips a transaction.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use partrep_core::model::{Name, Oid};
use partrep_core::plan::{Cause, Doubt};

use crate::catalog::{Local, oids};
use crate::pg::apply::Omission;

use crate::state::{Gap, doubts};

/// Without this pause, each transaction on a table that lacks rows would write to our state.
const REPEAT_AFTER: Duration = Duration::from_secs(5);

thread_local! {
    static PENDING: RefCell<BTreeSet<Omission>> = RefCell::default();
    static RAISED_AT: RefCell<BTreeMap<Omission, Instant>> = RefCell::default();
}

/// Returns whether there is something to record. It does not call the server.
pub fn note(omission: Omission) -> bool {
    let is_recent = RAISED_AT.with_borrow(|raised| raised.get(&omission).is_some_and(|at| at.elapsed() < REPEAT_AFTER));
    let is_news = !is_recent || omission == Omission::Transaction;
    is_news && PENDING.with_borrow_mut(|pending| pending.insert(omission))
}

/// In the transaction that they belong to. `announced` are all the tables that this worker has been sent.
pub fn record(subscription: Oid, announced: &[(Oid, Name)]) {
    RAISED_AT.with_borrow_mut(|raised| raised.retain(|_, at| at.elapsed() < REPEAT_AFTER));
    for omission in PENDING.take() {
        match &omission {
            Omission::Row(message) => doubts::raise(subscription, of_row(subscription, message, announced)),
            Omission::Transaction => {
                doubts::raise(subscription, announced.iter().map(|(oid, name)| Doubt::new(*oid, name, Cause::Skipped)));
                // Its events were skipped too.
                Gap::note(subscription, &BTreeSet::new());
            }
        }
        RAISED_AT.with_borrow_mut(|raised| raised.insert(omission, Instant::now()));
    }
}

fn of_row(subscription: Oid, message: &str, announced: &[(Oid, Name)]) -> Vec<Doubt> {
    let named = doubts::by_local_table(announced.iter().map(|(oid, name)| (*oid, name)));
    let tables = oids(&Local, include_str!("../catalog/sql/written_tables.sql"), &[&message]);
    tables
        .into_iter()
        .filter_map(|table| doubts::about_local(subscription, table, &named, Cause::RowNotFound))
        .collect()
}
