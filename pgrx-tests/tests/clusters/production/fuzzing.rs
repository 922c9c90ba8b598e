//! Damaged descriptions, through the same parser and planner that events take.

use partrep_tests::{Mode, Pair, Variant, each_mode, from_environment, quote_literal};
use serde_json::{Value, json};

const TREES: &str = "
    CREATE TABLE t (a int, b text, c date, PRIMARY KEY (a, b, c)) PARTITION BY RANGE (a, c);
    CREATE TABLE t_rest PARTITION OF t DEFAULT;
    CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (0, MINVALUE) TO (9, '2030-01-01') PARTITION BY LIST (b);
    CREATE TABLE t_1x PARTITION OF t_1 FOR VALUES IN ('x', NULL) PARTITION BY HASH (a);
    CREATE TABLE t_1x0 PARTITION OF t_1x FOR VALUES WITH (modulus 2, remainder 0);
    INSERT INTO t VALUES (50, 'y', '2030-01-01');";
const ONLY_PUBLISHED: &str = "
    CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (20, MINVALUE) TO (30, MAXVALUE);
    CREATE TABLE t_1y PARTITION OF t_1 FOR VALUES IN ('y');
    CREATE TABLE t_1x1 PARTITION OF t_1x FOR VALUES WITH (modulus 4, remainder 1);
    ALTER TABLE t ADD d numeric DEFAULT 1;";

fn places(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| places(item, format!("{path}/{at}"), found))
        }
        Value::Object(fields) => fields.iter().for_each(|(key, field)| places(field, format!("{path}/{key}"), found)),
        _ => {}
    }
    found.push(path);
}

each_mode!(a_damaged_description_gives_findings_or_a_clear_error);
fn a_damaged_description_gives_findings_or_a_clear_error(mode: Mode) {
    let pair = Pair::new(Variant::stream(mode));
    pair.on_both(TREES);
    pair.publisher.run(&format!(
        "{ONLY_PUBLISHED} CREATE PUBLICATION pub FOR TABLE t WITH (publish_via_partition_root = {})",
        mode == Mode::Root
    ));
    pair.install();
    let original: Value = serde_json::from_str(&pair.publisher.value("SELECT partrep.describe('pub')")).expect("JSON");
    let mut paths = Vec::new();
    places(&original, String::new(), &mut paths);
    let odd = [
        json!(null),
        json!(0),
        json!(u32::MAX),
        json!(-32768),
        json!(""),
        json!("'); SELECT 1/0; --"),
        json!([]),
        json!(true),
    ];

    let mut rng = fastrand::Rng::with_seed(from_environment("PARTREP_SEED", 1));
    let (mut read, mut refused) = (0, 0);
    for _ in 0..from_environment("PARTREP_OPERATIONS", 600) {
        let mut damaged = original.clone();
        let path = &paths[rng.usize(..paths.len())];
        // A value from a place of the same name is the likeliest to get past the parser.
        let alike: Vec<_> = paths.iter().filter(|other| other.rsplit('/').next() == path.rsplit('/').next()).collect();
        let replacement = if rng.bool() { original.pointer(alike[rng.usize(..alike.len())]) } else { rng.choice(&odd) };
        *damaged.pointer_mut(path).expect("a place") = replacement.expect("a value").clone();
        match pair
            .subscriber
            .try_query(&format!("SELECT * FROM partrep.diff({}::jsonb)", quote_literal(&damaged.to_string())))
        {
            Ok(_) => read += 1,
            Err(error) => {
                assert!(["22023", "0A000", "54000"].contains(&error.sqlstate.as_str()), "{path}: {error:#?}");
                refused += 1;
            }
        }
    }
    assert!(read > 50 && refused > 50, "{read} were read and {refused} refused");
}
