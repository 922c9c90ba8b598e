//! Rights, and acting as another role.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_test;

    use crate::pg::tests::support::{sqlstate_of, value};
    use crate::pg::{relation, role, settings, spi};

    #[pg_test]
    fn inheriting_a_role_differs_from_becoming_it() {
        spi::execute("CREATE ROLE team; CREATE ROLE heir IN ROLE team; CREATE ROLE guest NOINHERIT IN ROLE team");
        spi::execute("CREATE SCHEMA shared; GRANT USAGE ON SCHEMA shared TO team");
        let ([team, heir, guest], schema) =
            (["team", "heir", "guest"].map(role::named), relation::schema_named("shared").unwrap());
        assert!(role::has_rights_of(heir, team) && !role::has_rights_of(guest, team));
        assert!(role::can_become(guest, team) && !role::can_become(team, guest));
        assert!(role::may_use(heir, schema) && !role::may_use(guest, schema) && !role::may_create_in(heir, schema));
        assert!(role::is_superuser(role::current()) && !role::is_superuser(team));
        assert_eq!(sqlstate_of(|| role::named("nobody_at_all")), "42704");
    }

    #[pg_test]
    fn code_that_runs_as_a_role_has_only_its_rights() {
        spi::execute("CREATE ROLE limited; CREATE TABLE secret AS SELECT 1 n");
        let (caller, limited) = (role::current(), role::named("limited"));
        assert_eq!(role::run_as(limited, || value("SELECT current_user")), "limited");
        for sql in ["TABLE public.secret", "RESET ROLE", "RESET SESSION AUTHORIZATION", "CREATE TEMP TABLE t ()"] {
            assert_eq!(sqlstate_of(|| role::run_as(limited, || spi::execute(sql))), "42501", "{sql}");
            assert_eq!(role::current(), caller);
        }
        assert_eq!(role::run_as(limited, || role::as_superuser(|| value("TABLE public.secret"))), "1");
    }

    #[pg_test]
    fn what_a_role_sets_is_undone() {
        spi::execute("CREATE ROLE setter");
        let before = settings::value("search_path");
        role::run_as(role::named("setter"), || spi::execute("SET search_path = elsewhere"));
        assert_eq!(settings::value("search_path"), before);
    }
}
