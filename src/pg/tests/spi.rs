//! SQL on this server.

#[pgrx::pg_schema]
mod tests {
    use pgrx::{pg_sys, pg_test};

    use crate::pg::spi;
    use crate::pg::tests::support::{sqlstate_of, value};

    #[pg_test]
    fn parameters_are_values_and_nulls_are_left_out() {
        let sql = "SELECT unnest(ARRAY[$1, $2, ($3::int + 1)::text, ''])";
        assert_eq!(spi::query(sql, &[&"'; --", &None::<u32>, &41_u32]), ["'; --", "42", ""]);
        assert_eq!(sqlstate_of(|| spi::query(sql, &[&"too few"])), "XX000");
    }

    #[pg_test]
    fn a_kept_plan_sees_new_rows_and_a_new_table() {
        let sql = "SELECT sum(n) FROM public.t";
        assert_eq!(sqlstate_of(|| spi::query(sql, &[])), "42P01");
        assert_eq!(spi::execute("CREATE TABLE t AS SELECT generate_series(1, 3) n"), 3);
        assert_eq!(spi::query(sql, &[]), ["6"]);
        assert_eq!(spi::execute("DELETE FROM t WHERE n < 3"), 2);
        assert_eq!(spi::query(sql, &[]), ["3"]);
        spi::execute("DROP TABLE t; CREATE TABLE t AS SELECT 0.5 n");
        assert_eq!(spi::query(sql, &[]), ["0.5"]);
    }

    #[pg_test]
    fn a_query_neither_writes_nor_takes_a_transaction_id() {
        assert_eq!(spi::query("SELECT count(*) > 0 FROM pg_class", &[]), ["t"]);
        // SAFETY: reads a global.
        assert_eq!(unsafe { pg_sys::GetTopTransactionIdIfAny() }, pg_sys::InvalidTransactionId);
        spi::execute("CREATE TABLE t AS SELECT 1 n");
        assert_eq!(sqlstate_of(|| spi::query_once("DELETE FROM t RETURNING n", &[])), "0A000");
        assert_eq!(value("SELECT count(*) FROM t"), "1");
    }
}
