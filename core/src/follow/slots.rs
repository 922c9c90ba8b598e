//! Sharing the background worker slots that PostgreSQL's own replication does not need.

use std::time::Duration;

use super::Moment;

/// How long a worker may run while another waits for its slot.
pub const TURN: Duration = Duration::from_secs(1);
/// The least time between two starts of a worker that ends by itself, as after a crash.
const RESTART_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default)]
pub struct Slots {
    pub max_worker_processes: i32,
    pub max_logical_replication_workers: i32,
    pub max_sync_workers_per_subscription: i32,
    /// In all databases.
    pub subscriptions: i32,
    pub replication_workers: i32,
    /// All that run, except those of replication and of parallel queries.
    pub other_workers: i32,
}

impl Slots {
    /// How many more we may take. If it is negative, we have too many.
    pub fn spare(&self) -> i32 {
        let expected = self.subscriptions + self.max_sync_workers_per_subscription;
        let needed = expected.max(self.replication_workers + 1).min(self.max_logical_replication_workers);
        // One more is for PostgreSQL's launcher.
        self.max_worker_processes - 1 - needed - self.other_workers
    }
}

/// The worker of one subscription, as the launcher knows it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seat {
    pub is_running: bool,
    pub started_at: Option<Moment>,
    pub was_asked_to_leave: bool,
}

/// Positions in a list of seats.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Turns {
    pub start: Vec<usize>,
    pub ask_to_leave: Vec<usize>,
}

/// `room` is how many of the workers may run. Whoever has waited longest goes first.
pub fn take_turns(seats: &[Seat], room: usize, now: Moment) -> Turns {
    let mut order = Vec::from_iter(0..seats.len());
    order.sort_by_key(|&at| seats[at].started_at);
    let has_had = |at: usize, time| seats[at].started_at.is_none_or(|start| now - start >= time);
    let (running, mut waiting): (Vec<_>, Vec<_>) = order.into_iter().partition(|&at| seats[at].is_running);
    waiting.retain(|&at| seats[at].was_asked_to_leave || has_had(at, RESTART_PAUSE));
    let still_waiting = waiting.split_off(room.saturating_sub(running.len()).min(waiting.len()));
    let too_many = running.len().saturating_sub(room);
    let leaving = running.into_iter().enumerate().take(too_many + still_waiting.len());
    let ask_to_leave = leaving.filter(|&(place, at)| place < too_many || has_had(at, TURN)).map(|(_, at)| at).collect();
    Turns { start: waiting, ask_to_leave }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_pools_keep_room_for_four_subscriptions_or_for_a_sync() {
        let spare = |subscriptions, replication_workers| {
            let (max_worker_processes, max_logical_replication_workers, max_sync_workers_per_subscription) = (8, 4, 2);
            let limits = Slots { max_worker_processes, max_logical_replication_workers, ..Slots::default() };
            Slots { max_sync_workers_per_subscription, subscriptions, replication_workers, ..limits }.spare()
        };
        assert_eq!([spare(1, 1), spare(1, 3), spare(4, 0), spare(9, 4)], [4, 3, 3, 3]);
    }

    #[test]
    fn every_worker_gets_its_turn_and_none_exceeds_the_room() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut seats, room) = (vec![Seat::default(); random.usize(1..9)], random.usize(1..5));
            let mut now = Moment::now();
            for _ in 0..400 {
                now = now + TURN / 5;
                let Turns { start, ask_to_leave } = take_turns(&seats, room, now);
                assert!(ask_to_leave.is_empty() || seats.len() > room);
                start
                    .into_iter()
                    .for_each(|at| seats[at] = Seat { is_running: true, started_at: Some(now), ..Seat::default() });
                assert!(seats.iter().filter(|seat| seat.is_running).count() <= room);
                for at in ask_to_leave.into_iter().filter(|_| random.bool()) {
                    (seats[at].is_running, seats[at].was_asked_to_leave) = (false, true);
                }
            }
            assert!(seats.iter().all(|seat| seat.is_running || now - seat.started_at.unwrap() < 25 * TURN));
        }
    }
}
