//! How a cluster is configured before its first start.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::cluster::Cluster;
use crate::process::run;
use crate::server::{Server, major_under_test};
use crate::session::quote_literal;
use crate::variant::{Source, Variant};
use crate::wait::from_environment;

/// What logical replication needs. Everything else is PostgreSQL's default.
const REQUIRED_SETTINGS: &[(&str, &str)] = &[
    ("listen_addresses", "127.0.0.1"),
    ("unix_socket_directories", ""),
    ("wal_level", "logical"),
    ("max_replication_slots", "20"),
    ("max_wal_senders", "20"),
    ("max_logical_replication_workers", "12"),
    ("max_worker_processes", "24"),
    ("log_line_prefix", "%m [%p] %b: "),
];

/// These make a cluster small and quick to react. Its data survives a crash of the server, but not of the machine.
const TEST_SETTINGS: &[(&str, &str)] = &[
    ("fsync", "off"),
    ("shared_buffers", "16MB"),
    ("max_connections", "40"),
    ("jit", "off"),
    ("wal_writer_delay", "10ms"),
    ("wal_retrieve_retry_interval", "50ms"),
    ("partrep.poll_interval", "50"),
];

#[derive(Clone)]
pub struct ClusterBuilder {
    name: String,
    major: u32,
    encoding: String,
    preload: bool,
    /// A data directory to copy in place of a fresh one.
    original: Option<PathBuf>,
    settings: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
}

impl ClusterBuilder {
    /// A cluster tuned for tests. The name labels its errors and its log.
    pub fn new(name: &str) -> Self {
        let fast_apply = if from_environment("PARTREP_FAST_APPLY", 0) == 1 { "on" } else { "off" };
        Self::untuned(name).set_all(TEST_SETTINGS).set("partrep.fast_apply", fast_apply)
    }

    /// A cluster with PostgreSQL's and the extension's own defaults, for benchmarks.
    pub fn untuned(name: &str) -> Self {
        Self {
            name: name.into(),
            major: major_under_test(),
            encoding: "UTF8".into(),
            preload: false,
            original: None,
            settings: BTreeMap::new(),
            environment: BTreeMap::new(),
        }
        .set_all(REQUIRED_SETTINGS)
    }

    /// Runs this version instead of the one under test. The extension cannot be installed on 13 or 14.
    pub fn major(mut self, major: u32) -> Self {
        self.major = major;
        self
    }

    pub fn encoding(mut self, encoding: &str) -> Self {
        self.encoding = encoding.into();
        self
    }

    /// Starts from a copy of the data of `original`. This stops `original`, and leaves it stopped.
    pub fn copy_of(mut self, original: &Cluster) -> Self {
        original.stop();
        self.original = Some(original.data_dir());
        self.major(original.major())
    }

    /// A physical standby of `primary`, which keeps running.
    pub fn standby_of(mut self, primary: &Cluster) -> Self {
        let backup = primary.scratch_dir().join("backup");
        let arguments = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--pgdata"];
        run(primary.command("pg_basebackup").args(arguments).arg(&backup));
        self.original = Some(backup);
        self.major(primary.major())
    }

    /// Puts pg_partrep in `shared_preload_libraries`.
    pub fn preload(mut self) -> Self {
        self.preload = true;
        self.set("shared_preload_libraries", "pg_partrep")
    }

    /// Preloads, unless the variant is the one without, or this version cannot have the extension.
    pub fn preload_for(self, variant: Variant) -> Self {
        if variant.source == Source::Polling || self.major < 15 { self } else { self.preload() }
    }

    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.insert(name.to_lowercase(), value.into());
        self
    }

    pub fn set_all(self, settings: &[(&str, &str)]) -> Self {
        settings.iter().fold(self, |builder, (name, value)| builder.set(name, value))
    }

    /// Sets an environment variable for the server's processes.
    pub fn environment(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    pub fn start(mut self) -> Cluster {
        let server = Server::get(self.major);
        if self.preload {
            server.install_extension();
        }
        if server.restricts_output_plugins {
            self.settings
                .entry("output_plugin_libraries".into())
                .or_insert_with(|| "pgoutput, test_decoding, wal2json, pg_partrep".into());
        }
        let configuration: String =
            self.settings.iter().map(|(name, value)| format!("{name} = {}\n", quote_literal(value))).collect();
        let template = self.original.unwrap_or_else(|| server.template(&self.encoding));
        Cluster::from_template(&self.name, server, &template, &configuration, self.environment)
    }
}
