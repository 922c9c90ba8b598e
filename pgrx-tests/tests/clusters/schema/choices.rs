//! Changes are followed, and not differences.

use partrep_tests::{Mode, Pair, Source, Variant, allow_differences, each_source};

use super::{SHOP, SHOP_ROWS, assert_carried, assert_same_rows, migrate, shop, shop_with};

fn root(source: Source) -> Variant {
    Variant { mode: Mode::Root, source }
}

#[track_caller]
fn wait_settled(pair: &Pair) {
    pair.wait_caught_up();
    pair.wait_for_next_check();
    pair.assert_healthy();
}

each_source!(what_the_subscriber_chose_stays);
fn what_the_subscriber_chose_stays(source: Source) {
    let pair = shop(root(source));
    pair.subscriber.run(
        "CREATE INDEX own ON item (sold); ALTER TABLE item ADD seen int DEFAULT 7, ALTER sold TYPE numeric;
         DROP INDEX item_sku",
    );
    wait_settled(&pair);
    migrate(&pair, "CREATE INDEX theirs ON item (sold)\n ALTER TABLE item ALTER sold TYPE bigint, ADD maker text");
    wait_settled(&pair);
    migrate(&pair, "DROP INDEX theirs\n INSERT INTO item (id, sku) VALUES (99, 'new')");
    wait_settled(&pair);
    assert_eq!(pair.subscriber.rows("SELECT DISTINCT pg_typeof(sold), seen FROM item"), ["numeric|7"]);
    let indexes = "SELECT indexname FROM pg_indexes WHERE tablename = 'item' ORDER BY 1";
    assert_eq!(pair.subscriber.rows(indexes), ["item_pkey", "own"]);
    assert_same_rows(&pair);
}

each_source!(ddl_that_was_run_here_first_is_adopted);
fn ddl_that_was_run_here_first_is_adopted(source: Source) {
    const DDL: &str = "
        CREATE TYPE size AS ENUM ('s'); ALTER TYPE grade ADD VALUE 'best';
        ALTER TABLE item ADD size size DEFAULT 's', ALTER sold TYPE bigint; CREATE INDEX by_sold ON item (sold);
        CREATE TABLE review (id serial PRIMARY KEY, item int REFERENCES item)";
    let pair = shop(root(source));
    pair.subscriber.run(DDL);
    pair.publisher.run(DDL);
    pair.publisher.run("INSERT INTO review (item) VALUES (1); UPDATE item SET grade = 'best' WHERE id = 1");
    assert_carried(&pair);
}

each_source!(with_ddl_rows_only_what_rows_need_is_carried);
fn with_ddl_rows_only_what_rows_need_is_carried(source: Source) {
    let pair = shop_with(root(source), ", ddl => ' Rows'");
    migrate(
        &pair,
        "CREATE TABLE review (id serial PRIMARY KEY, item int REFERENCES item, body text NOT NULL DEFAULT 'x' CHECK (body > ''))
         CREATE INDEX ON review (item)
         ALTER TABLE item DROP CONSTRAINT modest, ADD listed bool NOT NULL DEFAULT true
         INSERT INTO review (item) VALUES (1), (2)
         UPDATE review SET body = 'y' WHERE id = 1
         UPDATE item SET discount = 90",
    );
    assert_same_rows(&pair);
    wait_settled(&pair);
    let made = "SELECT conname FROM pg_constraint WHERE conrelid = 'review'::regclass AND contype <> 'n'
                UNION SELECT relname FROM pg_class WHERE relname ^@ 'review_'
                UNION SELECT adnum::text FROM pg_attrdef WHERE adrelid IN ('review'::regclass, 'item'::regclass)";
    assert_eq!(pair.subscriber.rows(made), ["review_pkey"]);

    pair.steps("partrep.follow('sub', ddl => 'all')");
    assert_carried(&pair);
    pair.subscriber.expect_error("22023", "SELECT partrep.follow('sub', ddl => 'some')");
}

each_source!(a_table_joins_and_leaves_a_publication);
fn a_table_joins_and_leaves_a_publication(source: Source) {
    allow_differences();
    let pair = Pair::new(root(source));
    pair.publisher.run(&format!("{SHOP}; {SHOP_ROWS}"));
    pair.on_both("CREATE TABLE first (id int PRIMARY KEY)");
    pair.subscribe("TABLE first");
    pair.follow();
    migrate(&pair, "ALTER PUBLICATION pub ADD TABLE item, sale\n UPDATE item SET title = 'u' WHERE id = 1");
    assert_same_rows(&pair);
    assert!(!pair.subscriber.has_table("visit"));

    migrate(&pair, "ALTER PUBLICATION pub DROP TABLE item\n DELETE FROM item\n ALTER TABLE item DROP title");
    pair.subscriber.wait_until("NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'item'::regclass)");
    wait_settled(&pair);
    assert_eq!(pair.subscriber.number("SELECT count(title) FROM item"), 20);
}

each_source!(a_constant_default_or_a_wider_type_copies_no_rows);
fn a_constant_default_or_a_wider_type_copies_no_rows(source: Source) {
    let pair = shop(root(source));
    pair.assert_healthy();
    migrate(
        &pair,
        "ALTER TABLE item ADD stock int NOT NULL DEFAULT 5, ALTER sku TYPE varchar(20)
         ALTER TABLE sale ADD paid bool DEFAULT true
         INSERT INTO item (id, sku) VALUES (99, 'longer than before')",
    );
    assert_carried(&pair);
    pair.publisher.run("ALTER TABLE item ALTER sold TYPE bigint");
    assert_carried(&pair);
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'fill'"), 0);
}

#[test]
fn diff_names_what_the_subscriber_lacks_and_its_fixes_supply_it() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), SHOP, "ALL TABLES");
    pair.install();
    pair.publisher.run(
        "ALTER TYPE grade ADD VALUE 'best'; CREATE INDEX ON item (sold); CREATE SEQUENCE invoice;
         ALTER TABLE item ADD CHECK (sold > 0), DROP CONSTRAINT modest, ALTER title SET DEFAULT 'x';
         ALTER TABLE visit ADD FOREIGN KEY (item) REFERENCES item",
    );
    let kinds = [
        "column_definition",
        "extra_constraint",
        "missing_constraint",
        "missing_index",
        "missing_sequence",
        "missing_type",
    ];
    assert_eq!(pair.subscriber.rows("SELECT DISTINCT kind FROM partrep.diff('sub') ORDER BY 1"), kinds);
    pair.subscriber.rows("SELECT fix FROM partrep.diff('sub')").iter().for_each(|fix| pair.subscriber.run(fix));
    super::assert_same_schema(&pair);
    assert_eq!(pair.subscriber.count("partrep.diff('sub')"), 0);
}
