//! One running server, which is stopped and deleted on drop.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, thread};

use tempfile::TempDir;

use crate::builder::ClusterBuilder;
use crate::port::Port;
use crate::process::{run, server_user_command, server_user_temp_dir, try_run};
use crate::server::Server;
use crate::session::Session;
use crate::wait::{from_environment, wait_for};

/// Dereferences to a superuser's [`Session`] in the database `postgres`.
pub struct Cluster {
    name: String,
    server: Arc<Server>,
    environment: BTreeMap<String, String>,
    session: Session,
    postmaster: Mutex<Option<Child>>,
    port: Port,
    directory: TempDir,
}

impl Cluster {
    /// Starts a cluster with the default test settings; [`ClusterBuilder`] has the options.
    pub fn new(name: &str) -> Self {
        ClusterBuilder::new(name).start()
    }

    pub(crate) fn from_template(
        name: &str,
        server: Arc<Server>,
        template: &Path,
        configuration: &str,
        environment: BTreeMap<String, String>,
    ) -> Self {
        let port = Port::claim();
        let cluster = Self {
            name: name.into(),
            session: Session::new(name, port.number, "postgres", "postgres"),
            postmaster: Mutex::new(None),
            directory: server_user_temp_dir(
                &env::var_os("PARTREP_CLUSTER_DIR").map_or(server.scratch_dir().into(), PathBuf::from),
            ),
            environment,
            port,
            server,
        };
        run(server_user_command("cp").arg("-a").arg(template).arg(cluster.data_dir()));
        let mut file = open_for_append(&cluster.data_dir().join("postgresql.conf"));
        writeln!(file, "{configuration}port = {}", cluster.port()).expect("a writable data directory");
        cluster.start();
        cluster
    }

    pub fn major(&self) -> u32 {
        self.server.major
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn conninfo(&self) -> String {
        format!("host=127.0.0.1 port={} user=postgres dbname=postgres", self.port())
    }

    pub fn bin_dir(&self) -> &Path {
        &self.server.bin_dir
    }

    /// A directory that the server's user can write to, deleted with the cluster.
    pub fn scratch_dir(&self) -> &Path {
        self.directory.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch_dir().join("data")
    }

    /// A command for one of this version's programs, such as pg_dump, that connects to this cluster.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.server.command(program);
        command
            .current_dir(self.scratch_dir())
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.port().to_string())
            .env("PGUSER", "postgres")
            .env("PGDATABASE", "postgres");
        command
    }

    /// Runs a [`command`](Self::command), which must succeed, and returns its standard output.
    #[track_caller]
    pub fn run_program(&self, program: &str, arguments: &[&str]) -> String {
        run(self.command(program).args(arguments))
    }

    /// The same, with all that it has printed if it fails.
    pub fn try_program(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        try_run(self.command(program).args(arguments))
    }

    pub fn new_session(&self) -> Session {
        self.new_session_as("postgres", "postgres")
    }

    pub fn new_session_as(&self, user: &str, database: &str) -> Session {
        Session::new(&self.name, self.port(), user, database)
    }

    #[track_caller]
    pub fn create_extension(&self) {
        self.server.install_extension();
        self.run("CREATE EXTENSION IF NOT EXISTS pg_partrep");
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(&format!("the {} to log {text:?}", self.name), || {
            self.log().contains(text).then_some(()).ok_or_else(|| "no such line".into())
        });
    }

    /// Starts the server again after [`stop`](Self::stop) or [`crash`](Self::crash).
    pub fn start(&self) {
        let mut postmaster = self.postmaster();
        assert!(postmaster.is_none(), "the {} is already running", self.name);
        let mut command = self.server.command("postgres");
        command.arg("-D").arg(self.data_dir()).envs(&self.environment);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(open_for_append(&self.log_path()));
        let child = postmaster.insert(command.spawn().expect("postgres can be run"));
        wait_for(&format!("the {} to start", self.name), || {
            if let Ok(Some(status)) = child.try_wait() {
                panic!("the {} did not start: {status}", self.name);
            }
            self.session.connect()
        });
    }

    /// A fast shutdown.
    pub fn stop(&self) {
        self.end_postmaster("INT");
    }

    /// An immediate shutdown, so that the next start has to recover from WAL.
    pub fn crash(&self) {
        self.end_postmaster("QUIT");
    }

    /// Runs pg_upgrade from `old` into this cluster, which must be empty. `old` is left stopped.
    pub fn upgrade_from(&self, old: &Cluster) {
        let has_checksums = |cluster: &Cluster| cluster.value("SHOW data_checksums") == "on";
        let must_drop_checksums = has_checksums(self) && !has_checksums(old);
        old.stop();
        self.stop();
        if must_drop_checksums {
            run(self.command("pg_checksums").args(["--disable", "--no-sync"]).arg(self.data_dir()));
        }
        let mut upgrade = self.command("pg_upgrade");
        upgrade.env_remove("PGHOST").args(["--no-sync", "--username=postgres", "--socketdir"]).arg(self.scratch_dir());
        upgrade.arg("--old-bindir").arg(old.bin_dir()).arg("--old-datadir").arg(old.data_dir());
        run(upgrade.arg("--new-bindir").arg(self.bin_dir()).arg("--new-datadir").arg(self.data_dir()));
        self.start();
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    fn end_postmaster(&self, signal: &str) {
        self.session.disconnect();
        let Some(mut child) = self.postmaster().take() else {
            return;
        };
        // If the postmaster has already exited, its pid may now belong to another process.
        if matches!(child.try_wait(), Ok(None)) {
            let pid = child.id().to_string();
            if try_run(self.server.command("pg_ctl").args(["kill", signal, &pid])).is_err() {
                let _ = child.kill();
            }
            let _ = child.wait();
        }
    }

    fn postmaster(&self) -> MutexGuard<'_, Option<Child>> {
        self.postmaster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log_path(&self) -> PathBuf {
        self.scratch_dir().join("server.log")
    }

    fn print_log_tail(&self) {
        let count = from_environment("PARTREP_LOG_LINES", 40) as usize;
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(count)..].join("\n");
        eprintln!("---- log of the {} (PostgreSQL {})\n{tail}", self.name, self.major());
    }
}

impl Deref for Cluster {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // A server recovers from a crashed backend so quickly that a test could still pass.
        let log = self.log();
        let fault = ["signal 11", "signal 6"]
            .iter()
            .find_map(|signal| log.lines().find(|line| line.contains(&format!("terminated by {signal}"))));
        if thread::panicking() || fault.is_some() {
            self.print_log_tail();
        }
        self.crash();
        if let Some(line) = fault.filter(|_| !thread::panicking()) {
            panic!("a process of the {} crashed: {line}", self.name);
        }
    }
}

fn open_for_append(path: &Path) -> fs::File {
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.unwrap_or_else(|error| panic!("could not open {path:?}: {error}"))
}
