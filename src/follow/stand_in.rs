//! Tables that take the rows of a leaf which the publisher no longer has, until apply is past them.

use partrep_core::follow::{Position, Source};
use partrep_core::model::{Lsn, Oid};
use partrep_core::plan;
use partrep_core::plan::OnRemove;
use serde::{Deserialize, Serialize};

use crate::catalog::subscriber::LocalTables;
use crate::follow::perform::{LOCK_WAIT, Performer};
use crate::follow::reconcile::{Caller, Pass};
use crate::pg::error::OrRaise;
use crate::state::store::{self, Stored};
use crate::state::table_map::{self, Mappings};

#[derive(Serialize, Deserialize)]
struct StandIn {
    table: Oid,
    /// The leaf was gone by this point of the publisher's log. The pass that made it sets this.
    needed_until: Option<Lsn>,
}

impl Stored for StandIn {
    const KIND: &str = "stand-in";
}

pub fn note(subscription: Oid, table: Oid) {
    store::put(subscription, table, &StandIn { table, needed_until: None });
}

/// For those that a pass has just made, from the position of its read.
pub fn set_end(subscription: Oid, read_at: &Position) {
    for StandIn { table, .. } in
        store::all::<StandIn>(subscription).into_iter().filter(|stand_in| stand_in.needed_until.is_none())
    {
        store::put(subscription, table, &StandIn { table, needed_until: Some(read_at.flushed) });
    }
}

pub fn count(subscription: Oid) -> usize {
    store::all::<StandIn>(subscription).len()
}

/// Retires those that apply is past. Every published leaf must have been made, and have taken its
/// rows out of them.
pub fn release(pass: &Pass, position: &Position) {
    let subscription = pass.subscription;
    let is_due = |stand_in: &StandIn| stand_in.needed_until.is_some_and(|until| position.applied >= until);
    if !store::all::<StandIn>(subscription.oid).iter().any(is_due) {
        return;
    }
    pass.lock();
    for StandIn { table, .. } in store::all::<StandIn>(subscription.oid).into_iter().filter(is_due) {
        // A subscription that is not followed keeps its leaves, but is no archive for that.
        let on_remove = if pass.caller == Caller::Alone { OnRemove::Detach } else { pass.on_remove };
        let mappings = Mappings::on_demand(subscription.oid, on_remove);
        let local = LocalTables::new(subscription.owner, &mappings);
        if let Some(task) = plan::retire_stand_in(plan::Overlay::new(&local, subscription.oid), table) {
            Performer { subscription, source: Source::Catalog }.attempt(&task, LOCK_WAIT).or_raise();
            table_map::doubt_births(subscription.oid);
        }
        store::remove::<StandIn>(subscription.oid, table);
    }
}
