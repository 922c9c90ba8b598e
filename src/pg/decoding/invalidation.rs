//! Collects cache invalidations. The server's callbacks can fire at any time and cannot be removed,
//! so they only record what changed, and only while a `Listener` exists.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use partrep_core::model::Oid;
use partrep_core::wire::output::CommandId;
use pgrx::pg_sys::{self, Datum, SysCacheIdentifier};

use super::running;
use crate::pg::current_command;

/// Between transactions, invalidations of more tables than this count as one of everything.
const MOST_TABLES_WHILE_IDLE: usize = 1024;

/// A schema, type, function or publication can change without invalidating the tables that use it.
const WATCHED_CACHES: [SysCacheIdentifier::Type; 7] = {
    use SysCacheIdentifier::*;
    [NAMESPACEOID, TYPEOID, ENUMOID, PROCOID, PUBLICATIONOID, PUBLICATIONRELMAP, PUBLICATIONNAMESPACEMAP]
};

#[derive(Default)]
pub struct Invalidations {
    /// Within a transaction this is complete, also if `everything` is set. It may repeat a table.
    pub tables: Vec<Oid>,
    pub everything: bool,
    /// Those that came from the transaction which is being decoded.
    pub commands: Vec<Commands>,
}

/// What some commands in a row have touched.
pub struct Commands {
    /// In a block, unless it is known to have committed.
    pub subtransaction: Option<u32>,
    /// The command after the last.
    pub until: CommandId,
    pub tables: Vec<Oid>,
    pub has_schemas: bool,
}

struct Pending {
    invalidations: Invalidations,
    /// The latest listener's number. After an error, a listener may be dropped after the next has started.
    listener: u64,
    listening: bool,
    in_transaction: bool,
    in_block: bool,
}

static PENDING: Mutex<Pending> = Mutex::new(Pending {
    invalidations: Invalidations { tables: Vec::new(), everything: false, commands: Vec::new() },
    listener: 0,
    listening: false,
    in_transaction: false,
    in_block: false,
});
static HAS_PENDING: AtomicBool = AtomicBool::new(false);

fn pending() -> MutexGuard<'static, Pending> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn record(table: Option<Oid>, is_schema: bool) {
    let mut pending = pending();
    if pending.listening {
        match table.filter(|_| pending.in_transaction || pending.invalidations.tables.len() < MOST_TABLES_WHILE_IDLE) {
            Some(table) => pending.invalidations.tables.push(table),
            None => pending.invalidations.everything = true,
        }
        if pending.in_transaction && running::has_catalogs() {
            let (subtransaction, until) =
                (running::current_subtransaction().filter(|_| pending.in_block), current_command());
            let all = &mut pending.invalidations.commands;
            let earlier = all.pop_if(|last| last.subtransaction == subtransaction);
            let (mut tables, has_schemas) = earlier.map(|it| (it.tables, it.has_schemas)).unwrap_or_default();
            tables.extend(table);
            all.push(Commands { subtransaction, until, tables, has_schemas: has_schemas || is_schema });
        }
        HAS_PENDING.store(true, Relaxed);
    }
}

extern "C-unwind" fn table_changed(_: Datum, table: pg_sys::Oid) {
    record((table != pg_sys::InvalidOid).then(|| table.into()), false);
}

extern "C-unwind" fn catalog_changed(_: Datum, cache: c_int, _: u32) {
    record(None, cache == SysCacheIdentifier::NAMESPACEOID as c_int);
}

pub struct Listener(u64);

impl Listener {
    pub fn start() -> Self {
        static REGISTER: Once = Once::new();
        // SAFETY: the callbacks only read the server's globals, and do not panic.
        REGISTER.call_once(|| unsafe {
            pg_sys::CacheRegisterRelcacheCallback(Some(table_changed), Datum::null());
            for cache in WATCHED_CACHES {
                pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(catalog_changed), Datum::null());
            }
        });
        let mut pending = pending();
        let listener = pending.listener + 1;
        *pending = Pending {
            invalidations: Invalidations::default(),
            listener,
            listening: true,
            in_transaction: false,
            in_block: false,
        };
        Self(listener)
    }

    pub fn enter_transaction(&self, is_block: bool) {
        let mut pending = pending();
        (pending.in_transaction, pending.in_block) = (true, is_block);
    }

    pub fn leave_transaction(&self) {
        pending().in_transaction = false;
    }

    pub fn has_news(&self) -> bool {
        HAS_PENDING.load(Relaxed)
    }

    /// What has changed since the last call.
    #[inline]
    pub fn take(&self) -> Option<Invalidations> {
        HAS_PENDING.load(Relaxed).then(|| {
            HAS_PENDING.store(false, Relaxed);
            std::mem::take(&mut pending().invalidations)
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut pending = pending();
        if pending.listener == self.0 {
            (pending.listening, pending.invalidations) = (false, Invalidations::default());
        }
    }
}
