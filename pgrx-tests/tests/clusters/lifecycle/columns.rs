//! Columns that are added to a tree.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, each_variant, wait_for};

use super::{follow_with, meter_with_leaves};
use crate::fixtures::{METER, insert_rows};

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
    wait_for("the same columns", || pair.oracle().same_result(columns));
}

each_source!(a_tree_without_leaves_gets_the_default_too);
fn a_tree_without_leaves_gets_the_default_too(source: Source) {
    let pair = meter_with_leaves(Variant { mode: Mode::Root, source }, "keep");
    pair.publisher.run("DROP TABLE meter_0, meter_1, meter_2");
    pair.publisher.run("ALTER TABLE meter ADD unit text NOT NULL DEFAULT 'it''s', ADD scale bigint DEFAULT 5");
    pair.subscriber.wait_for_rows("SELECT DISTINCT unit, scale FROM meter", &["it's|5"]);
}

#[test]
fn on_the_stream_the_time_of_the_change_is_carried_as_a_value() {
    let pair = meter_with_leaves(Variant::stream(Mode::Leaf), "detach");
    pair.publisher.run("ALTER TABLE meter ADD seen timestamptz DEFAULT now()");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'fill'"), 0);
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
