//! Locks, as `pg_locks` shows them. The cluster tests have processes compete for them.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_test;

    use crate::pg::lock::{self, Excluding, Purpose, SessionLock};
    use crate::pg::spi;
    use crate::pg::tests::support::{oid, rows, sqlstate_of, value};

    fn modes(condition: &str) -> Vec<String> {
        rows(&format!("SELECT mode FROM pg_locks WHERE pid = pg_backend_pid() AND {condition} ORDER BY 1"))
    }

    #[pg_test]
    fn each_purpose_has_its_own_lock_out_of_reach_of_sql() {
        lock::shared(Purpose::Trees, 1);
        lock::exclusive(Purpose::Report, 1);
        assert!(lock::try_exclusive(Purpose::History, 1));
        assert_eq!(modes("locktype = 'advisory' AND objsubid > 2"), ["ExclusiveLock", "ExclusiveLock", "ShareLock"]);
    }

    #[pg_test]
    fn only_a_session_lock_outlasts_an_abort() {
        let mut session_lock = None;
        sqlstate_of(|| {
            lock::shared(Purpose::Trees, 2);
            session_lock = SessionLock::try_acquire(Purpose::Worker, 2);
            value("SELECT 1 / 0")
        });
        assert_eq!(modes("locktype = 'advisory'"), ["ExclusiveLock"]);
        drop(session_lock);
        assert_eq!(modes("locktype = 'advisory'"), [""; 0]);
    }

    #[pg_test]
    fn an_error_releases_a_session_lock() {
        let sqlstate = sqlstate_of(|| {
            let _lock = SessionLock::acquire(Purpose::Worker, 3);
            assert_eq!(modes("locktype = 'advisory'"), ["ExclusiveLock"]);
            value("SELECT 1 / 0")
        });
        assert_eq!(sqlstate, "22012");
        assert_eq!(modes("locktype = 'advisory'"), [""; 0]);
    }

    #[pg_test]
    fn a_table_lock_can_be_released_early() {
        spi::execute("CREATE TABLE t ()");
        let table = oid("t");
        let held = || modes(&format!("relation = {table} AND mode <> 'AccessExclusiveLock'"));
        lock::table(table, Excluding::Writers);
        assert_eq!(held(), ["ShareRowExclusiveLock"]);
        assert!(!lock::is_awaited(table, Excluding::Writers));
        lock::unlock_table(table, Excluding::Writers);
        assert_eq!(held(), [""; 0]);
    }
}
