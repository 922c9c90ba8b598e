//! Background workers: one follower for each followed subscription, and a launcher that brings
//! them back after a restart.

use std::time::Duration;

use partrep_core::model::Oid;

use crate::pg::{Assignment, OrRaise, Worker, process, subscription, xact};

const LAUNCHER: Worker = Worker { function: "partrep_launcher_main", kind: "pg_partrep launcher", restart: true };
const FOLLOWER: Worker = Worker { function: "partrep_follower_main", kind: "pg_partrep worker", restart: true };
const SLOT_RETRY: Duration = Duration::from_secs(1);

worker_main!("partrep_launcher_main", launch);
worker_main!("partrep_follower_main", super::worker::run);

pub fn register_launcher() {
    LAUNCHER.start_with_server();
}

/// Returns false if every worker slot is taken. A second worker for one subscription ends at once.
pub fn start_follower(database: Oid, subscription: Oid) -> bool {
    FOLLOWER.start(Assignment { database, subscription })
}

/// Only a worker in its database can tell whether a subscription is followed. If not, it ends.
fn launch(_: Assignment) {
    for Assignment { database, subscription } in xact::transaction(subscription::of_all_databases).or_raise() {
        while !start_follower(database, subscription) {
            process::pause(SLOT_RETRY);
        }
    }
}
