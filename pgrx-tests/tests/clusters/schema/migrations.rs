//! Migrations that applications run, each followed by a write that needs it.

use partrep_tests::{Variant, each_variant};

/// A migration that drops something has a query for the values that must still be here, and the command that ends them.
macro_rules! carried {
    ($($name:ident $(leaving $kept:literal as $rows:literal, $clean_up:literal)?: $lines:literal)+) => {$(
        each_variant!($name, needs_preload);
        fn $name(variant: Variant) {
            let pair = super::shop(variant);
            super::migrate(&pair, $lines);
            $(
                super::assert_same_rows(&pair);
                pair.subscriber.wait_for_rows($kept, &[$rows]);
                pair.subscriber.run($clean_up);
            )?
            super::assert_carried(&pair);
        }
    )+};
}

carried! {
    a_nullable_column: "
        ALTER TABLE item ADD maker text
        INSERT INTO item (id, sku, maker) VALUES (99, 'new', 'm')"

    a_default_that_is_dropped_at_once: "
        BEGIN
        ALTER TABLE item ADD listed bool DEFAULT false NOT NULL
        ALTER TABLE item ALTER listed DROP DEFAULT
        COMMIT
        INSERT INTO item (id, sku, listed) VALUES (99, 'new', true)"

    a_default_of_now: "
        ALTER TABLE item ADD added timestamptz NOT NULL DEFAULT now()
        INSERT INTO item (id, sku) VALUES (99, 'new')"

    a_volatile_default: "
        ALTER TABLE item ADD token uuid NOT NULL DEFAULT gen_random_uuid()
        INSERT INTO item (id, sku) VALUES (99, 'new')"

    a_column_of_a_new_enum: "
        CREATE TYPE size AS ENUM ('s', 'm')
        ALTER TABLE item ADD size size
        INSERT INTO item (id, sku, size) VALUES (99, 'new', 'm')"

    a_generated_column: "
        ALTER TABLE item ADD label text GENERATED ALWAYS AS (upper(sku)) STORED
        INSERT INTO item (id, sku) VALUES (99, 'new')"

    a_not_null_column_dropped leaving "SELECT sum(amount_old) FROM sale" as "210", "ALTER TABLE sale DROP amount_old": "
        ALTER TABLE sale DROP amount
        INSERT INTO sale VALUES (50, 'x')"

    a_column_dropped_without_a_key leaving "SELECT count(page_old) FROM visit_old" as "20", "DROP TABLE visit_old": "
        ALTER TABLE visit DROP page
        UPDATE visit SET item = 100 WHERE item = 1
        DELETE FROM visit WHERE item = 2"

    a_renamed_column: "
        ALTER TABLE item RENAME title TO heading
        INSERT INTO item (id, sku, heading) VALUES (99, 'new', 'h')"

    a_column_dropped_and_added_again leaving "SELECT count(buyer_old) FROM sale WHERE id < 50" as "20", "ALTER TABLE sale DROP buyer_old": "
        ALTER TABLE sale DROP buyer
        ALTER TABLE sale ADD buyer text
        INSERT INTO sale (id, buyer) VALUES (50, 'x')"

    a_backfilled_column_that_replaces_another
        leaving "SELECT min(buyer_old) FROM sale" as "b1", "ALTER TABLE sale DROP buyer_old": "
        ALTER TABLE sale ADD buyer_new text
        UPDATE sale SET buyer_new = upper(buyer)
        BEGIN
        ALTER TABLE sale DROP buyer
        ALTER TABLE sale RENAME buyer_new TO buyer
        COMMIT"

    columns_that_swap_names: "
        BEGIN
        ALTER TABLE item RENAME title TO spare
        ALTER TABLE item RENAME tags TO title
        ALTER TABLE item RENAME spare TO tags
        COMMIT
        INSERT INTO item (id, sku) VALUES (99, 'new')"

    a_wider_integer: "
        ALTER TABLE item ALTER sold TYPE bigint
        INSERT INTO item (id, sku, sold) VALUES (99, 'new', 5000000000)"

    a_wider_scale: "
        ALTER TABLE item ALTER weight TYPE numeric(9, 4)
        INSERT INTO item (id, sku, weight) VALUES (99, 'new', 1.2345)"

    a_type_changed_by_a_cast: "
        ALTER TABLE item ALTER tags TYPE jsonb USING tags::jsonb
        INSERT INTO item (id, sku) VALUES (99, 'new')"

    a_type_changed_by_a_formula: "
        ALTER TABLE item ALTER price TYPE bigint USING price * 100
        INSERT INTO item (id, sku, price) VALUES (99, 'new', 5)"

    not_null_given_up: "
        ALTER TABLE item ALTER sku DROP NOT NULL
        INSERT INTO item (id, sku) VALUES (99, NULL)"

    a_new_label: "
        ALTER TYPE grade ADD VALUE 'fair' BEFORE 'fine'
        INSERT INTO item (id, sku, grade) VALUES (99, 'new', 'fair')"

    a_renamed_label: "
        ALTER TYPE grade RENAME VALUE 'poor' TO 'worn'
        INSERT INTO item (id, sku, grade) VALUES (99, 'new', 'worn')"

    an_index_built_concurrently: "
        CREATE INDEX CONCURRENTLY ON item (sold)
        INSERT INTO item (id, sku) VALUES (99, 'new')"

    new_constraints: "
        ALTER TABLE visit ADD FOREIGN KEY (item) REFERENCES item NOT VALID
        ALTER TABLE visit VALIDATE CONSTRAINT visit_item_fkey
        ALTER TABLE item ADD CHECK (discount > 0)
        INSERT INTO item (id, sku) VALUES (99, 'new')"

    a_check_given_up: "
        ALTER TABLE item DROP CONSTRAINT modest
        INSERT INTO item (id, sku, discount) VALUES (99, 'new', 90)"

    a_unique_index_given_up: "
        DROP INDEX item_sku
        INSERT INTO item (id, sku) VALUES (99, 's1')"

    a_new_table: "
        CREATE TABLE review (id bigserial PRIMARY KEY, item int REFERENCES item, body text NOT NULL DEFAULT '')
        CREATE INDEX ON review (item)
        INSERT INTO review (item) VALUES (1), (2)"

    a_new_tree_in_a_new_schema: "
        CREATE SCHEMA stock
        CREATE TABLE stock.level (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day)
        CREATE TABLE stock.level_27 PARTITION OF stock.level FOR VALUES FROM ('2027-01-01') TO ('2028-01-01')
        INSERT INTO stock.level VALUES (1, '2027-05-05')"

    a_table_that_lives_for_one_transaction leaving "SELECT count(*) FROM spare" as "20", "DROP TABLE spare": "
        BEGIN
        CREATE TABLE spare AS TABLE item
        UPDATE item SET title = upper(title)
        DROP TABLE spare
        COMMIT"

    a_dropped_table leaving "SELECT count(*) FROM visit" as "20", "DROP TABLE visit": "
        DROP TABLE visit
        INSERT INTO item (id, sku) VALUES (99, 'new')"

    a_new_primary_key: "
        ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (id, sku)
        INSERT INTO item (id, sku) VALUES (1, 'new')
        UPDATE item SET title = 'u' WHERE id = 1"

    a_renamed_table: "
        ALTER TABLE item RENAME TO product
        UPDATE product SET title = 'u' WHERE id < 5"

    a_table_that_replaces_another leaving "SELECT count(*) FROM visit_old" as "20", "DROP TABLE visit_old": "
        BEGIN
        CREATE TABLE successor (LIKE visit)
        ALTER TABLE successor REPLICA IDENTITY FULL
        INSERT INTO successor SELECT item * 2, page FROM visit WHERE item < 9
        DROP TABLE visit
        ALTER TABLE successor RENAME TO visit
        COMMIT
        DELETE FROM visit WHERE item = 2"

    a_table_that_becomes_a_tree: "
        BEGIN
        ALTER TABLE visit RENAME TO visit_old
        CREATE TABLE visit (LIKE visit_old) PARTITION BY RANGE (item)
        ALTER TABLE visit REPLICA IDENTITY FULL
        ALTER TABLE visit ATTACH PARTITION visit_old FOR VALUES FROM (MINVALUE) TO (100)
        CREATE TABLE visit_new PARTITION OF visit FOR VALUES FROM (100) TO (200)
        COMMIT
        INSERT INTO visit VALUES (50, 'old'), (150, 'new')
        UPDATE visit_old SET page = 'u' WHERE item = 1"
}
