//! Settings.

#[pgrx::pg_schema]
mod tests {
    use std::time::Duration;

    use pgrx::pg_test;

    use crate::pg::tests::support::{sqlstate_of, value};
    use crate::pg::{settings, spi};

    #[pg_test]
    fn settings_nest_and_are_restored_after_an_error() {
        let timeout = || settings::value("lock_timeout").unwrap();
        settings::with_lock_timeout(Duration::from_secs(2), || {
            assert_eq!(settings::with(&[("lock_timeout", "5")], timeout), "5");
            assert_eq!(sqlstate_of(|| settings::with(&[("lock_timeout", "7")], || value("SELECT 1 / 0"))), "22012");
            assert_eq!(sqlstate_of(|| settings::with(&[("lock_timeout", "7"), ("jit", "maybe")], || ())), "22023");
            assert_eq!(timeout(), "2000");
        });
        assert_eq!(timeout(), "0");
    }

    #[pg_test]
    fn pinned_output_does_not_depend_on_the_session() {
        spi::execute(
            "CREATE TABLE t (); SET TimeZone = 'Etc/GMT+3'; SET DateStyle = German; SET IntervalStyle = iso_8601;
         SET extra_float_digits = -5; SET bytea_output = escape; SET quote_all_identifiers = on",
        );
        let sql = r"SELECT concat_ws('|', to_timestamp(0), interval '1 day', 1 / 3::float8, 'a'::bytea, 'public.t'::regclass)";
        assert_eq!(settings::pinned(|| value(sql)), r"1970-01-01 00:00:00+00|1 day|0.3333333333333333|\x61|public.t");
        assert_eq!(value(sql), r#"31.12.1969 21:00:00 -03|P1D|0.3333333333|a|"t""#);
    }

    #[pg_test]
    fn our_settings_have_units_ranges_and_a_reserved_prefix() {
        spi::execute("SET partrep.publisher_timeout = '2s'");
        assert_eq!(settings::publisher_timeout(), Duration::from_secs(2));
        assert_eq!(sqlstate_of(|| spi::execute("SET partrep.publisher_timeout = 0")), "22023");
        assert_eq!(sqlstate_of(|| spi::execute("SET partrep.misspelled = 1")), "42602");
        assert_eq!(settings::value("partrep.misspelled"), None);
    }
}
