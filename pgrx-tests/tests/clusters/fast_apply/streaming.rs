//! Streamed transactions, which wait in our own files.

use partrep_tests::{Mode, Pair, Variant};

use super::follow_fast;
use crate::inside_apply::streaming_option;

const SCHEMA: &str = "CREATE TABLE bulk (id int PRIMARY KEY, filler text)";

fn streamed() -> Pair {
    let pair = Pair::configured(
        Variant::catalog(Mode::Root),
        |it| it.preload().set("logical_decoding_work_mem", "64kB"),
        |it| it,
    );
    pair.on_both(SCHEMA);
    pair.subscribe_with("TABLE bulk", streaming_option());
    follow_fast(&pair);
    pair
}

/// Each thousand rows take half a megabyte.
fn insert(first: u32, count: u32) -> String {
    format!("INSERT INTO bulk SELECT {first} + n, repeat('x', 500) FROM generate_series(0, {count} - 1) n;")
}

#[test]
fn running_transactions_wait_in_files_that_end_with_them() {
    let pair = streamed();
    let files = "SELECT count(*) FROM pg_ls_tmpdir()";
    let sessions = [0, 10_000, 20_000].map(|first| {
        let session = pair.publisher.new_session();
        session.run(&format!("BEGIN; {} SAVEPOINT s; {}", insert(first, 1000), insert(first + 1000, 2000)));
        session
    });
    // This flushes their WAL.
    pair.publisher.run(&insert(99_999, 1));
    pair.subscriber.wait_for_rows(files, &["3"]);
    sessions[0].run("ROLLBACK");
    sessions[1].run(&format!("ROLLBACK TO s; {} COMMIT", insert(15_000, 500)));
    pair.assert_rows_equal("bulk");
    pair.subscriber.wait_for_rows(files, &["1"]);
    assert_eq!(pair.apply_errors(), 0);

    pair.subscriber.crash();
    pair.subscriber.start();
    sessions[2].run("COMMIT");
    pair.subscriber.wait_for_rows("SELECT count(*) FROM bulk", &["4501"]);
    pair.assert_rows_equal("bulk");
    pair.subscriber.wait_for_rows(files, &["0"]);
}

#[test]
fn temp_file_limit_stops_apply_and_loses_nothing() {
    let pair = streamed();
    let set_limit = |limit| {
        pair.subscriber.run(&format!("ALTER SYSTEM SET temp_file_limit = {limit}"));
        pair.subscriber.run("SELECT pg_reload_conf()");
    };
    set_limit(100);
    pair.disable();
    pair.enable();
    pair.publisher.run(&insert(0, 3000));
    pair.subscriber.wait_for_log("temp_file_limit");
    set_limit(-1);
    pair.assert_rows_equal("bulk");
}

#[test]
fn apply_answers_the_sender_during_a_long_transaction_and_confirms_none_of_it() {
    let pair = streamed();
    let holder = pair.subscriber.new_session();
    holder.run("BEGIN; INSERT INTO bulk VALUES (29999)");
    pair.publisher.run(&insert(0, 30_000));
    let end = pair.publisher.value("SELECT pg_current_wal_flush_lsn()");
    pair.subscriber.wait_until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted)");
    // The time at which the commit was sent.
    let sent = pair.subscriber.value("SELECT last_msg_send_time FROM pg_stat_subscription WHERE pid IS NOT NULL");
    pair.publisher.wait_until(&format!("bool_or(reply_time > '{sent}') FROM pg_stat_replication"));
    assert_eq!(pair.publisher.count(&format!("pg_replication_slots WHERE confirmed_flush_lsn >= '{end}'")), 0);
    pair.subscriber.crash();
    pair.subscriber.start();
    pair.assert_rows_equal("bulk");
}
