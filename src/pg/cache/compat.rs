//! Where the catalogs differ between major versions.

use pgrx::pg_sys;

#[cfg(feature = "pg18")]
pub(super) fn publishes_generated_columns(publication: &pg_sys::FormData_pg_publication) -> bool {
    publication.pubgencols as u8 == b's'
}

#[cfg(not(feature = "pg18"))]
pub(super) fn publishes_generated_columns(_: &pg_sys::FormData_pg_publication) -> bool {
    false
}
