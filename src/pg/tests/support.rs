//! What several tests need. Each test runs in a transaction that is rolled back.

use partrep_core::model::Oid;
use pgrx::pg_sys;

use crate::pg::{spi, xact};

pub fn rows(sql: &str) -> Vec<String> {
    spi::query_once(sql, &[])
}

#[track_caller]
pub fn value(sql: &str) -> String {
    let [value] = rows(sql).try_into().expect("exactly one value");
    value
}

pub fn oid(relation: &str) -> Oid {
    value(&format!("SELECT '{relation}'::regclass::oid")).parse().expect("an OID")
}

/// The SQLSTATE that `body` raises.
#[track_caller]
pub fn sqlstate_of<T>(body: impl FnOnce() -> T) -> String {
    xact::subtransaction(body).map(drop).expect_err("an error").sqlstate
}

/// Runs `body` as if the database and the client had this encoding. All in the catalogs that it reads must be ASCII.
pub fn in_encoding(encoding: pg_sys::pg_enc::Type, body: impl FnOnce()) {
    // SAFETY: changes only this process, which serves one test. Equal encodings need no conversion to be prepared.
    let switch = |encoding: i32| unsafe {
        pg_sys::SetDatabaseEncoding(encoding);
        pg_sys::SetClientEncoding(encoding);
    };
    // SAFETY: reads a global.
    let original = unsafe { pg_sys::GetDatabaseEncoding() };
    switch(encoding as i32);
    let result = xact::subtransaction(body);
    switch(original);
    assert_eq!(result, Ok(()));
}
