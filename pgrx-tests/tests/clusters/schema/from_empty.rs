//! `CALL subscribe` on a database that has nothing, or a restored dump.

use std::fs;

use partrep_tests::{Mode, Pair, Variant, each_mode, each_variant, quote_literal};

use super::{SHOP, SHOP_ROWS, assert_carried, assert_same_rows, dumped};

const MORE: &str = r#"
    CREATE SCHEMA "Back Office";
    CREATE DOMAIN "Back Office".mail AS text COLLATE "C" CHECK (VALUE ~ '@');
    CREATE TYPE "Back Office".contact AS (mail "Back Office".mail, grades grade[]);
    CREATE SEQUENCE "Back Office".invoice START 1000;
    CREATE TABLE "Back Office".clerk (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, boss bigint REFERENCES "Back Office".clerk,
        contact "Back Office".contact, name text NOT NULL, initial text GENERATED ALWAYS AS (left(name, 1)) STORED,
        line serial UNIQUE, hired timestamptz DEFAULT now());
    INSERT INTO "Back Office".clerk (boss, contact, name) VALUES (2, ('a@b', '{fine}'), 'one'), (1, NULL, 'two');
    SELECT nextval('"Back Office".invoice');
    CREATE INDEX ON sale (lower(buyer)) WHERE amount > 1;
    CREATE INDEX ON sale_0 (amount);
    ALTER TABLE sale ADD FOREIGN KEY (amount) REFERENCES item;
    ALTER TABLE visit ADD FOREIGN KEY (item) REFERENCES sale, ADD CHECK (item > 5) NOT VALID"#;

pub fn publish_shop(pair: &Pair) {
    let via_root = pair.variant.mode == Mode::Root;
    pair.publisher.run(&[SHOP, SHOP_ROWS, MORE].join(";"));
    pair.publisher
        .run(&format!("CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root = {via_root})"));
}

#[track_caller]
pub fn subscribe(pair: &Pair) {
    pair.subscriber
        .run(&format!("CALL partrep.subscribe('sub', {}, 'pub')", quote_literal(&pair.publisher.conninfo())));
}

each_variant!(an_empty_database_gets_the_whole_schema, and_polling);
fn an_empty_database_gets_the_whole_schema(variant: Variant) {
    let pair = Pair::new(variant);
    publish_shop(&pair);
    pair.install();
    subscribe(&pair);
    assert_eq!(dumped(&pair.subscriber), dumped(&pair.publisher));
    pair.publisher.run("ALTER TABLE item ADD maker text; UPDATE item SET maker = 'm'");
    assert_carried(&pair);
}

each_mode!(a_restored_dump_is_taken_as_it_is);
fn a_restored_dump_is_taken_as_it_is(mode: Mode) {
    let pair = Pair::new(Variant::catalog(mode));
    publish_shop(&pair);
    pair.publisher.run("ALTER TABLE visit DROP CONSTRAINT visit_item_check; CREATE VIEW cheap AS TABLE item");
    let file = pair.publisher.scratch_dir().join("schema.sql");
    fs::write(&file, pair.publisher.run_program("pg_dump", &["--schema-only", "--no-publications"])).unwrap();
    pair.subscriber.run_program("psql", &["-v", "ON_ERROR_STOP=1", "-f", file.to_str().unwrap()]);
    pair.install();
    subscribe(&pair);
    assert_carried(&pair);
    pair.publisher.run("DROP INDEX item_sku; INSERT INTO item (id, sku) VALUES (99, 's1')");
    assert_same_rows(&pair);
}

#[test]
fn a_missing_collation_is_refused_before_anything_is_made() {
    let pair = Pair::new(Variant::catalog(Mode::Leaf));
    publish_shop(&pair);
    pair.publisher.run("CREATE COLLATION own (locale = 'C'); ALTER TABLE sale ADD sorted text COLLATE own");
    pair.install();
    let call = format!("CALL partrep.subscribe('sub', {}, 'pub')", quote_literal(&pair.publisher.conninfo()));
    assert!(pair.subscriber.expect_error("55000", &call).mentions("collation public.own"));
    assert_eq!((pair.subscriber.has_table("item"), pair.publisher.count("pg_replication_slots")), (false, 0));
}

#[test]
fn columns_that_exchange_names_during_the_copy_keep_their_values() {
    let pair = Pair::new(Variant::stream(Mode::Leaf));
    pair.on_both("CREATE TABLE first (id int); CREATE TABLE second (id int PRIMARY KEY, a int, b int)");
    pair.publisher.run(
        "INSERT INTO first SELECT generate_series(1, 20000); INSERT INTO second VALUES (1, 10, 100);
         CREATE PUBLICATION pub FOR ALL TABLES",
    );
    pair.subscriber.run(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
         CREATE TRIGGER hold BEFORE INSERT ON first FOR EACH ROW EXECUTE FUNCTION hold();
         ALTER TABLE first ENABLE ALWAYS TRIGGER hold; SELECT pg_advisory_lock(1)",
    );
    pair.install();
    let call =
        format!("CALL partrep.subscribe('sub', {}, 'pub', jobs => 1)", quote_literal(&pair.publisher.conninfo()));
    let caller = pair.subscriber.new_session();
    std::thread::scope(|scope| {
        scope.spawn(move || caller.run(&call));
        pair.subscriber
            .wait_until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted)");
        pair.publisher.run(
            "ALTER TABLE second RENAME a TO c; ALTER TABLE second RENAME b TO a; ALTER TABLE second RENAME c TO b",
        );
        pair.subscriber.run("SELECT pg_advisory_unlock(1)");
    });
    assert_same_rows(&pair);
}

#[test]
fn a_sequence_that_only_a_domain_names_comes_too() {
    let pair = Pair::new(Variant::catalog(Mode::Leaf));
    pair.publisher.run(
        "CREATE SCHEMA side; CREATE SEQUENCE side.tickets; CREATE DOMAIN side.ticket AS bigint DEFAULT nextval('side.tickets');
         CREATE TABLE t (id side.ticket PRIMARY KEY); INSERT INTO t DEFAULT VALUES; CREATE PUBLICATION pub FOR TABLE t",
    );
    pair.install();
    subscribe(&pair);
    assert_carried(&pair);
}
