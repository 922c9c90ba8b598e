//! What apply may not do, and who may call what.

use partrep_tests::{Mode, quote_literal};

use super::{diff, expect, mend, meter, stall};
use crate::fixtures::insert_rows;

#[test]
fn rights_on_the_root_are_not_enough() {
    let pair = meter(Mode::Root);
    pair.subscriber.run("CREATE ROLE keeper LOGIN SUPERUSER; ALTER TABLE meter OWNER TO keeper");
    if pair.subscriber.major() == 15 {
        pair.subscriber.run("ALTER SUBSCRIPTION sub OWNER TO keeper");
    }
    assert_eq!(diff(&pair), []);
    pair.subscriber.run("ALTER ROLE keeper NOSUPERUSER");
    stall(&pair, &insert_rows(0), "permission denied for table meter_0");
    mend(&pair, &["error no_privilege meter_0"]);
    pair.assert_rows_equal("meter");
}

#[test]
fn a_stranger_can_compare_only_a_description() {
    let pair = meter(Mode::Root);
    pair.publisher.create_extension();
    pair.subscriber.run("CREATE ROLE stranger LOGIN");
    let stranger = pair.subscriber.new_session_as("stranger", "postgres");
    let conninfo = quote_literal(&pair.publisher.conninfo());
    for call in
        ["diff('sub')", &format!("diff({conninfo}, 'pub')"), "register('sub', 'meter_0')", "unregister('sub', 'meter')"]
    {
        stranger.expect_error("42501", &format!("SELECT partrep.{call}"));
    }
    let description = quote_literal(&pair.publisher.value("SELECT partrep.describe('pub')"));
    assert_eq!(stranger.count(&format!("partrep.diff({description}::jsonb) WHERE kind <> 'no_privilege'")), 0);
}

#[test]
fn a_closed_schema_and_row_security_stop_apply() {
    let pair = meter(Mode::Leaf);
    pair.subscriber.run(
        "CREATE ROLE keeper LOGIN SUPERUSER; ALTER TABLE meter_0 OWNER TO keeper; ALTER SUBSCRIPTION sub OWNER TO keeper",
    );
    if pair.subscriber.major() > 15 {
        pair.subscriber.run("ALTER SUBSCRIPTION sub SET (password_required = false)");
    }
    pair.subscriber.run("ALTER ROLE keeper NOSUPERUSER; REVOKE USAGE ON SCHEMA public FROM PUBLIC");
    stall(&pair, &insert_rows(0), "permission denied for schema public");
    mend(&pair, &["error no_privilege meter_0"]);
    pair.assert_rows_equal("meter");

    pair.subscriber.run("ALTER TABLE meter_0 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    stall(&pair, "DELETE FROM meter", "with row-level security enabled");
    assert!(expect(&pair, &["error no_privilege meter_0"])[0].consequence.contains("row-level security"));
}
