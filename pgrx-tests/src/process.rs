//! Running programs as a user that the server accepts.

use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

/// The uid and gid of `postgres` if the tests run as root, because the server refuses to run as root.
static SERVER_USER: LazyLock<Option<(u32, u32)>> =
    LazyLock::new(|| (id(&["-u"]) == 0).then(|| (id(&["-u", "postgres"]), id(&["-g", "postgres"]))));

fn id(arguments: &[&str]) -> u32 {
    let output = run(Command::new("id").args(arguments));
    output.trim().parse().expect("id prints a number")
}

/// A command that the caller's `PG*` variables and locale cannot influence.
pub fn server_user_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    // The checkout may be unreadable for that user.
    command.current_dir("/");
    if let Some((uid, gid)) = *SERVER_USER {
        command.uid(uid).gid(gid);
    }
    command
}

pub fn server_user_temp_dir(parent: &Path) -> TempDir {
    let directory = TempDir::with_prefix_in("cluster-", parent).expect("a temporary directory");
    if let Some((uid, gid)) = *SERVER_USER {
        chown(directory.path(), Some(uid), Some(gid)).expect("root can chown");
    }
    directory
}

/// Returns the standard output, or everything the command said if it failed.
pub fn try_run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("could not run {command:?}: {error}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() {
        return Ok(stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(format!("{command:?}: {}\n{stdout}{stderr}", output.status))
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    match try_run(command) {
        Ok(stdout) => stdout,
        Err(failure) => panic!("{failure}"),
    }
}
