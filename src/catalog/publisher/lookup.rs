//! The connection on which apply asks its publisher about what the stream brings.
//!
//! The publisher may be waiting for apply, in a synchronous commit or with a prepared transaction. So nothing here may
//! wait long for a lock.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use partrep_core::error::{Error, Result};
use partrep_core::model::Lsn;

use super::{Publisher, session};
use crate::catalog::Subscription;
use crate::pg::{error, settings};

const LONGEST_IDLE: Duration = Duration::from_secs(10);
const TRUST_LASTS: Duration = Duration::from_secs(1);
/// Any role with CREATE could supply the schema, but only an administrator can make an event trigger.
const HAS_SCRIPT: &str = "
    SELECT FROM pg_event_trigger e, pg_proc f, pg_namespace n
    WHERE e.evtname = 'partrep_send_changes' AND f.oid = e.evtfoid AND n.oid = f.pronamespace
      AND n.nspname = 'partrep_publisher' AND NOT pg_is_in_recovery()";

thread_local! {
    /// With the time of its last use. It is not closed at exit, when the server can no longer be called.
    static OPEN: Cell<Option<(ManuallyDrop<Publisher>, Instant)>> = const { Cell::new(None) };
    static SCRIPT_SEEN_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// `ask` is tried once more if a connection that was kept turns out to be broken.
pub fn with<T>(subscription: &Subscription, ask: impl Fn(&Publisher) -> Result<T>) -> Result<T> {
    close_if_idle();
    let kept = OPEN.take().map(|(publisher, _)| ManuallyDrop::into_inner(publisher));
    let works = |(answer, _): &(Result<T>, _)| !answer.as_ref().is_err_and(Error::is_connection_failure);
    let (answer, publisher) = match kept.map(|publisher| (ask(&publisher), publisher)).filter(works) {
        Some(asked) => asked,
        None => {
            let publisher = connect(subscription)?;
            (ask(&publisher), publisher)
        }
    };
    if !answer.as_ref().is_err_and(Error::is_connection_failure) {
        OPEN.set(Some((ManuallyDrop::new(publisher), Instant::now())));
    }
    answer
}

fn connect(subscription: &Subscription) -> Result<Publisher> {
    error::catch_own(|| {
        let publisher = Publisher::connect(&subscription.address());
        session::set(&publisher.connection, &[("lock_timeout", "100"), ("default_transaction_read_only", "off")]);
        publisher
    })
}

pub fn close_if_idle() {
    match OPEN.take() {
        Some((publisher, used_at)) if used_at.elapsed() > LONGEST_IDLE => drop(ManuallyDrop::into_inner(publisher)),
        open => OPEN.set(open),
    }
}

/// Whether the publisher's script has sent the message at this position. It needs no transaction. An error means that the
/// publisher could not be asked.
pub fn has_sent(subscription: &Subscription, message: Lsn) -> Result<bool> {
    let ask = |publisher: &Publisher| {
        let is_true = |sql: &str| {
            let row = publisher.connection.command(sql, settings::publisher_timeout());
            row.map(|row| row == [Some("t".to_owned())])
        };
        if SCRIPT_SEEN_AT.get().is_none_or(|at| at.elapsed() > TRUST_LASTS) {
            if !is_true(&format!("SELECT EXISTS ({HAS_SCRIPT})"))? {
                return Ok(false);
            }
            SCRIPT_SEEN_AT.set(Some(Instant::now()));
        }
        is_true(&format!("SELECT partrep_publisher.has_sent('0/0'::pg_lsn + {message})"))
    };
    match with(subscription, ask) {
        Err(error) if !error.is_connection_failure() => {
            error::log(&error.context("could not confirm an event, so the catalogs are read in its place"));
            Ok(false)
        }
        answer => answer,
    }
}
