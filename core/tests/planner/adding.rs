//! A partition that is new on the publisher.

use partrep_core::model::{Bound, Identity, RangeDatum, Strategy};
use partrep_core::plan::Work;

use crate::NOTHING;
use crate::servers::Mode::{Leaf, Root};
use crate::servers::Source::{Catalog, Stream};
use crate::servers::{
    Database, OTHER_SUBSCRIPTION, Pair, Row, SUBSCRIPTION, expression_key, fixes, hash, key, list, range, summaries,
};

fn with_new_leaf(mut pair: Pair) -> Pair {
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair
}

fn add_own_row(pair: &mut Pair, table: &str, a: u32) {
    pair.on_subscriber(|db| db.insert(db.get(table).oid, Row { id: 1000 + a, a, b: a }).map(drop));
}

#[test]
fn equal_trees_are_only_remembered() {
    for mode in [Root, Leaf] {
        let mut pair = Pair::subscribed(mode);
        assert_eq!(pair.follow(Catalog), NOTHING);
        assert_eq!(pair.subscriber.mappings.len(), 3);
        assert_eq!(pair.plan().tasks, []);
    }
}

#[test]
fn a_new_leaf_is_registered_only_where_its_name_is_sent() {
    for (mode, registered) in [(Root, &["t"][..]), (Leaf, &["t_0", "t_1", "t_2"])] {
        let mut pair = with_new_leaf(Pair::following(mode, Stream));
        pair.insert(&[25]);
        assert_eq!(pair.apply(), ["create t_2"]);
        assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20, t_2 20..30)");
        assert_eq!(pair.subscriber.registered(), registered);
        assert_eq!(pair.values("t_2"), [25]);
        assert_eq!(pair.subscriber.queued(), NOTHING);
    }
}

#[test]
fn a_new_level_is_made_with_all_below_it_in_one_task() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_publisher(|db| {
        db.create_level("m", "t", range(20, 30), key(Strategy::List, "b"))?;
        db.create("m_1", "m", list(&[1, 2]))?;
        db.create_level("n", "m", Bound::Default, key(Strategy::Hash, "id"))?;
        db.create("n_0", "n", hash(1, 0))
    });
    assert_eq!(pair.poll(), ["create m"]);
    assert_eq!(pair.outline(), "t(m 20..30(m_1 1|2, n default(n_0 0%1)), t_0 0..10, t_1 10..20)");
    assert_eq!(pair.subscriber.registered(), ["m_1", "n_0", "t_0", "t_1"]);
}

#[test]
fn a_table_that_is_attached_with_rows_is_filled() {
    for mode in [Root, Leaf] {
        let mut pair = Pair::following(mode, Stream);
        pair.on_publisher(|db| db.create_table("loaded", None));
        pair.insert_into("loaded", &[25]);
        pair.on_publisher(|db| db.attach("loaded", "t", range(20, 30)));
        assert_eq!(pair.apply(), ["create loaded"]);
        assert_eq!(pair.subscriber.queued(), ["fill loaded"]);
    }
}

#[test]
fn without_a_worker_postgresql_copies_a_new_leaf_that_has_rows() {
    let mut pair = with_new_leaf(Pair::subscribed(Leaf));
    pair.insert(&[25]);
    assert_eq!(pair.sync(), ["create t_2"]);
    assert_eq!(pair.subscriber.db.get("t_2").registration(SUBSCRIPTION).unwrap().state, 'i');
    assert_eq!(pair.subscriber.queued(), NOTHING);
}

#[test]
fn a_local_partition_with_equal_values_is_adopted_and_renamed_only_in_leaf_mode() {
    let padded = |text: &str| vec![RangeDatum::Value(text.to_owned())];
    for (mode, name) in [(Root, "own"), (Leaf, "t_2")] {
        let mut pair = with_new_leaf(Pair::following(mode, Catalog));
        pair.on_subscriber(|db| db.create("own", "t", Bound::Range { from: padded("020"), to: padded("+30") }));
        let own = pair.subscriber.db.get("own").oid;
        assert_eq!(pair.poll(), [format!("adopt {name}")]);
        assert_eq!(pair.subscriber.db.get(name).oid, own);
        assert_eq!(pair.subscriber.db.tables.len(), 4);
    }
}

#[test]
fn an_adopted_leaf_whose_changes_were_skipped_is_filled() {
    let mut pair = with_new_leaf(Pair::following(Leaf, Catalog));
    pair.on_subscriber(|db| db.create("t_2", "t", range(20, 30)));
    pair.insert(&[25]);
    assert_eq!(pair.poll(), ["adopt t_2"]);
    assert_eq!(pair.subscriber.queued(), ["fill t_2"]);
}

#[test]
fn an_empty_table_with_the_name_and_the_columns_is_attached() {
    let mut pair = with_new_leaf(Pair::following(Leaf, Catalog));
    pair.on_subscriber(|db| db.create_table("t_2", None));
    assert_eq!(pair.poll(), ["attach t_2"]);
    assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20, t_2 20..30)");
}

#[test]
fn a_table_with_the_name_and_rows_of_its_own_stops_apply_until_it_is_renamed() {
    let mut pair = with_new_leaf(Pair::following(Leaf, Stream));
    pair.on_subscriber(|db| db.create_table("t_2", None));
    add_own_row(&mut pair, "t_2", 21);
    pair.insert(&[25]);
    assert_eq!(pair.apply(), NOTHING);
    assert!(pair.stall.is_some());
    let findings = pair.plan().findings;
    assert_eq!(fixes(&findings), ["ALTER TABLE public.t_2 RENAME TO t_2_old"]);
    pair.run_fixes(&findings);
    pair.settle();
    assert_eq!((pair.values("t_2"), pair.values("t_2_old")), (vec![25], vec![21]));
}

#[test]
fn an_index_with_the_name_is_a_finding_with_no_fix() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_subscriber(|db| db.create_table("other", None));
    pair.on_publisher(|db| db.create("other_pkey", "t", range(20, 30)));
    let findings = pair.plan().findings;
    assert_eq!(summaries(&findings), ["error leaf_name other_pkey"]);
    assert_eq!(fixes(&findings), NOTHING);
}

#[test]
fn a_partition_that_another_subscription_knows_is_not_renamed() {
    let mut pair = with_new_leaf(Pair::following(Leaf, Catalog));
    pair.on_subscriber(|db| db.create("theirs", "t", range(20, 30)));
    pair.on_subscriber(|db| db.register("theirs", OTHER_SUBSCRIPTION, 'r'));
    assert_eq!(pair.poll(), NOTHING);
    assert_eq!(summaries(&pair.plan().findings), ["error leaf_name theirs"]);
}

#[test]
fn rows_in_a_local_default_move_to_the_new_leaf() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_subscriber(|db| db.create("rest", "t", Bound::Default));
    add_own_row(&mut pair, "t", 25);
    add_own_row(&mut pair, "t", 35);
    let mut pair = with_new_leaf(pair);
    assert_eq!(pair.poll(), ["create t_2"]);
    assert_eq!(pair.outline(), "t(rest default, t_0 0..10, t_1 10..20, t_2 20..30)");
    assert_eq!((pair.values("t_2"), pair.values("rest")), (vec![25], vec![35]));
}

#[test]
fn a_local_partition_that_overlaps_stops_only_that_leaf() {
    let mut pair = with_new_leaf(Pair::following(Root, Catalog));
    pair.on_subscriber(|db| db.create("own", "t", range(20, 25)));
    pair.on_publisher(|db| db.create("t_3", "t", range(30, 40)));
    assert_eq!(pair.poll(), ["create t_3"]);
    let findings = pair.plan().findings;
    assert_eq!(summaries(&findings), ["error bound_mismatch own"]);
    assert_eq!(fixes(&findings), ["ALTER TABLE public.t DETACH PARTITION public.own"]);
}

#[test]
fn a_bound_that_is_no_value_of_the_local_key_is_a_finding() {
    let mut pair = with_new_leaf(Pair::following(Root, Catalog));
    let value = |text: &str| vec![RangeDatum::Value(text.to_owned())];
    pair.on_publisher(|db| db.change("t_2", |it| it.bound = Some(Bound::Range { from: value("20"), to: value("x") })));
    assert_eq!(pair.poll(), NOTHING);
    assert_eq!(summaries(&pair.plan().findings), ["error key_mismatch t"]);
}

#[test]
fn a_key_expression_with_a_users_function_is_used_only_if_the_local_tree_has_it() {
    let level = |name, from| {
        move |db: &mut Database| db.create_level(name, "t", range(from, from + 10), expression_key(Strategy::List))
    };
    let mut pair = Pair::following(Root, Catalog);
    pair.on_publisher(level("m", 20));
    pair.on_publisher(level("n", 30));
    assert_eq!(pair.poll(), NOTHING);
    assert_eq!(summaries(&pair.plan().findings), ["error missing_leaf m", "error missing_leaf n"]);
    pair.on_subscriber(level("m", 20));
    assert_eq!(pair.poll(), ["adopt m", "create n"]);
}

#[test]
fn a_new_leaf_belongs_to_the_owner_of_its_parent_even_in_a_schema_closed_to_that_role() {
    let mut pair = with_new_leaf(Pair::following(Root, Catalog));
    pair.on_subscriber(|db| db.change("t", |table| table.owner = "app".to_owned()));
    pair.subscriber.db.closed_schemas.insert("public".to_owned());
    let schemas = pair.subscriber.db.schemas.clone();
    assert_eq!(pair.poll(), ["create t_2"]);
    assert_eq!(pair.subscriber.db.get("t_2").owner, "app");
    assert_eq!(pair.subscriber.db.schemas, schemas);
}

#[test]
fn a_new_leaf_gets_the_key_and_identity_that_only_the_published_leaf_has() {
    let tree = |db: &mut Database| Pair::two_leaves(db).and(db.drop_keys("t"));
    let mut pair = Pair::of(Leaf, tree, tree);
    pair.follow(Catalog);
    let mut pair = with_new_leaf(pair);
    pair.on_publisher(|db| db.add_primary_key("t_2", &["id"]));
    pair.on_publisher(|db| db.change("t_2", |table| table.identity = Identity::Full));
    pair.poll();
    let made = pair.subscriber.db.get("t_2");
    assert_eq!((&made.primary_key().unwrap().columns[..], made.identity), (&["id".to_owned()][..], Identity::Full));
}

#[test]
fn a_new_leaf_takes_after_the_template_except_for_a_second_primary_key() {
    let template = r#"{
        "tablespace": "fast",
        "storage": [{"of_toast": false, "name": "fillfactor", "value": "70"}],
        "indexes": [
            {"primary": true, "unique": true, "constraint": "PRIMARY KEY (id)", "definition": "USING btree (id)"},
            {"primary": false, "unique": false, "constraint": null, "definition": "USING btree (note)"}
        ],
        "grants": [{"privilege": "SELECT", "column": null, "grantee": "reader", "grantable": false}]
    }"#;
    let mut pair = with_new_leaf(Pair::following(Root, Catalog));
    pair.subscriber.template = Some(serde_json::from_str(template).unwrap());
    let script = pair.plan().tasks[0].script("sub").unwrap();
    let (create, rest) = script.split_once(";\n").unwrap();
    assert!(create.ends_with(" WITH (fillfactor = '70') TABLESPACE fast"), "{create}");
    let expected = [
        "CREATE INDEX ON public.t_2 USING btree (note)",
        "GRANT SELECT ON public.t_2 TO reader",
        "ALTER TABLE public.t ATTACH PARTITION public.t_2 FOR VALUES FROM ('20') TO ('30')",
    ];
    assert_eq!(rest, expected.join(";\n"));
}

#[test]
fn an_unlogged_leaf_is_made_with_a_warning_and_is_not_registered() {
    let mut pair = with_new_leaf(Pair::following(Leaf, Catalog));
    pair.on_publisher(|db| db.change("t_2", |table| table.unlogged = true));
    assert_eq!(summaries(&pair.plan().findings), ["warning unsupported_leaf t_2"]);
    assert_eq!(pair.poll(), ["create t_2"]);
    assert_eq!(pair.subscriber.registered(), ["t_0", "t_1"]);
}

#[test]
fn a_leaf_that_comes_back_is_made_anew_and_filled() {
    let mut pair = Pair::following(Leaf, Stream);
    pair.on_publisher(|db| db.detach("t_0"));
    pair.insert_into("t_0", &[6]);
    pair.on_publisher(|db| db.attach("t_0", "t", range(0, 10)));
    pair.settle();
    assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20); t_0_old");
    assert_eq!((pair.values("t_0"), pair.values("t_0_old")), (vec![5, 6], vec![5]));
    assert_eq!(pair.subscriber.registered(), ["t_0", "t_1"]);
}

#[test]
fn a_leaf_that_stayed_published_while_it_was_detached_is_attached_again() {
    let mut pair = Pair::following(Leaf, Stream);
    pair.publication().all_tables = true;
    pair.on_publisher(|db| db.detach("t_0"));
    pair.insert_into("t_0", &[6]);
    pair.on_publisher(|db| db.attach("t_0", "t", range(0, 10)));
    assert_eq!(pair.apply(), ["detach t_0", "attach t_0"]);
    assert_eq!(pair.values("t_0"), [5, 6]);
    assert_eq!(pair.subscriber.queued(), NOTHING);
}

#[test]
fn a_leaf_that_was_split_between_two_reads_is_replaced_and_its_parts_are_filled() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_publisher(|db| {
        db.drop("t_0")?;
        db.create("low", "t", range(0, 5))?;
        db.create("high", "t", range(5, 10))
    });
    pair.insert(&[1, 7]);
    pair.settle();
    assert_eq!(pair.outline(), "t(high 5..10, low 0..5, t_1 10..20); t_0");
    assert_eq!(pair.values("t"), [15, 1, 7]);
}

#[test]
fn a_kept_leaf_whose_bound_is_used_again_is_adopted_and_its_earlier_rows_are_left_to_a_person() {
    let mut pair = Pair::following(Root, Stream);
    pair.publication().actions.delete = false;
    pair.on_publisher(|db| db.drop("t_0"));
    pair.on_publisher(|db| db.create("t_0", "t", range(0, 10)));
    assert_eq!(pair.apply(), ["keep t_0", "adopt t_0", "keep t_0"]);
    assert_eq!(pair.values("t_0"), [5]);
    let work = &pair.subscriber.backlog.values().next().unwrap().work;
    assert!(
        matches!(work, Work::Decide { fix, .. } if fix.ends_with("'public.t_0', delete_extra => true)")),
        "{work:?}"
    );
}

#[test]
fn a_leaf_that_was_removed_here_is_put_back() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_subscriber(|db| db.detach("t_0").and(db.drop("t_1")));
    assert_eq!(pair.poll(), ["attach t_0", "create t_1"]);
    assert_eq!(pair.subscriber.queued(), ["fill t_0", "fill t_1"]);
}

#[test]
fn with_two_way_replication_a_leaf_that_was_removed_here_is_put_back_only_on_request() {
    let mut pair = Pair::following(Root, Catalog);
    pair.two_way = true;
    pair.on_subscriber(|db| db.detach("t_0"));
    assert_eq!(pair.poll(), NOTHING);
    assert_eq!(fixes(&pair.plan().findings), ["SELECT * FROM partrep.sync('sub')"]);
    assert_eq!(pair.sync(), ["attach t_0"]);
}

#[test]
fn with_two_way_replication_a_local_partition_with_the_bound_is_not_filled() {
    for (two_way, queued) in [(true, &NOTHING[..]), (false, &["fill t_2"])] {
        let mut pair = with_new_leaf(Pair::following(Root, Catalog));
        pair.two_way = two_way;
        pair.on_subscriber(|db| db.create("t_2", "t", range(20, 30)));
        pair.insert(&[25]);
        pair.poll();
        assert_eq!(pair.subscriber.queued(), queued);
    }
}

#[test]
fn a_leaf_that_comes_back_out_of_a_detached_level_is_made_anew() {
    let mut pair = Pair::following(Leaf, Stream);
    pair.on_publisher(|db| db.create_level("m", "t", range(20, 30), key(Strategy::Range, "a")));
    pair.on_publisher(|db| db.create("m_0", "m", range(20, 30)));
    pair.insert(&[25]);
    pair.on_publisher(|db| db.detach("m"));
    pair.on_publisher(|db| db.detach("m_0"));
    pair.on_publisher(|db| db.attach("m_0", "t", range(20, 30)));
    pair.settle();
    assert_eq!(pair.outline(), "m(m_0_old 20..30); t(m_0 20..30, t_0 0..10, t_1 10..20)");
    assert_eq!(pair.values("t"), [5, 15, 25]);
}

#[test]
fn a_leaf_that_moved_into_a_new_level_between_two_reads_leaves_its_old_place() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_publisher(|db| {
        db.detach("t_0")?;
        db.create_level("m", "t", Bound::Default, key(Strategy::Range, "b"))?;
        db.attach("t_0", "m", range(0, 10))
    });
    pair.settle();
    assert_eq!(pair.outline(), "t(m default(t_0 0..10), t_1 10..20); t_0_old");
    assert_eq!(pair.values("t"), [5, 15]);
}

#[test]
fn a_default_that_was_given_a_bound_between_two_reads_is_replaced() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_publisher(|db| db.create("rest", "t", Bound::Default));
    pair.settle();
    pair.on_publisher(|db| db.detach("rest").and(db.attach("rest", "t", range(20, 30))));
    assert_eq!(pair.poll(), ["create rest"]);
    assert_eq!(pair.outline(), "rest_old; t(rest 20..30, t_0 0..10, t_1 10..20)");
}
