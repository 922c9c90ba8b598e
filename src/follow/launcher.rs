//! The launcher, which starts a worker for each followed subscription. We leave PostgreSQL's own replication the slots
//! that it needs, so where few are left, the workers take turns.

use std::collections::BTreeMap;
use std::time::Duration;

use partrep_core::follow::{Moment, Seat, TURN, Turns, take_turns};
use partrep_core::model::Oid;

use super::slots::LAUNCHER;
use crate::pg::{Assignment, OrRaise, Purpose, SessionLock, Worker, WorkerGroup, apply, process, subscription, xact};
use crate::state::{Note, notes, report};

const FOLLOWER: Worker = Worker { function: "partrep_follower_main", kind: report::WORKER, restart: false };
/// How long a slot is kept free for a fill or a call that has asked for one.
const SLOT_KEPT: Duration = Duration::from_secs(30);

worker_main!("partrep_launcher_main", launch);
worker_main!("partrep_follower_main", super::worker::run);

pub fn register_launcher() {
    LAUNCHER.start_with_server();
}

fn launch(_: Assignment) {
    let spare = || xact::transaction(|| process::spare_slots(Some(FOLLOWER.kind))).or_raise();
    let subscriptions = || xact::transaction(subscription::of_all_databases).or_raise();
    let lock = || xact::transaction(|| SessionLock::try_acquire(Purpose::Launcher, 0)).or_raise();
    let Some(mut held) = lock() else { return };
    let at_start = subscriptions();
    // At any other time, a subscription that we cannot see may be about to commit.
    if process::started_with_server() {
        notes::keep_only(|oid| at_start.iter().any(|it| it.subscription == oid));
    }
    // Only a worker in its database can tell whether a subscription is followed. If not, it withdraws the note.
    for Assignment { subscription, .. } in at_start {
        Note::Handover.remove(subscription);
        let _ = Note::WorkerWanted.write(subscription, &());
    }
    let mut workers: BTreeMap<Oid, (Seat, Option<WorkerGroup>)> = BTreeMap::new();
    loop {
        process::reload_settings();
        let (mut wanted, spare) = (subscriptions(), spare());

        let has_asked = |it: &&Assignment| {
            Note::SlotWanted.read(it.subscription).is_some_and(|at: Moment| at.elapsed() < SLOT_KEPT)
        };
        let asked_for = wanted.iter().filter(has_asked).count() as i32;
        for (seat, worker) in workers.values_mut() {
            seat.is_running = worker.as_ref().is_some_and(WorkerGroup::is_working);
        }
        let is_running = |oid| workers.get(&oid).is_some_and(|(seat, _)| seat.is_running);
        wanted.retain(|it| Note::WorkerWanted.exists(it.subscription) || is_running(it.subscription));
        workers.retain(|&oid, (seat, _)| seat.is_running || wanted.iter().any(|it| it.subscription == oid));
        if spare < 0 {
            return;
        }
        // A preloaded launcher stays, so that a later `follow` needs no free slot.
        if wanted.is_empty() && workers.is_empty() && !apply::is_preloaded() {
            drop(held);
            let is_wanted = subscriptions().iter().any(|it| Note::WorkerWanted.exists(it.subscription));
            let Some(again) = is_wanted.then(lock).flatten() else { return };
            held = again;
        }

        let seats = Vec::from_iter(wanted.iter().map(|it| workers.entry(it.subscription).or_default().0));
        // Without a worker, nobody would start the fill that has asked for a slot.
        let room = (spare - asked_for).max(spare.min(1)) as usize;
        let Turns { start, ask_to_leave } = take_turns(&seats, room, Moment::now());
        for assignment in start.into_iter().map(|at| wanted[at]) {
            Note::AskedToLeave.remove(assignment.subscription);
            let worker = xact::transaction(|| WorkerGroup::start(&FOLLOWER, assignment, 1)).or_raise();
            if worker.size() > 0 {
                let seat = Seat { is_running: true, started_at: Some(Moment::now()), was_asked_to_leave: false };
                workers.insert(assignment.subscription, (seat, Some(worker)));
            }
        }
        for oid in ask_to_leave.into_iter().map(|at| wanted[at].subscription) {
            workers.entry(oid).or_default().0.was_asked_to_leave = Note::AskedToLeave.write(oid, &()).is_ok();
        }
        process::pause(if seats.len() > room { TURN / 4 } else { TURN });
    }
}
