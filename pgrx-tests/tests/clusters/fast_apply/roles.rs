//! The role that applies the rows, and its rights.

use partrep_tests::{Mode, Pair, Variant, each_mode};

use super::{follow_fast, wait_for_slow_path};
use crate::fixtures::{METER, insert_rows};

each_mode!(rows_are_written_by_the_role_that_stock_would_use);
fn rows_are_written_by_the_role_that_stock_would_use(mode: Mode) {
    let pair = Pair::subscribed(Variant::catalog(mode), METER, "TABLE meter");
    let is_15 = pair.subscriber.major() == 15;
    pair.subscriber.run(
        "CREATE ROLE keeper; CREATE ROLE replicator SUPERUSER LOGIN IN ROLE keeper;
         ALTER TABLE meter OWNER TO keeper; ALTER TABLE meter_0 OWNER TO keeper;
         ALTER TABLE meter ADD writer text DEFAULT current_user",
    );
    if !is_15 {
        pair.subscriber.run("ALTER SUBSCRIPTION sub SET (password_required = false)");
    }
    pair.subscriber.run("ALTER SUBSCRIPTION sub OWNER TO replicator; ALTER ROLE replicator NOSUPERUSER");
    follow_fast(&pair);
    // PostgreSQL itself applies the first of these rows.
    let writers = || {
        pair.publisher.run(&format!("DELETE FROM meter; {}", insert_rows(0)));
        pair.wait_caught_up();
        pair.subscriber.rows("SELECT DISTINCT writer FROM meter")
    };
    assert_eq!(writers(), [if is_15 { "replicator" } else { "keeper" }]);
    if !is_15 {
        pair.subscriber.run("ALTER SUBSCRIPTION sub SET (run_as_owner = true)");
        assert_eq!(writers(), ["replicator"]);
    }
    assert_eq!(pair.subscriber.count("partrep.subscription_state('sub') WHERE slow_path IS NOT NULL"), 0);

    pair.subscriber.run("REVOKE DELETE ON meter, meter_0 FROM keeper");
    pair.publisher.run("UPDATE meter SET reading = 'new'");
    wait_for_slow_path(&pair, "meter_0", "lacks a right");
    pair.publisher.run("UPDATE meter SET reading = 'newer'; DELETE FROM meter");
    pair.subscriber.wait_for_log("permission denied for table meter");
    assert_eq!(pair.subscriber.count("meter WHERE reading = 'new'"), 10);
}
