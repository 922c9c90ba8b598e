//! Writing our own relations.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_test;

    use crate::pg::datum::Value;
    use crate::pg::tests::support::{oid, rows, sqlstate_of, value};
    use crate::pg::{heap, spi};

    fn row(key: i64, text: &str) -> Vec<Value<'static>> {
        vec![Value::BigInt(key), Value::word(text)]
    }

    fn create_view() -> u32 {
        spi::execute(
            "CREATE MATERIALIZED VIEW v AS SELECT 0::int8 key, '' label WHERE false; CREATE UNIQUE INDEX ON v (key)",
        );
        oid("v")
    }

    #[pg_test]
    fn rows_of_a_materialized_view_are_written_replaced_and_deleted() {
        let view = create_view();
        let long = value("SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n");
        for key in 1..=3 {
            heap::write(view, None, row(key, "first"));
        }
        heap::write(view, Some(&value("SELECT ctid FROM v WHERE key = 2")), row(4, &long));
        heap::delete(view, &rows("SELECT ctid FROM v WHERE key = 1"));
        assert_eq!(rows("SELECT key FROM v ORDER BY key"), ["3", "4"]);
        assert_eq!(spi::query("SELECT label FROM public.v WHERE key = 4", &[]), [long]);
        assert_eq!(sqlstate_of(|| heap::write(view, None, row(3, "again"))), "23505");
    }

    #[pg_test]
    fn an_index_on_an_expression_is_maintained() {
        let view = create_view();
        spi::execute("CREATE UNIQUE INDEX ON v (lower(label)) WHERE key > 0");
        heap::write(view, None, row(1, "Same"));
        heap::write(view, None, row(0, "SAME"));
        assert_eq!(sqlstate_of(|| heap::write(view, None, row(2, "same"))), "23505");
    }

    #[pg_test]
    fn a_row_that_does_not_fit_the_columns_is_an_error() {
        let view = create_view();
        assert_eq!(sqlstate_of(|| heap::write(view, None, vec![Value::BigInt(1)])), "55000");
        assert_eq!(sqlstate_of(|| heap::write(view, None, vec![Value::BigInt(1), Value::BigInt(1)])), "55000");
    }
}
