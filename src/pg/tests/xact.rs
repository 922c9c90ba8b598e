//! Subtransactions and errors.

#[pgrx::pg_schema]
mod tests {
    use std::cell::Cell;

    use partrep_core::error::Error;
    use pgrx::{pg_sys, pg_test};

    use crate::pg::error::{allow_cancel, in_drop, notice, raise};
    use crate::pg::tests::support::{rows, sqlstate_of, value};
    use crate::pg::{spi, xact};

    struct OnDrop<F: FnMut()>(F);

    impl<F: FnMut()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0();
        }
    }

    fn request_cancel() {
        // SAFETY: sets the flags that the handler of SIGINT sets.
        unsafe { (pg_sys::QueryCancelPending, pg_sys::InterruptPending) = (1, 1) }
    }

    #[pg_test]
    fn an_error_undoes_only_its_subtransaction() {
        spi::execute("CREATE TABLE t (n int PRIMARY KEY)");
        let outer = xact::subtransaction(|| {
            spi::execute("INSERT INTO t VALUES (1)");
            let inner = xact::subtransaction(|| spi::execute("INSERT INTO t VALUES (2); INSERT INTO t VALUES (1)"));
            spi::execute("INSERT INTO t VALUES (3)");
            inner.unwrap_err()
        });
        let error = outer.unwrap();
        assert_eq!((error.sqlstate.as_str(), error.detail.as_deref()), ("23505", Some("Key (n)=(1) already exists.")));
        assert_eq!(rows("SELECT n FROM t ORDER BY n"), ["1", "3"]);
    }

    #[pg_test]
    fn an_error_keeps_its_fields_through_the_server() {
        let error = error!(LOCK_NOT_AVAILABLE, "100% é").detail("Detail.").hint("Hint.");
        assert_eq!(xact::subtransaction::<()>(|| raise(error.clone())), Err(error));
        // With RUST_BACKTRACE set, pgrx adds to the detail of an error that leaves a function.
        let Error { sqlstate, message, .. } = xact::subtransaction(|| rows("SELECT partrep.tree(NULL)")).unwrap_err();
        assert_eq!([sqlstate, message], ["22004", "argument \"relation\" cannot be null"]);
    }

    #[pg_test]
    fn an_error_of_the_server_runs_destructors() {
        let dropped = Cell::new(false);
        let divide = || {
            let _guard = OnDrop(|| dropped.set(true));
            value("SELECT 1 / 0")
        };
        assert_eq!(sqlstate_of(divide), "22012");
        assert!(dropped.get());
    }

    #[pg_test(error = "canceling statement due to user request")]
    fn a_subtransaction_does_not_catch_a_cancel() {
        let _ = xact::subtransaction(|| {
            request_cancel();
            allow_cancel();
        });
    }

    #[pg_test(error = "division by zero")]
    fn a_cancel_or_an_error_in_a_destructor_gives_way_to_the_first_error() {
        let _guard = OnDrop(|| {
            in_drop(|| {
                request_cancel();
                allow_cancel();
                raise(error!(INTERNAL_ERROR, "second"))
            })
        });
        value("SELECT 1 / 0");
    }

    #[pg_test(error = "the destructor ran")]
    fn a_cancel_during_a_notice_runs_destructors() {
        let dropped = Cell::new(false);
        let result = crate::pg::error::catch(|| {
            let _guard = OnDrop(|| dropped.set(true));
            request_cancel();
            notice(&Error::invalid("notice"));
        });
        assert!(result.is_err_and(|error| error.is("57014")) && dropped.get());
        // After `catch`, the transaction has to abort.
        raise(Error::invalid("the destructor ran"));
    }

    #[pg_test]
    fn a_temporary_context_is_freed() {
        let count = || value("SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'pg_partrep temporary'");
        assert_eq!(xact::temp_context(|| xact::temp_context(count)), "2");
        assert_eq!(sqlstate_of(|| xact::temp_context(|| value("SELECT 1 / 0"))), "22012");
        assert_eq!(count(), "0");
    }

    #[pg_test]
    fn a_read_only_transaction_is_not_writable() {
        xact::require_writable("this");
        spi::execute("SET LOCAL transaction_read_only = on");
        assert_eq!(sqlstate_of(|| xact::require_writable("this")), "25006");
    }
}
