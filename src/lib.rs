//! pg_partrep: keeps a logical replication subscriber's partition trees in step with its publisher.
//!
//! A module imports only from those listed before it.

#[macro_use]
extern crate partrep_core;

#[macro_use]
#[allow(unsafe_code)]
mod pg;

mod catalog;

mod state;

mod checks;

mod apply;

mod follow;

mod copy;

mod plugin;

mod api;

pgrx::extension_sql_file!("../sql/pg_partrep.sql", bootstrap);

#[pgrx::pg_guard]
extern "C-unwind" fn _PG_init() {
    // After an upgrade, the name wal2json can lead to a newer file than the one that the server has preloaded.
    if pg::settings::are_defined() {
        return;
    }
    pg::settings::define();
    follow::launcher::register_launcher();
    follow::watcher::register();
}

/// The hooks that `#[pg_test]` calls.
#[cfg(test)]
mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        vec!["fsync = off"]
    }
}
