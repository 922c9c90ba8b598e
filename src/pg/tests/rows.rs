//! Rows in bulk, and the files that they spill to.

#[pgrx::pg_schema]
mod tests {
    use partrep_core::copy::shadow::RowVersion;
    use partrep_core::model::Oid;
    use partrep_core::model::message::Datum;
    use pgrx::pg_test;

    use crate::pg::rows::{self, Converter, Deleted, Load, Router, TemporaryFile};
    use crate::pg::settings::DateSettings;
    use crate::pg::spi;
    use crate::pg::tests::support::{oid, rows, sqlstate_of, value};
    use crate::pg::xact::Snapshot;

    fn names(columns: &[&str]) -> Vec<String> {
        columns.iter().map(|&name| name.into()).collect()
    }

    fn scan(snapshot: &Snapshot, table: Oid, columns: &[&str]) -> (Vec<String>, Vec<RowVersion>) {
        let mut found = Vec::new();
        snapshot.scan(table, &names(columns), |line, place| {
            found.push((String::from_utf8_lossy(line).into_owned(), place))
        });
        found.into_iter().unzip()
    }

    #[pg_test]
    fn a_scan_prints_what_a_load_read() {
        spi::execute(
            "CREATE TABLE t (gone int, n int2, label text, amount numeric, own int DEFAULT 7); ALTER TABLE t DROP gone",
        );
        let (columns, lines) = (["label", "n", "amount"], ["tab\\there \\\\ é\t-1\t1.50", "\\N\t\\N\t\\N", "\t0\tNaN"]);
        let data = lines.join("\n") + "\n";
        // Pieces of five bytes end inside rows and escapes.
        let mut pieces = data.as_bytes().chunks(5);
        let load = Load { table: oid("t"), columns: &names(&columns), binary: false };
        assert_eq!(load.run(|buffer| buffer.extend(pieces.next().unwrap_or_default())), 3);
        assert_eq!(value("SELECT label || own FROM t WHERE n = -1"), "tab\there \\ é7");
        assert_eq!(Snapshot::with(|snapshot| scan(snapshot, oid("t"), &columns).0), lines);
        assert_eq!(sqlstate_of(|| Snapshot::with(|snapshot| scan(snapshot, oid("t"), &["ctid"]))), "42704");
    }

    #[pg_test]
    fn a_delete_passes_over_a_row_that_has_changed() {
        spi::execute("CREATE TABLE t AS SELECT generate_series(1, 3) n");
        let table = oid("t");
        Snapshot::with(|snapshot| {
            let places = scan(snapshot, table, &["n"]).1;
            let beyond_the_end = RowVersion { block: 99, ..places[0] };
            spi::execute("UPDATE t SET n = 20 WHERE n = 2");
            let mut deleted = Deleted::default();
            rows::delete(table, &[places[0], places[1], beyond_the_end], &names(&["n"]), 9, &mut deleted);
            assert_eq!((deleted.rows, deleted.were_changed, deleted.keys), (1, true, vec![b"1".to_vec()]));
            assert_eq!(rows("SELECT n FROM t ORDER BY n"), ["3", "20"]);
        });
    }

    #[pg_test]
    fn the_router_agrees_with_an_insert() {
        spi::execute(
            "CREATE TABLE t (a int) PARTITION BY RANGE (a);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10) PARTITION BY HASH (a);
         CREATE TABLE low_0 PARTITION OF low FOR VALUES WITH (modulus 2, remainder 0);
         CREATE TABLE low_1 PARTITION OF low FOR VALUES WITH (modulus 2, remainder 1);
         CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20) PARTITION BY LIST ((a % 3));
         CREATE TABLE high_0 PARTITION OF high FOR VALUES IN (0);
         CREATE TABLE high_others PARTITION OF high DEFAULT;
         INSERT INTO t SELECT generate_series(0, 19)",
        );
        let router = Router { table: oid("t"), columns: &names(&["a"]) };
        for a in -1..=20 {
            let leaf = router.leaf_of(&[Datum::Text(a.to_string().as_bytes())]).map(|leaf| leaf.to_string());
            assert_eq!(leaf, rows(&format!("SELECT tableoid FROM t WHERE a = {a}")).pop());
        }
        assert_eq!(router.leaf_of(&[Datum::Null]), None);
    }

    #[pg_test]
    fn a_value_is_converted_to_the_local_column() {
        spi::execute("CREATE TABLE t (amount numeric(4, 1))");
        let converter = Converter::new(oid("t"), "amount", DateSettings::current());
        assert_eq!(converter.without_modifier().convert(b"1.25"), b"1.25");
        assert_eq!(converter.convert(b"1.25"), b"1.3");
        assert_eq!(sqlstate_of(|| converter.convert(b"1000")), "22003");
    }

    #[pg_test]
    fn a_temporary_file_keeps_data_obeys_its_limit_and_is_removed() {
        let files =
            || value("SELECT count(*) FROM pg_ls_tmpdir() WHERE name ^@ ('pgsql_tmp' || pg_backend_pid() || '.')");
        let (mut file, mut bytes) = (TemporaryFile::create(), [0; 4]);
        file.write(0, b"abcdef");
        file.write(3, b"X");
        file.read(1, &mut bytes);
        assert_eq!((&bytes, files().as_str()), (b"bcXe", "1"));
        assert_eq!(sqlstate_of(|| file.read(4, &mut bytes)), "53000");
        spi::execute("SET LOCAL temp_file_limit = '8kB'");
        assert_eq!(sqlstate_of(move || file.write(0, &[0; 10_000])), "53400");
        assert_eq!(files(), "0");
    }
}
