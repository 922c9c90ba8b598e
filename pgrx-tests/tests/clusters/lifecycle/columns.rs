//! ADD COLUMN is carried. Other changes to columns are reported.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, each_variant};

use super::{follow_with, meter_with_leaves};
use crate::fixtures::{METER, insert_rows, wait_for_complaint};

each_variant!(a_column_arrives_with_its_constant_default, and_polling);
fn a_column_arrives_with_its_constant_default(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run(
        r#"ALTER TABLE meter ADD "Unit" varchar(9) NOT NULL DEFAULT 'it''s "\', ADD scale numeric(5, 2) DEFAULT -1,
               ADD tags text[] DEFAULT '{a,"b c"}', ADD note jsonb;
           INSERT INTO meter VALUES (150, 'wide', 'W', 2, '{}', '1')"#,
    );
    pair.assert_in_step("meter");
    let columns = "SELECT attname, format_type(atttypid, atttypmod), attnotnull, atthasdef
                   FROM pg_attribute WHERE attrelid = 'meter'::regclass AND attnum > 0";
    assert_eq!(pair.oracle().same_result(columns), Ok(()));
}

each_source!(a_tree_without_leaves_gets_the_default_too);
fn a_tree_without_leaves_gets_the_default_too(source: Source) {
    let pair = meter_with_leaves(Variant { mode: Mode::Root, source }, "keep");
    pair.publisher.run("DROP TABLE meter_0, meter_1, meter_2");
    pair.publisher.run("ALTER TABLE meter ADD unit text NOT NULL DEFAULT 'it''s', ADD scale bigint DEFAULT 5");
    pair.subscriber.wait_for_rows("SELECT DISTINCT unit, scale FROM meter", &["it's|5"]);
}

each_source!(a_default_that_differs_by_row_is_reported_with_its_repair);
fn a_default_that_differs_by_row_is_reported_with_its_repair(source: Source) {
    let pair = meter_with_leaves(Variant { mode: Mode::Root, source }, "detach");
    pair.publisher
        .run("ALTER TABLE meter ADD luck float8 NOT NULL DEFAULT random(); INSERT INTO meter VALUES (150, 'x')");
    let status = wait_for_complaint(&pair, "luck");
    pair.wait_caught_up();
    pair.subscriber.run(&status.fix);
    pair.assert_in_step("meter");
}

#[test]
fn on_the_stream_the_time_of_the_change_is_carried_as_a_value() {
    let pair = meter_with_leaves(Variant::stream(Mode::Leaf), "detach");
    pair.publisher.run("ALTER TABLE meter ADD seen timestamptz DEFAULT now()");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("pg_attrdef"), 0);
}

each_source!(a_column_outside_the_list_is_not_added);
fn a_column_outside_the_list_is_not_added(source: Source) {
    let pair = Pair::subscribed(Variant { mode: Mode::Root, source }, METER, "TABLE meter (id, reading)");
    follow_with(&pair, "detach");
    pair.publisher.run(&format!("ALTER TABLE meter ADD secret text DEFAULT 'x'; {}", insert_rows(0)));
    super::wait_settled(&pair);
    assert_eq!(pair.subscriber.count("meter"), 10);
    assert_eq!(pair.subscriber.count("pg_attribute WHERE attname = 'secret'"), 0);
}

each_source!(a_renamed_column_is_not_taken_for_a_new_one);
fn a_renamed_column_is_not_taken_for_a_new_one(source: Source) {
    let pair = meter_with_leaves(Variant { mode: Mode::Root, source }, "detach");
    pair.publisher.run("ALTER TABLE meter RENAME reading TO value; INSERT INTO meter VALUES (150, 'x')");
    let status = wait_for_complaint(&pair, "value");
    pair.subscriber.run(&status.fix);
    pair.assert_recovered("meter");
}

each_source!(a_type_that_is_missing_here_is_waited_for);
fn a_type_that_is_missing_here_is_waited_for(source: Source) {
    const TYPE: &str = "CREATE TYPE mood AS ENUM ('calm')";
    let pair = meter_with_leaves(Variant { mode: Mode::Leaf, source }, "detach");
    pair.publisher
        .run(&format!("{TYPE}; ALTER TABLE meter ADD feeling mood DEFAULT 'calm'; INSERT INTO meter VALUES (150)"));
    wait_for_complaint(&pair, "feeling");
    pair.subscriber.run(TYPE);
    pair.assert_recovered("meter");
}
