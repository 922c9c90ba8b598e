//! RENAME and SET SCHEMA.

use partrep_tests::{Source, Variant, each_variant};

use super::meter_with_leaves;
use crate::fixtures::{bound, insert_rows};

each_variant!(a_leaf_is_renamed_and_moved_between_writes, and_polling);
fn a_leaf_is_renamed_and_moved_between_writes(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    let before = pair.subscriber.value("SELECT 'meter_1'::regclass::oid");
    pair.subscriber.run("CREATE SCHEMA cold; CREATE TABLE cold.meter_1_pkey ()");
    pair.disable();
    pair.publisher.run("INSERT INTO meter VALUES (150, 'old name')");
    pair.publisher
        .run(r#"ALTER TABLE meter_1 RENAME TO "First"; CREATE SCHEMA cold; ALTER TABLE "First" SET SCHEMA cold"#);
    pair.publisher.run("INSERT INTO meter VALUES (151, 'new name')");
    pair.wait_for_next_check();
    pair.enable();
    pair.assert_in_step("meter");
    pair.publisher.run("ALTER SCHEMA cold RENAME TO colder; INSERT INTO meter VALUES (152, 'new schema')");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.value(r#"SELECT 'colder."First"'::regclass::oid"#), before);
}

each_variant!(one_transaction_writes_under_both_names);
fn one_transaction_writes_under_both_names(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run(
        "INSERT INTO meter VALUES (150, 'old name'); ALTER TABLE meter_1 RENAME TO first;
         INSERT INTO meter VALUES (151, 'new name')",
    );
    pair.assert_in_step("meter");
}

each_variant!(names_are_swapped_and_handed_on);
fn names_are_swapped_and_handed_on(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run(
        "ALTER TABLE meter_1 RENAME TO spare; ALTER TABLE meter_2 RENAME TO meter_1; ALTER TABLE spare RENAME TO meter_2;
         INSERT INTO meter VALUES (150, 'a'), (250, 'b')",
    );
    pair.assert_in_step("meter");
    pair.publisher.run(&format!(
        "ALTER TABLE meter_1 RENAME TO previous; CREATE TABLE meter_1 PARTITION OF meter {}; {}",
        bound(3),
        insert_rows(3)
    ));
    pair.assert_in_step("meter");
    if variant.source == Source::Stream {
        assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'fill'"), 0);
    }
}

each_variant!(the_root_is_renamed);
fn the_root_is_renamed(variant: Variant) {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run("ALTER TABLE meter RENAME TO gauge; INSERT INTO gauge VALUES (150, 'renamed')");
    pair.subscriber.wait_until("to_regclass('gauge') IS NOT NULL");
    pair.assert_in_step("gauge");
}
