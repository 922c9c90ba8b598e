//! Partition bounds.

#[pgrx::pg_schema]
mod tests {
    use partrep_core::model::Bound;
    use pgrx::pg_test;

    use crate::pg::tests::support::{oid, rows, sqlstate_of};
    use crate::pg::{partition, spi};

    fn bound(text: &str) -> Bound {
        format!("FOR VALUES {text}").parse().unwrap()
    }

    /// Creates `t`, with partitions `p0`, `p1` and so on.
    fn create_tree(key: &str, bounds: &[&str]) -> u32 {
        spi::execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (a int, b numeric) PARTITION BY {key}"));
        for (at, bound) in bounds.iter().enumerate() {
            spi::execute(&format!("CREATE TABLE p{at} PARTITION OF t FOR VALUES {bound}"));
        }
        oid("t")
    }

    #[pg_test]
    fn values_rank_by_the_type_of_the_key() {
        let table = create_tree("RANGE (a, b)", &[]);
        assert_eq!(partition::rank(table, 0, &["10", "9", "-1"]), [2, 1, 0]);
        assert_eq!(partition::rank(table, 1, &["1.0", "0.5", "1.00", "NaN"]), [1, 0, 1, 2]);
        assert_eq!(sqlstate_of(|| partition::rank(table, 0, &["1.5"])), "22P02");
        assert_eq!(sqlstate_of(|| partition::rank(oid("pg_class"), 0, &["1"])), "42704");
    }

    #[pg_test]
    fn the_search_finds_the_partitions_that_overlap() {
        let near = |table, text| partition::near(table, &[&bound(text)]);
        let table = create_tree("RANGE (a)", &["FROM (0) TO (10)", "FROM (10) TO (20)", "FROM (30) TO (MAXVALUE)"]);
        assert_eq!(near(table, "FROM (10) TO (20)"), [oid("p1")]);
        assert_eq!(near(table, "FROM (MINVALUE) TO (11)"), [oid("p0"), oid("p1")]);
        assert_eq!(near(table, "FROM (20) TO (30)"), [0; 0]);
        spi::execute("CREATE TABLE others PARTITION OF t DEFAULT");
        assert_eq!(near(table, "FROM (25) TO (31)"), [oid("p2"), oid("others")]);

        let table = create_tree("LIST (b)", &["IN (1, 2)", "IN (3)"]);
        assert_eq!(near(table, "IN (2.0, 4)"), [oid("p0")]);

        let table = create_tree(
            "HASH (a)",
            &["WITH (modulus 4, remainder 0)", "WITH (modulus 4, remainder 1)", "WITH (modulus 4, remainder 2)"],
        );
        assert_eq!(near(table, "WITH (modulus 2, remainder 0)"), [oid("p0"), oid("p2")]);
        assert_eq!(near(table, "WITH (modulus 8, remainder 5)"), [oid("p1")]);
    }

    #[pg_test]
    fn a_condition_selects_the_rows_that_the_server_routes() {
        for (key, text) in [("RANGE (a, b)", "FROM (2, 1) TO (5, MAXVALUE)"), ("LIST ((a % 3))", "IN (1, NULL)")] {
            let table = create_tree(key, &[text]);
            spi::execute("CREATE TABLE others PARTITION OF t DEFAULT");
            spi::execute("INSERT INTO t SELECT nullif(a, 0), b FROM generate_series(0, 9) a, generate_series(0, 2) b");
            let selected =
                rows(&format!("SELECT t FROM t WHERE {} ORDER BY a, b", partition::condition(table, &bound(text))));
            assert_eq!(selected, rows("SELECT p0 FROM p0 ORDER BY a, b"));
            assert!(selected.len() > 5);
        }
    }
}
