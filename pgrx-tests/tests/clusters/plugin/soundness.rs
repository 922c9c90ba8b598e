//! Memory, errors and cancels.

use std::{fs, thread};

use partrep_tests::{Cluster, ClusterBuilder};

use super::{READING, consume, decoder, decoder_from, from_environment, lines, peek};

const SLACK_KILOBYTES: i64 = 1024;

fn kilobytes(pid: i64, field: &str) -> i64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// The peak of a new backend that decodes everything, less that of one that sends nothing of it.
/// The server's own share does grow: it keeps a transaction's invalidations, and caches misses.
fn peak_above_decoding(cluster: &Cluster, options: &[&str], least_lines: u64) -> i64 {
    let peak = |slot: &str, options: &[&str]| {
        let session = cluster.new_session();
        session.run("SET statement_timeout = 0; SET work_mem = '64kB'; LOAD 'pg_partrep'");
        let lines = session.count(&peek(slot, options).replace("peek_", "peek_binary_"));
        (kilobytes(session.number("SELECT pg_backend_pid()"), "VmPeak:"), lines)
    };
    // A slot of its own could begin to read after a large transaction that ours reads again.
    cluster.run("SELECT pg_copy_logical_replication_slot('s', 'floor', false, 'pgoutput')");
    let (ours, lines) = peak("s", options);
    assert!(lines as u64 >= least_lines, "only {lines} lines");
    let floor = peak("floor", &["proto_version=1", "publication_names=nothing"]).0;
    consume(cluster);
    cluster.run("SELECT pg_drop_replication_slot('floor')");
    eprintln!("{lines} lines took {} kB more than decoding alone", ours - floor);
    ours - floor
}

#[test]
fn memory_is_flat() {
    let builder = ClusterBuilder::new("decoder").set("logical_decoding_work_mem", "1MB").set("autovacuum", "off");
    let cluster = decoder_from(
        builder,
        "CREATE TABLE t (id int, span interval, tags text[]) PARTITION BY RANGE (id);
         CREATE TABLE first PARTITION OF t FOR VALUES FROM (0) TO (MAXVALUE);
         CREATE PUBLICATION p FOR TABLE t WHERE (id::numeric <> 0.5) WITH (publish_via_partition_root);
         CREATE PUBLICATION nothing",
    );
    cluster.run("SET statement_timeout = 0");
    let (rows, options) = (from_environment("PARTREP_ROWS", 200_000), ["publications=p", "include-timestamp=on"]);
    let each = |count: u64, body: &str| {
        cluster.run(&format!("DO $$ BEGIN FOR n IN 1..{count} LOOP {body}; COMMIT; END LOOP; END $$"));
    };

    cluster.run(&format!("INSERT INTO t SELECT n, '1 day', '{{a}}' FROM generate_series(1, {rows}) n"));
    assert!(peak_above_decoding(&cluster, &options, rows) < SLACK_KILOBYTES);
    each(rows / 10, "INSERT INTO t VALUES (n, '1 day', '{a}')");
    assert!(peak_above_decoding(&cluster, &options, rows / 10 * 3) < SLACK_KILOBYTES);
    let leaves = (rows / 400).min(5000);
    each(
        leaves,
        "CREATE TABLE brief PARTITION OF t FOR VALUES FROM (-1) TO (0); INSERT INTO t VALUES (-1); COMMIT; DROP TABLE brief",
    );
    assert!(peak_above_decoding(&cluster, &options, leaves * 7) < SLACK_KILOBYTES);
}

#[test]
fn errors_leave_the_backend_sound() {
    let cluster = decoder(&format!(
        "{READING} CREATE PUBLICATION p FOR TABLE reading WHERE (10 / id > 0) WITH (publish_via_partition_root)"
    ));
    cluster.run("INSERT INTO reading VALUES (1, repeat('x', 100000)), (0, NULL)");
    let (pid, expected) = (cluster.number("SELECT pg_backend_pid()"), lines(&cluster, &[]));
    let failing = format!("SELECT count(*) FROM {}", peek("s", &["publications=p"]));
    let fail = |times| {
        for _ in 0..times {
            cluster.expect_error("22012", &failing);
        }
        kilobytes(pid, "RssAnon:")
    };
    let before = fail(5);
    assert!(fail(60) - before < SLACK_KILOBYTES);
    cluster.run("CREATE TABLE later (id int); DROP TABLE later");
    assert_eq!(lines(&cluster, &[]), expected);
    assert_eq!(cluster.number("SELECT pg_backend_pid()"), pid);
}

#[test]
fn a_cancel_leaves_the_backend_sound() {
    const ROWS: i64 = 100_000;
    let cluster = decoder("CREATE TABLE t (id int, note text)");
    cluster.run(&format!("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, {ROWS}) n"));
    let (session, from) = (cluster.new_session(), peek("s", &[]));
    let pid = session.number("SELECT pg_backend_pid()");
    session.run("SET work_mem = '64kB'");
    thread::scope(|scope| {
        let endless = format!("DO $$ BEGIN LOOP PERFORM count(*) FROM {from}; END LOOP; END $$");
        let session = &session;
        scope.spawn(move || session.expect_error("57014", &endless));
        // Lines have been written once the result spills.
        cluster.wait_until("count(*) > 0 FROM pg_ls_tmpdir() WHERE size > 0");
        cluster.run(&format!("SELECT pg_cancel_backend({pid})"));
    });
    assert_eq!(session.count(&from), ROWS + 2);
    assert_eq!(session.number("SELECT pg_backend_pid()"), pid);
}
