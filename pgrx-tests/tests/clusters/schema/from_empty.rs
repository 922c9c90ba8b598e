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
