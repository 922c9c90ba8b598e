//! Programs that read the plugin: the manual's own, and some that know it only as wal2json.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use partrep_tests::{Cluster, ClusterBuilder, major_among, wait_for};

use super::{TOASTED, decoder, decoder_from};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// Debian's own, which has psycopg2.
const PYTHON: &str = "/usr/bin/python3";

/// It is killed on drop.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

#[test]
fn the_manuals_consumer_copies_acknowledges_and_goes_on_after_a_restart() {
    let cluster = decoder("CREATE TABLE t (id int PRIMARY KEY, n int, body text)");
    cluster.run(&format!("INSERT INTO t SELECT id, 0, {TOASTED} FROM generate_series(1, 50) id"));
    let file = cluster.scratch_dir().join("copy.db");
    let read = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchone(), sep='|')";
    let sums = "SELECT count(*), sum(id), sum(row ->> 'n'), sum(length(row ->> 'body')) FROM copy";
    for round in 0..3 {
        let write =
            || cluster.run(&format!("UPDATE t SET id = id + 100, n = n + 1; DELETE FROM t WHERE id % 9 = {round}"));
        write();
        let mut command = Command::new(PYTHON);
        command
            .arg(format!("{CHECKOUT}/docs/consumer.py"))
            .args([&cluster.conninfo(), "copy", "public", "t"])
            .arg(&file);
        let consumer = Running(command.spawn().unwrap());
        write();
        cluster.wait_until("bool_or(query ^@ 'START_REPLICATION') FROM pg_stat_activity");
        let before = cluster.value("SELECT pg_current_wal_insert_lsn()");
        write();
        let expected = cluster.value("SELECT count(*), sum(id), sum(n), sum(length(body)) FROM t");
        wait_for("an equal copy", || {
            let found = Command::new(PYTHON).args(["-c", read]).arg(&file).arg(sums).output().unwrap().stdout;
            let found = String::from_utf8(found).unwrap();
            if found.trim() == expected { Ok(()) } else { Err(found) }
        });
        // Otherwise it is killed before it has acknowledged.
        if round == 1 {
            cluster.wait_until(&format!(
                "confirmed_flush_lsn > '{before}' FROM pg_replication_slots WHERE slot_name = 'copy'"
            ));
        }
        drop(consumer);
        cluster.wait_until("NOT bool_or(active) FROM pg_replication_slots");
    }
}

fn link_as_wal2json(cluster: &Cluster, destination: &Path) -> Result<(), String> {
    let mut command = Command::new(format!("{CHECKOUT}/scripts/wal2json.sh"));
    let output = command.arg(cluster.bin_dir().join("pg_config")).env("DESTDIR", destination).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

/// New sessions then find our library before the real wal2json.
fn replace_wal2json(cluster: &Cluster) {
    let (own, libraries) = (cluster.scratch_dir().join("own"), cluster.run_program("pg_config", &["--pkglibdir"]));
    (0..2).for_each(|_| link_as_wal2json(cluster, &own).unwrap());
    let directory = format!("{}{}", own.display(), libraries.trim());
    symlink(format!("{}/pg_partrep.so", libraries.trim()), format!("{directory}/pg_partrep.so")).unwrap();
    cluster.run(&format!("ALTER DATABASE postgres SET dynamic_library_path = '{directory}:$libdir'"));
}

/// Only Debian's 15 is sure to have wal2json.
fn with_wal2json(builder: ClusterBuilder) -> Cluster {
    decoder_from(builder.major(major_among(..=15)), "CREATE TABLE t (id int PRIMARY KEY, f float8)")
}

#[test]
fn a_slot_of_wal2json_carries_on_under_its_name_and_the_real_one_is_not_overwritten() {
    let cluster = with_wal2json(ClusterBuilder::new("decoder").preload());
    assert!(link_as_wal2json(&cluster, Path::new("")).unwrap_err().contains("is the real wal2json"));
    cluster.run("SELECT pg_create_logical_replication_slot('theirs', 'wal2json')");
    for statement in
        ["INSERT INTO t VALUES (1, 2), (2, 3); UPDATE t SET f = 0", "TRUNCATE t", "INSERT INTO t VALUES (3, 'NaN')"]
    {
        cluster.run(statement);
    }
    let end = cluster.value("SELECT pg_current_wal_flush_lsn()");
    let received = || {
        let all = [&[][..], &["write-in-chunks", "pretty-print"], &["format-version=2", "include-lsn"]];
        all.map(|options| super::streaming::receive_from(&cluster, "theirs", &end, options)).concat()
    };
    let theirs = received();
    replace_wal2json(&cluster);
    assert_eq!((received().replace("\"NaN\"", "null"), received().matches("NaN").count()), (theirs, 3));
}

#[test]
fn pgcopydb_follows_a_database_through_the_name_wal2json() {
    let (source, target) =
        (with_wal2json(ClusterBuilder::new("source")), ClusterBuilder::new("target").major(major_among(..=15)).start());
    replace_wal2json(&source);
    source.run("INSERT INTO t VALUES (1, 1), (2, 2)");
    let pgcopydb = |arguments: &[&str]| {
        let mut command = Command::new("pgcopydb");
        let address = |cluster: &Cluster| format!("postgres://postgres@127.0.0.1:{}/postgres", cluster.port());
        command.env("PGCOPYDB_SOURCE_PGURI", address(&source)).env("PGCOPYDB_TARGET_PGURI", address(&target));
        command.env("TMPDIR", source.scratch_dir()).env("XDG_DATA_HOME", source.scratch_dir());
        command.env("PATH", source.bin_dir().to_string_lossy().into_owned() + ":/usr/bin").args(arguments);
        command
    };
    let log = source.scratch_dir().join("pgcopydb.log");
    let mut follow = pgcopydb(&["clone", "--follow"]);
    let mut running = Running(follow.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()).spawn().unwrap());
    source.wait_until("bool_or(active) FROM pg_replication_slots");
    // The real wal2json would send null for this value.
    source.run("INSERT INTO t VALUES (3, 'Infinity'); UPDATE t SET f = 5 WHERE id = 1; DELETE FROM t WHERE id = 2");
    assert!(pgcopydb(&["stream", "sentinel", "set", "endpos", "--current"]).output().unwrap().status.success());
    wait_for("pgcopydb to end", || {
        source.run("SELECT pg_logical_emit_message(true, 'pg_partrep', '')");
        running.0.try_wait().unwrap().ok_or_else(|| fs::read_to_string(&log).unwrap())
    });
    assert_eq!(
        target.rows("SELECT * FROM t ORDER BY id"),
        ["1|5", "3|Infinity"],
        "{}",
        fs::read_to_string(&log).unwrap()
    );
}
