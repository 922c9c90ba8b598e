//! Through `pg_recvlogical`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Child;

use partrep_tests::{Cluster, wait_for};

use super::{READING, brief, decoder, parse, peek};

fn arguments(slot: &str, file: &str, options: &[&str]) -> Vec<String> {
    let fixed = [
        "--dbname=postgres".into(),
        "--start".into(),
        "--no-loop".into(),
        format!("--slot={slot}"),
        format!("--file={file}"),
    ];
    options.iter().map(|option| format!("--option={option}")).chain(fixed).collect()
}

fn wait_until_idle(cluster: &Cluster) {
    cluster.wait_until("NOT bool_or(active) FROM pg_replication_slots");
}

/// What a copy of the slot gives up to `end`.
pub fn receive(cluster: &Cluster, end: &str, options: &[&str]) -> String {
    receive_from(cluster, "s", end, options)
}

pub fn receive_from(cluster: &Cluster, slot: &str, end: &str, options: &[&str]) -> String {
    cluster.run(&format!("SELECT pg_copy_logical_replication_slot('{slot}', 'copy')"));
    let output =
        cluster.command("pg_recvlogical").args(arguments("copy", "-", options)).args(["--endpos", end]).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    wait_until_idle(cluster);
    cluster.run("SELECT pg_drop_replication_slot('copy')");
    String::from_utf8(output.stdout).unwrap()
}

/// A running `pg_recvlogical`, which is killed on drop.
pub struct Receiver<'a> {
    cluster: &'a Cluster,
    process: Child,
}

impl<'a> Receiver<'a> {
    pub fn start(cluster: &'a Cluster, file: &str, options: &[&str]) -> Self {
        wait_until_idle(cluster);
        let mut command = cluster.command("pg_recvlogical");
        command.args(arguments("s", file, options)).args(["--status-interval=1", "--fsync-interval=1"]);
        Self { cluster, process: command.spawn().unwrap() }
    }

    /// Returns the file's whole lines once it has this text.
    fn wait_for_text(&self, file: &str, text: &str) -> String {
        wait_for(&format!("{text} in the stream"), || {
            let received = whole_lines(self.cluster, file);
            if received.contains(text) { Ok(received) } else { Err(format!("{} bytes", received.len())) }
        })
    }
}

impl Drop for Receiver<'_> {
    fn drop(&mut self) {
        drop((self.process.kill(), self.process.wait()));
    }
}

pub fn whole_lines(cluster: &Cluster, file: &str) -> String {
    let mut text = fs::read_to_string(cluster.scratch_dir().join(file)).unwrap_or_default();
    text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
    text
}

#[test]
fn a_running_reader_sees_leaves_and_publications_change() {
    let cluster = decoder(&format!("{READING} CREATE PUBLICATION p FOR TABLE reading; CREATE TABLE quiet (id int)"));
    // The reader starts when the publication is no longer what it was for the first row.
    cluster.run("INSERT INTO reading VALUES (1)");
    cluster.run("ALTER PUBLICATION p SET (publish_via_partition_root)");
    let receiver = Receiver::start(&cluster, "out", &["publications=p", "include-transaction=off", "batch"]);
    receiver.wait_for_text("out", "reading_lo");
    for statement in [
        "INSERT INTO reading VALUES (2); INSERT INTO quiet VALUES (1)",
        "CREATE TABLE rest PARTITION OF reading DEFAULT",
        "INSERT INTO reading VALUES (500)",
        "DROP TABLE reading_lo",
        "ALTER PUBLICATION p SET TABLE quiet",
        "INSERT INTO reading VALUES (3); INSERT INTO quiet VALUES (2)",
    ] {
        cluster.run(statement);
    }
    let seen: Vec<_> = receiver.wait_for_text("out", "quiet").lines().map(|line| brief(&parse(line))).collect();
    let expected = [
        "I reading_lo",
        "I reading/reading_lo",
        "P attach reading/rest",
        "I reading/rest",
        "P drop reading/reading_lo",
        "I quiet",
    ];
    assert_eq!(seen, expected);

    cluster.run("INSERT INTO reading VALUES (4)");
    let end = cluster.value("SELECT pg_current_wal_flush_lsn()");
    cluster.wait_until(&format!("confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"));
}

#[test]
fn batch_writes_the_same_file_up_to_any_commit() {
    let cluster = decoder("CREATE TABLE t (id int, note text)");
    let other = cluster.new_session();
    other.run("BEGIN; INSERT INTO t VALUES (0, 'overlaps the others')");
    for rows in [1, 3000, 2] {
        cluster.run(&format!("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, {rows}) n"));
        cluster.run("SELECT pg_logical_emit_message(false, 'between', 'transactions')");
    }
    other.run("COMMIT");
    let ends = cluster.rows(&format!("SELECT lsn FROM {} WHERE data::json->>'action' IN ('C', 'M')", peek("s", &[])));
    assert_eq!(ends.len(), 7);
    for end in &ends {
        let plain = receive(&cluster, end, &["include-lsn"]);
        assert!(plain.lines().last().unwrap().contains(end), "{end}");
        assert!(receive(&cluster, end, &["include-lsn", "batch"]) == plain, "{end}");
    }

    // Within a transaction, which is sent again in any case, a batch may end sooner but never later.
    let inside = cluster.value(&format!("SELECT lsn FROM {} OFFSET 2000 LIMIT 1", peek("s", &[])));
    let [plain, batched] = [&[][..], &["batch"]].map(|options| receive(&cluster, &inside, options));
    assert!(plain.starts_with(&batched) && batched.contains("between"));
}

#[test]
fn killing_a_batched_reader_loses_no_line() {
    const ROWS: u64 = 1500;
    let cluster = decoder("CREATE TABLE t (id int, note text)");
    let (mut seen, mut written) = (BTreeSet::new(), 0);
    let mut write = |transactions| {
        for _ in 0..transactions {
            cluster.run(&format!("INSERT INTO t SELECT {written} + n, md5(n::text) FROM generate_series(1, {ROWS}) n"));
            written += ROWS;
        }
        written
    };
    for round in 0..5 {
        let (file, first) = (format!("out{round}"), write(1));
        let receiver = Receiver::start(&cluster, &file, &["batch=on"]);
        receiver.wait_for_text(&file, &format!("\"value\":{first}}}"));
        if round % 2 == 0 {
            let end = cluster.value("SELECT pg_current_wal_flush_lsn()");
            cluster.wait_until(&format!("confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"));
        }
        let last = write(3);
        if round == 4 {
            receiver.wait_for_text(&file, &format!("\"value\":{last}}}"));
        }
        drop(receiver);
        seen.extend(
            whole_lines(&cluster, &file).lines().filter_map(|line| parse(line)["columns"][0]["value"].as_u64()),
        );
    }
    assert!(seen.into_iter().eq(1..=written));
}
