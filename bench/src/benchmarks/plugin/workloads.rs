//! What is decoded.

use partrep_tests::Cluster;

const MIXED_COLUMNS: &str =
    "id bigint, account int, at timestamptz, amount numeric(12,2), paid bool, token uuid, city text, note text";
const MIXED_VALUES: &str = "i, i % 1000, timestamptz '2026-01-01' + i * interval '1.234567 s', i % 100000 / 7.0, \
    i % 2 = 0, md5(i::text)::uuid, 'city ' || i % 500, 'order ' || md5(i::text) || ' shipped'";

pub struct Workload {
    pub name: &'static str,

    /// Makes the table `t`.
    pub schema: String,
    /// Changes the rows `i` from `low` to `high`.
    statement: String,
    pub rows: u32,
    pub rows_per_transaction: u32,
}

impl Workload {
    fn inserts(name: &'static str, schema: String, values: &str, rows: u32) -> Self {
        let statement = format!("INSERT INTO t SELECT {values} FROM generate_series(low, high) i");
        Self { name, schema, statement, rows, rows_per_transaction: 100 }
    }

    pub fn write(&self, cluster: &Cluster) {
        let Self { statement, rows, rows_per_transaction: step, .. } = self;
        cluster.run(&format!(
            "DO $$ DECLARE high int; BEGIN
               FOR low IN 0..{rows} - 1 BY {step} LOOP high := low + {step} - 1; {statement}; COMMIT; END LOOP;
             END $$"
        ));
    }
}

fn tree(columns: &str, leaves: u32, rows: u32) -> String {
    let leaf = |leaf: u32| {
        let [from, to] = [leaf, leaf + 1].map(|leaf| leaf * rows.div_ceil(leaves));
        format!("CREATE TABLE t_{leaf} PARTITION OF t FOR VALUES FROM ({from}) TO ({to});")
    };
    format!("CREATE TABLE t ({columns}) PARTITION BY RANGE (id); {}", (0..leaves).map(leaf).collect::<String>())
}

pub fn mixed() -> Workload {
    let rows = 200_000;
    Workload::inserts("8 mixed columns, 100 leaves", tree(MIXED_COLUMNS, 100, rows), MIXED_VALUES, rows)
}

pub fn others() -> Vec<Workload> {
    let inserts =
        |name, columns: &str, values: &str, rows| Workload::inserts(name, tree(columns, 10, rows), values, rows);
    let kinds = [("int", "i"), ("text", "'value ' || i"), ("bigint", "i * 1000"), ("numeric", "i * 0.25")];
    let wide = || (1..100).zip(kinds.iter().cycle());
    let wide_columns: String = wide().map(|(at, (kind, _))| format!(", c{at} {kind}")).collect();
    let wide_values: String = wide().map(|(_, (_, value))| format!(", {value}")).collect();
    let prose = "(SELECT string_agg(md5(i || '-' || word), CASE WHEN word % 6 = 0 THEN E'.\\n' ELSE ' ' END) \
        FROM generate_series(1, 120) word)";
    let document = "jsonb_build_object('id', i, 'user', jsonb_build_object('name', 'user ' || i, 'active', true), \
        'tags', jsonb_build_array('new', 'priority', md5(i::text)), 'total', i * 0.25, 'note', NULL)";

    let rows = 50_000;
    let full: String = (0..10).map(|leaf| format!("ALTER TABLE t_{leaf} REPLICA IDENTITY FULL;")).collect();
    let updates = Workload {
        schema: format!(
            "{} {full} CREATE INDEX ON t (id); INSERT INTO t SELECT {MIXED_VALUES} FROM generate_series(0, {rows} - 1) i",
            tree(MIXED_COLUMNS, 10, rows)
        ),
        statement: "UPDATE t SET amount = amount + 1 WHERE id BETWEEN low AND high".into(),
        ..inserts("updates under FULL", "", "", rows)
    };
    vec![
        inserts("narrow rows", "id int, value int", "i, i % 1000", 300_000),
        inserts("100 columns", &format!("id int{wide_columns}"), &format!("i{wide_values}"), 10_000),
        inserts("4 kB texts", "id int, body text", &format!("i, {prose}"), 10_000),
        inserts("jsonb", "id int, body jsonb", &format!("i, {document}"), 100_000),
        updates,
        Workload { rows_per_transaction: 1, ..inserts("one-row transactions", MIXED_COLUMNS, MIXED_VALUES, 50_000) },
    ]
}

/// For the seed's tree, which takes long to build. Each row of a transaction goes to another leaf.
pub fn over_leaves_of_meter(leaves: u32) -> Workload {
    let columns: Vec<_> = MIXED_COLUMNS.split(", ").skip(1).map(|column| format!("ADD {column}")).collect();
    let schema = format!("ALTER TABLE meter RENAME TO t; ALTER TABLE t DROP reading, {}", columns.join(", "));
    let values = MIXED_VALUES.replacen('i', &format!("i % {leaves} * 100 + i / {leaves}"), 1);
    Workload::inserts("8 mixed columns, 5,000 leaves", schema, &values, leaves * 40)
}
