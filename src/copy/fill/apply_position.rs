//! Reads where apply stands, and makes that position last where skipped changes leave it unsure.

use std::time::Duration;

use partrep_core::error::Error;
use partrep_core::follow::{ApplyMonitor, Position};
use partrep_core::model::Lsn;

use crate::catalog::{Publisher, Server, Subscription, apply_monitor};
use crate::pg::{Excluding, compat, lock, raise, role, spi, xact};

/// How long a stopped worker's sender may take to let go of the slot.
const RELEASE_WAIT: Duration = Duration::from_millis(50);

pub struct ApplyPosition {
    pub publisher: Publisher,
    pub subscription: Subscription,
    pub monitor: ApplyMonitor,
    /// A worker that has just started knows less than the last one did.
    furthest: Lsn,
}

impl ApplyPosition {
    pub fn new(publisher: Publisher, subscription: &Subscription) -> Self {
        Self { publisher, subscription: subscription.clone(), monitor: ApplyMonitor::default(), furthest: 0 }
    }

    /// As [`Position::applied`], without asking the publisher.
    pub fn applied(&mut self) -> Lsn {
        self.furthest = self.furthest.max(apply_monitor::status(self.subscription.oid).applied());
        self.furthest
    }

    pub fn read(&mut self) -> Position {
        let position = apply_monitor::position(&self.publisher, &self.subscription);
        if position.log.slot.is_none() {
            let name = &self.subscription.name;
            let message = format!("the replication slot of subscription \"{name}\" is gone or has lost its WAL");
            raise(error!(NOT_IN_PREREQUISITE_STATE, "{message}"))
        }
        self.monitor.observe(&position);
        self.furthest = self.furthest.max(position.applied());
        position
    }

    /// Beginning to make a slot logs the running transactions, upon which the publisher saves the
    /// subscription's. If it fails, that happens by itself within 15 seconds.
    pub fn force_slot_save(&self) {
        let sql = "SELECT pg_drop_replication_slot((pg_create_logical_replication_slot(
                       'pg_partrep_save_' || pg_backend_pid(), 'pgoutput', true)).slot_name)
                   FROM set_config('lock_timeout', '20ms', true) WHERE NOT pg_is_in_recovery()";
        if let Some(error) =
            xact::subtransaction(|| self.publisher.query(sql, &[])).err().filter(Error::is_connection_failure)
        {
            raise(error);
        }
    }

    /// Before 16, the launcher starts a worker only so often.
    pub fn would_restart_at_once(&self) -> bool {
        let sql = "SELECT 1 FROM pg_stat_get_subscription(NULL) w JOIN pg_stat_get_activity(NULL) a USING (pid)
                   WHERE a.backend_start > clock_timestamp() - current_setting('wal_retrieve_retry_interval')::interval";
        compat::SERVER_VERSION >= 160000 || role::as_superuser(|| spi::query(sql, &[])).is_empty()
    }

    /// The last resort: restarts the apply worker, and moves the origin to where it had come. The
    /// subscription is not changed, so a crash leaves nothing to undo.
    pub fn advance_origin(&mut self) {
        // Either wait can time out, and another round tries again.
        let _ = xact::subtransaction(|| {
            lock::table(lock::SUBSCRIPTIONS, Excluding::Everyone);
            self.applied();
            compat::stop_apply_worker(self.subscription.oid);
            apply_monitor::wait(RELEASE_WAIT, || self.read().log.slot.filter(|slot| !slot.active));
            let applied = self.applied().to_string();
            let sql = "SELECT pg_replication_origin_advance('pg_' || $1, '0/0'::pg_lsn + $2::numeric)";
            role::as_superuser(|| spi::query(sql, &[&self.subscription.oid, &applied]));
            lock::unlock_table(lock::SUBSCRIPTIONS, Excluding::Everyone);
        });
    }
}
