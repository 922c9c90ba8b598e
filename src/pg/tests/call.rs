//! Arguments and results of SQL functions.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_sys::pg_enc;
    use pgrx::{pg_extern, pg_test};

    use crate::pg::call::{Call, Text, required};
    use crate::pg::datum::Value;
    use crate::pg::tests::support::{in_encoding, rows, sqlstate_of, value};
    use crate::pg::{settings, spi};

    /// The text repeats over several rows and then changes, or is null. The setting is read as each row is made.
    #[pg_extern(sql = "CREATE FUNCTION tests.numbered(text, int) RETURNS TABLE (n bigint, label text, zone text[])
                   LANGUAGE c AS 'MODULE_PATHNAME', '@FUNCTION_NAME@';")]
    fn numbered(call: Call, label: Option<Text>, count: Option<i32>) {
        let Text(label) = required(label, "label");
        call.return_rows((0..required(count, "count")).map(|n| {
            let label = (n % 100 != 99).then(|| format!("{label}{}", n / 300));
            [Value::BigInt(n.into()), label.into(), Value::texts(settings::value("TimeZone"))]
        }));
    }

    #[pg_test]
    fn repeated_values_are_right_in_every_row() {
        let wrong = "label IS DISTINCT FROM CASE WHEN n % 100 <> 99 THEN 'a' || n / 300 END";
        let counts = format!(
            "SELECT count(DISTINCT n) || ' ' || count(*) FILTER (WHERE {wrong}) FROM tests.numbered('a', 1000)"
        );
        assert_eq!(value(&counts), "1000 0");
        assert_eq!(value("SELECT count(*) FROM tests.numbered('a', 0)"), "0");
    }

    #[pg_test]
    fn settings_are_pinned_during_a_call_only() {
        spi::execute("SET LOCAL TimeZone = 'Etc/GMT+3'");
        assert_eq!(rows("SELECT DISTINCT zone FROM tests.numbered('a', 300)"), ["{UTC}"]);
        assert_eq!(settings::value("TimeZone").unwrap(), "Etc/GMT+3");
        assert_eq!(sqlstate_of(|| rows("SELECT tests.numbered('a', NULL)")), "22004");
        assert_eq!(settings::value("TimeZone").unwrap(), "Etc/GMT+3");
    }

    #[pg_test]
    fn arguments_and_rows_are_in_the_database_encoding() {
        in_encoding(pg_enc::PG_LATIN1, || {
            assert_eq!(value("SELECT label || octet_length(label) FROM tests.numbered('é', 1)"), "é02");
        });
    }

    #[pg_test]
    fn entry_points_check_how_they_are_called() {
        assert_eq!(sqlstate_of(|| rows("SELECT partrep.on_event()")), "0A000");
        assert_eq!(sqlstate_of(|| spi::execute("CALL partrep.subscribe('sub', '', 'pub')")), "25001");
    }
}
