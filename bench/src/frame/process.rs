//! A server process's use of CPU and memory, from /proc.

use std::fs;

/// A process by its pid. Reading one that has ended panics: a restart would spoil the figures.
pub struct Process(pub i64);

impl Process {
    pub fn cpu_seconds(&self) -> f64 {
        // schedstat counts nanoseconds, where stat counts ticks of 10 ms.
        first_number(&self.read("schedstat")) / 1e9
    }

    /// The CPU time that this process uses while `action` runs.
    pub fn cpu_seconds_during(&self, action: impl FnOnce()) -> f64 {
        let before = self.cpu_seconds();
        action();
        self.cpu_seconds() - before
    }

    /// Resident memory without shared buffers and mapped files, which grow as they are touched.
    pub fn private_bytes(&self) -> f64 {
        self.private_bytes_if_running().expect("a running process")
    }

    pub fn private_bytes_if_running(&self) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")).map(|kilobytes| first_number(kilobytes) * 1024.0)
    }

    fn read(&self, file: &str) -> String {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("could not read {path}: {error}"))
    }
}

fn first_number(text: &str) -> f64 {
    let word = text.split_whitespace().next();
    word.and_then(|word| word.parse().ok()).expect("a number")
}
