//! `configure`: a template for new leaves, and `on_remove` for one tree.

use partrep_tests::{Mode, Pair, Source, Variant, each_source};

use super::{meter_with_leaves, wait_settled};
use crate::fixtures::{METER, create_leaf_with_rows, following_meter};

each_source!(new_leaves_take_after_the_template);
fn new_leaves_take_after_the_template(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Leaf, source });
    pair.subscriber.run("SET allow_in_place_tablespaces = on");
    pair.subscriber.run("CREATE TABLESPACE cold LOCATION ''");
    pair.subscriber.run(
        r#"CREATE ROLE "Reader";
           CREATE TABLE "The USING template" (LIKE meter, PRIMARY KEY (id), UNIQUE (reading, id))
               WITH (fillfactor = 70, toast.autovacuum_enabled = off) TABLESPACE cold;
           CREATE INDEX "on USING" ON "The USING template" USING hash (lower(reading)) WHERE id > 0;
           GRANT SELECT ON "The USING template" TO "Reader" WITH GRANT OPTION;
           GRANT UPDATE (reading) ON "The USING template" TO PUBLIC;
           SELECT partrep.configure('meter', '"The USING template"')"#,
    );
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    let traits = |table: &str| {
        pair.subscriber.value(&format!(
            "SELECT reloptions, reltablespace, relacl, (SELECT reloptions FROM pg_class WHERE oid = c.reltoastrelid),
                 ARRAY(SELECT attacl::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
                 ARRAY(SELECT indisprimary || regexp_replace(pg_get_indexdef(indexrelid), '.* USING', '')
                       FROM pg_index WHERE indrelid = c.oid ORDER BY 1)
             FROM pg_class c WHERE oid = '{table}'::regclass"
        ))
    };
    assert_eq!(traits("meter_1"), traits(r#""The USING template""#));

    pair.subscriber.run("SELECT partrep.configure('meter', template => '-')");
    pair.publisher.run(&create_leaf_with_rows(2));
    pair.assert_in_step("meter");
    assert_eq!(traits("meter_2"), traits("meter_0"));
}

#[test]
fn pg_partmans_template_is_the_default() {
    let pair = Pair::on_major(Variant::catalog(Mode::Root), 15);
    pair.on_both(
        "CREATE TABLE meter (id int NOT NULL, reading text) PARTITION BY RANGE (id);
         CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
         SELECT partman.create_parent('public.meter', 'id', 'native', '100', p_premake => 1)",
    );
    pair.subscriber.run("CREATE INDEX ON partman.template_public_meter (reading)");
    pair.subscribe("TABLE meter");
    pair.follow();
    pair.publisher.run(&create_leaf_with_rows(7));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("pg_indexes WHERE tablename = 'meter_7' AND indexdef LIKE '%(reading)'"), 1);
}

#[test]
fn a_trees_own_on_remove_outranks_the_subscriptions() {
    // The leaf that was kept stays when the option is cleared.
    partrep_tests::allow_differences();
    let pair = meter_with_leaves(Variant::stream(Mode::Root), "mirror");
    pair.subscriber.run("SELECT partrep.configure('meter', on_remove => ' KEEP '); SELECT partrep.configure('meter')");
    pair.publisher.run("DROP TABLE meter_1");
    wait_settled(&pair);
    assert_eq!(pair.subscriber.count("meter"), 20);
    pair.subscriber.run("SELECT partrep.configure('meter', on_remove => '-')");
    pair.publisher.run("DROP TABLE meter_2");
    pair.subscriber.wait_until("to_regclass('meter_2') IS NULL");
}

#[test]
fn bad_arguments_are_refused() {
    let server = partrep_tests::Cluster::new("subscriber");
    server.create_extension();
    server.run(&format!(
        "{METER} CREATE TABLE other (x int); CREATE ROLE guest LOGIN; CREATE TABLE guests (LIKE meter);"
    ));
    server.run("ALTER TABLE guests OWNER TO guest");
    server.expect_error("42809", "SELECT partrep.configure('meter_0')");
    server.expect_error("42809", "SELECT partrep.configure('pg_class')");
    server.expect_error("42809", "SELECT partrep.configure('meter', 'other')");
    server.expect_error("42501", "SELECT partrep.configure('meter', 'guests')");
    server.expect_error("22023", "SELECT partrep.configure('meter', on_remove => 'drop')");
    server.expect_error("22004", "SELECT partrep.configure(NULL)");
    server.new_session_as("guest", "postgres").expect_error("42501", "SELECT partrep.configure('meter')");
}
