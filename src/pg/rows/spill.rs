//! A temporary file of the server, which obeys `temp_file_limit` and is removed after a crash.

use partrep_core::copy::File;
use pgrx::pg_sys;

use crate::pg::error::in_drop;
use crate::pg::raise;

/// `maintenance_work_mem`, in bytes.
pub fn maintenance_memory() -> usize {
    // SAFETY: reads a global.
    unsafe { pg_sys::maintenance_work_mem }.unsigned_abs() as usize * 1024
}

/// It outlasts transactions, and is removed when dropped.
pub struct TemporaryFile(pg_sys::File);

impl TemporaryFile {
    pub fn create() -> Box<dyn File> {
        // SAFETY: raises if it cannot.
        Box::new(Self(unsafe { pg_sys::OpenTemporaryFile(true) }))
    }
}

fn check(verb: &str, done: i64, wanted: usize) {
    if done != wanted as i64 {
        let cause = if done < 0 { std::io::Error::last_os_error().to_string() } else { "the disk may be full".into() };
        raise(error!(INSUFFICIENT_RESOURCES, "could not {verb} a temporary file: {cause}"));
    }
}

impl File for TemporaryFile {
    fn read(&mut self, at: u64, into: &mut [u8]) {
        let (bytes, length) = (into.as_mut_ptr().cast(), into.len());
        // SAFETY: the file is open, and the buffer is that long.
        let done = unsafe { pg_sys::FileRead(self.0, bytes, length as _, at as _, pg_sys::PG_WAIT_EXTENSION) };
        check("read", done as i64, length);
    }

    fn write(&mut self, at: u64, from: &[u8]) {
        let (bytes, length) = (from.as_ptr().cast_mut().cast(), from.len());
        // SAFETY: the file is open, and the buffer is that long and only read.
        let done = unsafe { pg_sys::FileWrite(self.0, bytes, length as _, at as _, pg_sys::PG_WAIT_EXTENSION) };
        check("write", done as i64, length);
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        // SAFETY: closed only here.
        in_drop(|| unsafe { pg_sys::FileClose(self.0) });
    }
}
