//! A cancel releases what the call holds, whenever it arrives.

use std::thread;

use partrep_tests::{Mode, Pair, Variant, quote_literal};

use crate::fixtures::{METER, insert_rows};

/// Closing a temporary file logs its size, and logging looks for a pending cancel.
#[test]
fn further_cancels_while_a_spilled_verify_unwinds() {
    let settings = [("maintenance_work_mem", "1MB"), ("log_temp_files", "0")];
    let pair = Pair::configured(Variant::catalog(Mode::Leaf), |own| own, |own| own.set_all(&settings));
    pair.on_both("CREATE TABLE t (id int, body text)");
    pair.publisher.run("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 500000) n");
    pair.subscribe_with("TABLE t", "copy_data = false");
    pair.install();

    for _ in 0..3 {
        let session = pair.subscriber.new_session();
        let pid = session.number("SELECT pg_backend_pid()");
        thread::scope(|scope| {
            scope.spawn(|| session.expect_error("57014", "SELECT partrep.verify('sub')"));
            pair.subscriber.wait_until("count(*) > 0 FROM pg_ls_tmpdir()");
            pair.subscriber.run(&format!(
                "DO $$ BEGIN
                     WHILE EXISTS (SELECT FROM pg_ls_tmpdir()) LOOP
                         PERFORM pg_cancel_backend({pid}) FROM generate_series(1, 100);
                     END LOOP;
                 END $$"
            ));
        });
    }
    let log = pair.subscriber.log();
    assert!(log.contains("temporary file:") && !log.contains("terminated by signal"));
}

/// `subscribe` stores its batches, commits, and looks for workers. An index predicate sends the cancel during that last
/// write, so that it is still pending after the commit.
#[test]
fn a_cancel_that_is_pending_after_a_commit_releases_the_lock_of_subscribe() {
    let pair = Pair::configured(Variant::catalog(Mode::Leaf), |own| own, |own| own.set("max_worker_processes", "1"));
    pair.on_both(METER);
    pair.publisher.run(&(insert_rows(0) + "CREATE PUBLICATION pub FOR TABLE meter"));
    pair.install();
    let pid = pair.subscriber.number("SELECT pg_backend_pid()");
    pair.subscriber.run(&format!(
        "CREATE FUNCTION cancel(int) RETURNS bool IMMUTABLE STRICT LANGUAGE internal AS 'pg_cancel_backend';
         CREATE INDEX ON partrep.stored_state (key) WHERE NOT cancel(CASE kind WHEN 'load' THEN {pid} END)"
    ));
    let conninfo = quote_literal(&pair.publisher.conninfo());
    pair.subscriber.expect_error("57014", &format!("CALL partrep.subscribe('sub', {conninfo}, 'pub')"));

    assert_eq!(pair.subscriber.count("pg_locks WHERE locktype = 'advisory'"), 0);
}
