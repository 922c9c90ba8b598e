//! The output plugin beside wal2json, pgoutput and a plugin that does nothing, on the same WAL.

mod workloads;

use std::fs;
use std::process::Command;

use partrep_tests::{Cluster, ClusterBuilder};

use self::workloads::Workload;
use crate::frame::{Measurement, Process, Seeds, Target, Unit, seconds, side_by_side};

const SQL_ROUNDS: usize = 5;
const STREAM_ROUNDS: usize = 3;
const BOUNDARY_LINE_BYTES: usize = r#"{"action":"B"}"#.len();
const MANY_LEAVES: u32 = 5000;
/// The only version that wal2json is installed for.
const WAL2JSON_MAJOR: u32 = 15;
/// "About as fast". The default lines are longer by their `leaf`.
const LEAST_DEFAULT_SPEED: f64 = 0.85;
const LEAST_SHARE_OF_BLANK_LINES: f64 = 0.9;

#[derive(Clone, Copy, PartialEq)]
struct Reader<'a> {
    /// Also the name of its slot.
    plugin: &'static str,
    options: &'a [(&'a str, &'a str)],
}

const FORMAT_2: (&str, &str) = ("format-version", "2");
const OURS: Reader = Reader { plugin: "pg_partrep", options: &[FORMAT_2] };
const OURS_BATCHED: Reader = Reader { options: &[FORMAT_2, ("batch", "on")], ..OURS };
const OURS_BY_DEFAULT: Reader = Reader { options: &[], ..OURS };
const WAL2JSON: Reader = Reader { plugin: "wal2json", options: &[FORMAT_2] };
const FORMAT_1: &[(&str, &str)] = &[("format-version", "1"), ("write-in-chunks", "on")];
const OURS_IN_FORMAT_1: Reader = Reader { options: &[FORMAT_1[0], FORMAT_1[1], ("batch", "on")], ..OURS };
const WAL2JSON_IN_FORMAT_1: Reader = Reader { options: FORMAT_1, ..WAL2JSON };
const PGOUTPUT: Reader = Reader { plugin: "pgoutput", options: &[("proto_version", "1"), ("publication_names", "p")] };
const NOTHING: Reader = Reader { plugin: "nothing", options: &[] };

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let cluster = start(ClusterBuilder::untuned("decoder"));
    let mixed = Log::write(&cluster, workloads::mixed());
    let mut measurements =
        [mixed.through_sql(), mixed.through_recvlogical(8.0)].into_iter().flatten().collect::<Vec<_>>();
    mixed.remove();
    for workload in workloads::others() {
        let log = Log::write(&cluster, workload);
        measurements.extend(log.through_sql());
        if log.workload.rows_per_transaction == 1 {
            measurements.extend(log.through_recvlogical(4.0));
        }
        log.remove();
    }
    let wide = start(ClusterBuilder::untuned("decoder").copy_of(seeds.with_leaves(MANY_LEAVES)));
    measurements.extend(Log::write(&wide, workloads::over_leaves_of_meter(MANY_LEAVES)).through_sql());
    measurements
}

fn start(builder: ClusterBuilder) -> Cluster {
    let cluster = builder.set("synchronous_commit", "off").set("autovacuum", "off").start();
    let directory = cluster.scratch_dir();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/benchmarks/plugin/nothing.c");
    let compiled =
        Command::new("cc").args(["-O2", "-shared", "-fPIC", source, "-o"]).arg(directory.join("nothing.so")).status();
    assert!(compiled.is_ok_and(|status| status.success()), "could not compile {source}");
    cluster.run(&format!("SET dynamic_library_path = '$libdir:{}'", directory.display()));
    cluster.run(
        "SELECT set_config(name, setting || ', nothing', false) FROM pg_settings WHERE name = 'output_plugin_libraries'",
    );
    cluster
}

fn is_installed(cluster: &Cluster, reader: Reader) -> bool {
    reader.plugin != WAL2JSON.plugin || cluster.major() == WAL2JSON_MAJOR
}

/// A workload's WAL, with a slot at its start for each plugin.
struct Log<'a> {
    cluster: &'a Cluster,
    workload: Workload,
    end: String,
}

impl<'a> Log<'a> {
    fn write(cluster: &'a Cluster, workload: Workload) -> Self {
        cluster.run(&workload.schema);
        cluster.run("CREATE PUBLICATION p FOR TABLE t");
        let readers = [OURS, WAL2JSON, PGOUTPUT, NOTHING];
        for Reader { plugin, .. } in readers.into_iter().filter(|&reader| is_installed(cluster, reader)) {
            cluster.run(&format!("SELECT pg_create_logical_replication_slot('{plugin}', '{plugin}')"));
        }
        workload.write(cluster);
        let end = cluster.value("SELECT pg_current_wal_insert_lsn()");
        cluster.run("CHECKPOINT");
        Self { cluster, workload, end }
    }

    fn remove(self) {
        self.cluster.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
        self.cluster.run("DROP PUBLICATION p; DROP TABLE t");
    }

    /// In rows a second, so that a ratio is how many times as fast ours is.
    fn compare(&self, path: &str, ours: f64, peer: &str, theirs: f64) -> Measurement {
        let rows = f64::from(self.workload.rows);
        Measurement::new(format!("plugin, {path}: {}", self.workload.name), Unit::PerSecond, rows / ours)
            .against(peer, rows / theirs)
    }

    fn against_wal2json(&self, path: &str, ours: f64, theirs: f64, target: f64) -> Option<Measurement> {
        (theirs > 0.0).then(|| self.compare(path, ours, "wal2json", theirs).target(Target::RatioAtLeast(target)))
    }

    fn peek(&self, Reader { plugin, options }: Reader) -> String {
        let options: String = options.iter().map(|(name, value)| format!(", '{name}', '{value}'")).collect();
        format!("pg_logical_slot_peek_binary_changes('{plugin}', '{}', NULL{options})", self.end)
    }

    /// In the backend's CPU time, which leaves out waiting for the disk when the result spills.
    fn through_sql(&self) -> Vec<Measurement> {
        let (backend, rows) = (Process(self.cluster.number("SELECT pg_backend_pid()")), self.workload.rows);
        let length = self.cluster.value(&format!(
            "SELECT round(avg(length(data))) FROM {} WHERE length(data) > {BOUNDARY_LINE_BYTES}",
            self.peek(OURS)
        ));
        let blank_lines = Reader { options: &[("length", &length)], ..NOTHING };
        let time = |reader: Reader| {
            let decode = || {
                let lines = self.cluster.count(&self.peek(reader));
                assert!(reader == NOTHING || lines > rows.into(), "{} gave {lines} lines", reader.plugin);
            };
            if is_installed(self.cluster, reader) { backend.cpu_seconds_during(decode) } else { 0.0 }
        };
        let readers =
            [OURS, OURS_BY_DEFAULT, WAL2JSON, PGOUTPUT, NOTHING, blank_lines].map(|reader| move || time(reader));
        let [ours, by_default, wal2json, pgoutput, nothing, blank_lines] =
            side_by_side(SQL_ROUNDS, readers.each_ref().map(|reader| reader as &dyn Fn() -> f64));
        let mut measurements =
            Vec::from_iter((wal2json > 0.0).then(|| self.compare("SQL", ours, "wal2json", wal2json)));
        measurements.extend([
            self.compare("SQL", ours, "pgoutput", pgoutput),
            self.compare("SQL", ours, "blank lines as long", blank_lines)
                .target(Target::RatioAtLeast(LEAST_SHARE_OF_BLANK_LINES)),
            self.compare("SQL", ours, "doing nothing", nothing),
            self.compare("SQL, default options", by_default, "format-version=2", ours)
                .target(Target::RatioAtLeast(LEAST_DEFAULT_SPEED)),
        ]);
        measurements
    }

    /// `target` is that with `batch`.
    fn through_recvlogical(&self, target: f64) -> Vec<Measurement> {
        let receive = |reader| if is_installed(self.cluster, reader) { self.receive(reader) } else { 0.0 };
        let whole = |reader| Reader { options: &FORMAT_1[..1], ..reader };
        let readers = [
            OURS_BATCHED,
            OURS,
            WAL2JSON,
            PGOUTPUT,
            OURS_IN_FORMAT_1,
            WAL2JSON_IN_FORMAT_1,
            whole(OURS),
            whole(WAL2JSON),
        ]
        .map(|reader| move || receive(reader));
        let [batched, plain, wal2json, pgoutput, chunks, their_chunks, whole, their_whole] =
            side_by_side(STREAM_ROUNDS, readers.each_ref().map(|reader| reader as &dyn Fn() -> f64));
        let measurements = [
            self.against_wal2json("pg_recvlogical with batch", batched, wal2json, target),
            Some(self.compare("pg_recvlogical with batch", batched, "pgoutput", pgoutput)),
            self.against_wal2json("pg_recvlogical", plain, wal2json, 2.0),
            Some(self.compare("pg_recvlogical", plain, "pgoutput", pgoutput)),
            self.against_wal2json("pg_recvlogical with batch, format 1 in chunks", chunks, their_chunks, target),
            self.against_wal2json("pg_recvlogical, format 1", whole, their_whole, 2.0),
        ];
        measurements.into_iter().flatten().collect()
    }

    /// Into a file, without waiting for the disk.
    fn receive(&self, reader: Reader) -> f64 {
        self.cluster.run(&format!("SELECT pg_copy_logical_replication_slot('{}', 'copy')", reader.plugin));
        let mut arguments = vec![format!("--endpos={}", self.end)];
        arguments.extend(reader.options.iter().map(|(name, value)| format!("--option={name}={value}")));
        let fixed =
            ["--dbname=postgres", "--slot=copy", "--start", "--no-loop", "--fsync-interval=0", "--file=received"];
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).chain(fixed).collect();
        let time = seconds(|| drop(self.cluster.run_program("pg_recvlogical", &arguments)));
        fs::remove_file(self.cluster.scratch_dir().join("received")).expect("pg_recvlogical wrote its file");
        self.cluster.wait_until("NOT active FROM pg_replication_slots WHERE slot_name = 'copy'");
        self.cluster.run("SELECT pg_drop_replication_slot('copy')");
        time
    }
}
