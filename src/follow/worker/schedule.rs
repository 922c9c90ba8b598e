//! `verify_every`: doubts every table from time to time.

use partrep_core::follow::Memberships;
use partrep_core::plan::{Cause, Doubt};

use crate::pg::{Purpose, lock, xact};
use crate::state::doubts::{self, Verified};
use crate::state::{Following, NONE, store};

pub fn check(following: &Following) {
    let (oid, Some(interval)) = (following.subscription, following.verify_every) else { return };
    let mut verified = Verified::of(oid);
    let is_open =
        |began_at| doubts::all(oid).iter().any(|it| it.since() <= began_at && !it.doubt.work.needs_a_person());
    let is_due =
        |began_at: i64| xact::now().saturating_sub(began_at) >= interval && !doubts::are_comparisons_paused(oid);
    let has_ended = verified.begun != verified.last && !verified.begun.is_some_and(is_open);
    if !has_ended && (verified.begun != verified.last || !verified.begun.is_none_or(is_due)) {
        return;
    }
    lock::exclusive(Purpose::Trees, oid);
    let Some(memberships) = Following::of(oid).and(store::get::<Memberships>(oid, NONE)) else { return };
    if has_ended {
        verified.last = verified.begun;
    } else {
        memberships.tables().for_each(|(table, name)| doubts::record(oid, Doubt::new(table, name, Cause::Scheduled)));
        verified.begun = Some(xact::now());
    }
    store::put(oid, NONE, &verified);
}
