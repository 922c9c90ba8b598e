//! This checkout's private copy of each PostgreSQL version, made by `scripts/stage.sh`.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{env, fs};

use crate::process::{run, server_user_command, server_user_temp_dir, try_run};

pub fn major_under_test() -> u32 {
    env::var("PARTREP_PG").map_or(15, |major| major.parse().expect("PARTREP_PG is a number"))
}

/// The version for a test that only some versions can run: the one under test if it is among
/// `majors`, and otherwise one that `make test` installs by default. No test is ever skipped.
pub fn major_among(majors: impl RangeBounds<u32>) -> u32 {
    let candidates = [major_under_test(), 18, 15];
    candidates.into_iter().find(|major| majors.contains(major)).expect("a range that includes 15 or 18")
}

pub struct Server {
    pub major: u32,
    pub bin_dir: PathBuf,
    /// Whether this build loads only the plugins listed in `output_plugin_libraries`.
    pub restricts_output_plugins: bool,
    extension_build: OnceLock<Result<String, String>>,
    making_template: Mutex<()>,
}

impl Server {
    pub fn get(major: u32) -> Arc<Self> {
        type Slot = Arc<OnceLock<Arc<Server>>>;
        static SLOTS: Mutex<BTreeMap<u32, Slot>> = Mutex::new(BTreeMap::new());
        // Each version has its own `OnceLock`, so that installing one does not hold up the tests of another.
        let slot = SLOTS.lock().expect("never poisoned").entry(major).or_default().clone();
        slot.get_or_init(|| Arc::new(Self::stage(major))).clone()
    }

    fn stage(major: u32) -> Self {
        let bin_dir = PathBuf::from(run(&mut stage_script(major)).trim());
        let settings = run(server_user_command(bin_dir.join("postgres")).arg("--describe-config"));
        Self {
            major,
            bin_dir,
            restricts_output_plugins: settings.contains("output_plugin_libraries"),
            extension_build: OnceLock::new(),
            making_template: Mutex::new(()),
        }
    }

    pub fn install_extension(&self) {
        let installed = env::var("PARTREP_INSTALLED").unwrap_or_default();
        if installed.split_whitespace().any(|major| major.parse() == Ok(self.major)) {
            return;
        }
        let build = || try_run(stage_script(self.major).arg("--with-extension"));
        if let Err(failure) = self.extension_build.get_or_init(build) {
            panic!("{failure}");
        }
    }

    pub fn command(&self, program: &str) -> Command {
        server_user_command(self.bin_dir.join(program))
    }

    /// The parent of the clusters' directories: the server's private copy, which its user can read.
    pub fn scratch_dir(&self) -> &Path {
        self.bin_dir.parent().expect("the stage holds bin")
    }

    /// A data directory to copy, which is much faster than running initdb for each cluster.
    pub fn template(&self, encoding: &str) -> PathBuf {
        let _one_at_a_time = self.making_template.lock().unwrap_or_else(PoisonError::into_inner);
        let template = self.scratch_dir().join("templates").join(encoding);
        if !template.exists() {
            let temporary = server_user_temp_dir(self.scratch_dir());
            let data_dir = temporary.path().join("data");
            run(self
                .command("initdb")
                .args(["--username=postgres", "--auth=trust", "--no-locale", "--no-sync"])
                .args(["--encoding", encoding])
                .arg(&data_dir));
            // Most of the first WAL segment is zeros, which then need not be copied.
            run(server_user_command("fallocate")
                .arg("--dig-holes")
                .arg(data_dir.join("pg_wal/000000010000000000000001")));
            // Another test process may have made the same template in the meantime.
            if let Err(error) = fs::rename(&data_dir, &template) {
                assert!(template.exists(), "could not create {template:?}: {error}");
            }
        }
        template
    }
}

fn stage_script(major: u32) -> Command {
    let profile = env::var("PARTREP_PROFILE").unwrap_or_else(|_| "debug".into());
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/stage.sh"));
    command.arg(major.to_string()).arg(profile);
    command
}
