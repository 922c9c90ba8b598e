//! Notes which catalog entries have changed. The server's callbacks can fire at any time and cannot
//! be removed, so they only leave a note, and only while someone listens.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use partrep_core::model::Oid;
use pgrx::pg_sys::{self, Datum, SysCacheIdentifier};

/// Between transactions, more tables than this count as everything.
const MOST_IDLE_NOTES: usize = 1024;

/// Names, types, defaults and membership can change with no word about the tables that use them.
const WATCHED_CACHES: [SysCacheIdentifier::Type; 7] = [
    SysCacheIdentifier::NAMESPACEOID,
    SysCacheIdentifier::TYPEOID,
    SysCacheIdentifier::ENUMOID,
    SysCacheIdentifier::PROCOID,
    SysCacheIdentifier::PUBLICATIONOID,
    SysCacheIdentifier::PUBLICATIONRELMAP,
    SysCacheIdentifier::PUBLICATIONNAMESPACEMAP,
];

#[derive(Default)]
pub struct Invalidations {
    /// Within a transaction this is complete, also if `everything` is set. It may repeat a table.
    pub tables: Vec<Oid>,
    pub everything: bool,
}

struct Inbox {
    stale: Invalidations,
    /// The latest listener's number. One that failed may be dropped after the next has started.
    listener: u64,
    listening: bool,
    in_transaction: bool,
}

static INBOX: Mutex<Inbox> = Mutex::new(Inbox {
    stale: Invalidations { tables: Vec::new(), everything: false },
    listener: 0,
    listening: false,
    in_transaction: false,
});
static HAS_NOTES: AtomicBool = AtomicBool::new(false);

fn inbox() -> MutexGuard<'static, Inbox> {
    INBOX.lock().unwrap_or_else(PoisonError::into_inner)
}

fn note(table: Option<Oid>) {
    let mut inbox = inbox();
    if inbox.listening {
        match table.filter(|_| inbox.in_transaction || inbox.stale.tables.len() < MOST_IDLE_NOTES) {
            Some(table) => inbox.stale.tables.push(table),
            None => inbox.stale.everything = true,
        }
        HAS_NOTES.store(true, Relaxed);
    }
}

extern "C-unwind" fn table_changed(_: Datum, table: pg_sys::Oid) {
    note((table != pg_sys::InvalidOid).then(|| table.into()));
}

extern "C-unwind" fn catalog_changed(_: Datum, _: c_int, _: u32) {
    note(None);
}

pub struct Listener(u64);

impl Listener {
    pub fn start() -> Self {
        static REGISTER: Once = Once::new();
        // SAFETY: the callbacks call nothing of the server's, and do not panic.
        REGISTER.call_once(|| unsafe {
            pg_sys::CacheRegisterRelcacheCallback(Some(table_changed), Datum::null());
            for cache in WATCHED_CACHES {
                pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(catalog_changed), Datum::null());
            }
        });
        let mut inbox = inbox();
        let listener = inbox.listener + 1;
        *inbox = Inbox { stale: Invalidations::default(), listener, listening: true, in_transaction: false };
        Self(listener)
    }

    pub fn set_in_transaction(&self, in_transaction: bool) {
        inbox().in_transaction = in_transaction;
    }

    /// What has changed since the last call.
    #[inline]
    pub fn take(&self) -> Option<Invalidations> {
        HAS_NOTES.load(Relaxed).then(|| {
            HAS_NOTES.store(false, Relaxed);
            std::mem::take(&mut inbox().stale)
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut inbox = inbox();
        if inbox.listener == self.0 {
            (inbox.listening, inbox.stale) = (false, Invalidations::default());
        }
    }
}
