//! What a publisher cannot make a subscriber do, and work that must not stop apply.

use partrep_tests::{Mode, Source, Variant, allow_differences, each_source, each_variant};

use super::{assert_carried, assert_same_rows, migrate, shop};
use crate::fixtures::wait_for_complaint;

fn leaf(source: Source) -> Variant {
    Variant { mode: Mode::Leaf, source }
}

each_source!(an_expression_with_a_function_that_is_not_harmless_is_a_finding);
fn an_expression_with_a_function_that_is_not_harmless_is_a_finding(source: Source) {
    let pair = shop(leaf(source));
    pair.on_both("CREATE FUNCTION shout(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT upper($1)'");
    for (change, culprit, undo) in [
        ("CREATE INDEX loud ON item (shout(title))", "shout", "DROP INDEX loud"),
        (
            "ALTER TABLE item ALTER title SET DEFAULT pg_read_file('PG_VERSION')",
            "pg_read_file",
            "ALTER TABLE item ALTER title DROP DEFAULT",
        ),
        (
            "ALTER TABLE item ADD CONSTRAINT c CHECK (set_config('a.b', 'c', true) = 'c')",
            "set_config",
            "ALTER TABLE item DROP CONSTRAINT c",
        ),
    ] {
        migrate(&pair, &format!("{change}\n UPDATE item SET sold = sold + 1"));
        assert!(wait_for_complaint(&pair, culprit).fix.contains("-- If you trust it, run: "));
        pair.assert_rows_equal("item");
        pair.publisher.run(undo);
        assert_carried(&pair);
    }
    assert_eq!(pair.subscriber.count("partrep.history WHERE statement ~ 'shout|pg_read_file|set_config'"), 0);
}

each_source!(a_type_of_a_missing_extension_is_a_finding);
fn a_type_of_a_missing_extension_is_a_finding(source: Source) {
    let pair = shop(leaf(source));
    migrate(&pair, "CREATE EXTENSION hstore\n ALTER TABLE item ADD extras hstore\n UPDATE item SET extras = 'a=>1'");
    assert!(wait_for_complaint(&pair, "hstore").fix.contains("CREATE EXTENSION hstore SCHEMA public"));
    pair.subscriber.run("CREATE EXTENSION hstore");
    pair.assert_rows_equal("item");
    pair.assert_healthy();
}

each_source!(a_new_table_belongs_to_its_owners_namesake);
fn a_new_table_belongs_to_its_owners_namesake(source: Source) {
    let pair = shop(leaf(source));
    pair.on_both("CREATE ROLE app");
    pair.publisher.run(
        "CREATE ROLE stranger; CREATE SCHEMA AUTHORIZATION app; CREATE SCHEMA AUTHORIZATION stranger;
         SET ROLE app; CREATE TABLE app.t (id serial PRIMARY KEY); INSERT INTO app.t DEFAULT VALUES;
         SET ROLE stranger; CREATE TABLE stranger.t (id int PRIMARY KEY); INSERT INTO stranger.t VALUES (1); RESET ROLE",
    );
    assert_same_rows(&pair);
    let owners =
        "SELECT oid::regclass::text, relowner::regrole FROM pg_class WHERE relname IN ('t', 't_id_seq') ORDER BY 1";
    pair.subscriber.wait_for_rows(owners, &["app.t|app", "app.t_id_seq|app", "stranger.t|postgres"]);
    pair.subscriber.wait_until("atthasdef FROM pg_attribute WHERE attrelid = 'app.t'::regclass AND attname = 'id'");
    assert_eq!(pair.subscriber.rows("SET ROLE app; TABLE app.t"), ["1"]);
    pair.subscriber.run("RESET ROLE");
}

each_source!(a_local_table_with_rows_or_another_owner_is_not_taken_over);
fn a_local_table_with_rows_or_another_owner_is_not_taken_over(source: Source) {
    let pair = shop(leaf(source));
    pair.subscriber.run(
        "CREATE TABLE secret AS SELECT 1 AS id; CREATE ROLE other; CREATE TABLE theirs (id int);
         ALTER TABLE theirs OWNER TO other",
    );
    pair.publisher
        .run("CREATE TABLE secret AS SELECT 2 AS id; CREATE TABLE theirs (id int); INSERT INTO theirs VALUES (3)");
    wait_for_complaint(&pair, "public.");
    pair.wait_for_next_check();
    assert_eq!(pair.subscriber.rows("TABLE secret UNION ALL TABLE theirs"), ["1"]);
}

each_source!(no_table_lands_in_a_system_schema);
fn no_table_lands_in_a_system_schema(source: Source) {
    let pair = shop(leaf(source));
    pair.publisher.run("CREATE TABLE information_schema.planted (id int)");
    wait_for_complaint(&pair, "planted");
    assert!(!pair.subscriber.has_table("information_schema.planted"));
}

each_source!(readers_of_the_other_leaves_can_read_a_new_one);
fn readers_of_the_other_leaves_can_read_a_new_one(source: Source) {
    let pair = shop(leaf(source));
    pair.subscriber.run("CREATE ROLE analyst; GRANT SELECT, DELETE ON sale, sale_0 TO analyst");
    pair.publisher
        .run("CREATE TABLE sale_1 PARTITION OF sale FOR VALUES FROM (100) TO (200); INSERT INTO sale VALUES (150)");
    assert_same_rows(&pair);
    let rights =
        "SELECT has_table_privilege('analyst', 'sale_1', 'SELECT'), has_table_privilege('analyst', 'sale_1', 'DELETE')";
    assert_eq!(pair.subscriber.rows(rights), ["t|f"]);
}

each_source!(a_constraint_that_fails_here_is_a_finding_and_apply_goes_on);
fn a_constraint_that_fails_here_is_a_finding_and_apply_goes_on(source: Source) {
    allow_differences();
    let pair = shop(leaf(source));
    pair.assert_healthy();
    pair.subscriber.run("INSERT INTO item (id, sku, sold) VALUES (500, 'own', -1)");
    migrate(&pair, "ALTER TABLE item ADD CONSTRAINT positive CHECK (sold > 0)\n INSERT INTO sale VALUES (50)");
    wait_for_complaint(&pair, "positive");
    pair.assert_rows_equal("sale");
    pair.subscriber.run("DELETE FROM item WHERE id = 500");
    super::assert_same_schema(&pair);
    assert_eq!(pair.apply_errors(), 0);
}

each_variant!(a_large_table_is_indexed_while_apply_goes_on, needs_preload);
fn a_large_table_is_indexed_while_apply_goes_on(variant: Variant) {
    let pair = shop(variant);
    migrate(
        &pair,
        "CREATE TABLE sale_1 PARTITION OF sale FOR VALUES FROM (100) TO (9000)
         INSERT INTO item (id, sku, sold, title) SELECT n, n, n, repeat('x', 1900) FROM generate_series(100, 4400) n
         INSERT INTO sale SELECT n, repeat('x', 1900), n FROM generate_series(100, 4400) n",
    );
    assert_same_rows(&pair);
    // A concurrent build waits for this snapshot.
    let reader = pair.subscriber.new_session();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    migrate(
        &pair,
        "ALTER TABLE item ADD UNIQUE (sold), ALTER title SET NOT NULL, ADD CHECK (sold > 0)
         CREATE INDEX ON sale (amount)
         ALTER TABLE sale ADD FOREIGN KEY (amount) REFERENCES item",
    );
    pair.subscriber.wait_until("EXISTS (SELECT FROM pg_stat_progress_create_index WHERE phase ^@ 'waiting for old')");
    pair.publisher.run("UPDATE item SET tags = 'u' WHERE id = 1; INSERT INTO sale VALUES (50, 'x', 1)");
    pair.assert_rows_equal("item");
    pair.assert_rows_equal("sale");
    reader.run("COMMIT");
    assert_carried(&pair);
}
