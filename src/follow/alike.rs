//! Inside the leading apply worker: doubts a table in which apply may have changed the wrong one of two rows.
//!
//! Without a key, PostgreSQL takes the first row that compares equal. Where case is ignored, that can be `a` for `A`.

use std::cell::RefCell;

use partrep_core::model::Oid;
use partrep_core::model::message::HEADER;
use partrep_core::plan::{Cause, Doubt};
use partrep_core::wire::apply_stream::{ApplyStream, Servers};
use rustc_hash::FxHashMap;

use crate::catalog::{Local, Server};
use crate::pg::{OrRaise, relation, xact};
use crate::state::doubts;

#[derive(Default)]
struct Tables {
    /// For those that have had an update or a delete. `None` if equal rows are the same there.
    known: FxHashMap<Oid, Option<Doubt>>,
    /// For the transaction that is being sent after its commit.
    due: FxHashMap<Oid, Doubt>,
    /// For streamed and prepared ones, of which several can be open.
    due_later: FxHashMap<Oid, Doubt>,
}

thread_local! {
    static TABLES: RefCell<Tables> = RefCell::default();
}

/// For each frame, once `stream` has read it.
#[inline]
pub fn watch(subscription: Oid, stream: &ApplyStream, frame: &[u8], servers: &dyn Servers) {
    let due = TABLES.with_borrow_mut(|tables| match frame.get(HEADER)? {
        b'U' | b'D' => tables.note(stream, frame, servers),
        b'R' => {
            tables.known.clear();
            None
        }
        b'C' if !tables.due.is_empty() => Some(std::mem::take(&mut tables.due)),
        b'c' | b'p' | b'P' | b'K' if !tables.due_later.is_empty() => Some(tables.due_later.clone()),
        _ => None,
    });
    if let Some(due) = due {
        crate::apply::close_tables();
        xact::step(|| xact::querying(|| xact::writable(|| doubts::raise(subscription, due.into_values())))).or_raise();
    }
}

impl Tables {
    #[inline]
    fn note<T>(&mut self, stream: &ApplyStream, frame: &[u8], servers: &dyn Servers) -> Option<T> {
        let table = stream.table_of_whole_row(frame)?;
        let find = || {
            let name = stream.relation(table, servers)?.name;
            let ask = || Local.query(include_str!("../catalog/sql/ignores_case.sql"), &[&relation::named(&name)]);
            let found = xact::step(|| xact::querying(ask)).or_raise();
            (!found.is_empty()).then(|| Doubt::new(table, &name, Cause::AlikeRows))
        };
        let doubt = self.known.entry(table).or_insert_with(find).as_ref()?;
        let due = if stream.has_committed() { &mut self.due } else { &mut self.due_later };
        due.entry(table).or_insert_with(|| doubt.clone());
        None
    }
}
