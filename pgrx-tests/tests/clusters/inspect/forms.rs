//! The three forms of `diff`, and what they make of bad input.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use partrep_tests::{Mode, Pair, Variant, each_mode, quote_literal};

use super::{expect, findings, mend, meter, of_kind, run_fixes};
use crate::fixtures::{METER, create_leaf, insert_rows};

each_mode!(the_fixes_prepare_a_subscription);
fn the_fixes_prepare_a_subscription(mode: Mode) {
    let pair = Pair::new(Variant::catalog(mode));
    pair.on_both(
        &(METER.to_owned() + "CREATE TABLE meter_rest PARTITION OF meter DEFAULT; CREATE EXTENSION pg_partrep"),
    );
    pair.subscriber.run(&insert_rows(1));
    pair.publisher.run(&format!(
        "{} CREATE TABLE sale (id serial, zone text, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
         CREATE TABLE sale_eu PARTITION OF sale FOR VALUES IN ('e''u') PARTITION BY HASH (id);
         CREATE TABLE sale_eu_0 PARTITION OF sale_eu FOR VALUES WITH (modulus 1, remainder 0);
         INSERT INTO sale (zone) VALUES ('e''u');
         CREATE PUBLICATION one FOR TABLE meter WITH (publish_via_partition_root = {});
         CREATE PUBLICATION \"Two\" FOR TABLE sale",
        create_leaf(1),
        mode == Mode::Root
    ));
    let conninfo = quote_literal(&pair.publisher.conninfo());
    let connected = format!("diff({conninfo}, 'ONE , \"Two\"')");
    let described =
        format!("diff({}::jsonb)", quote_literal(&pair.publisher.value("SELECT partrep.describe('one, \"Two\"')")));
    let found = findings(&pair.subscriber, &connected);
    assert_eq!(found, findings(&pair.subscriber, &described));
    assert_eq!(of_kind(&found, "missing_table").relation, "public.sale");
    of_kind(&found, "rows_in_default");
    run_fixes(&pair, &found);
    // A table's defaults are compared once it exists, and the sequences that they name after that.
    (0..2).for_each(|_| run_fixes(&pair, &findings(&pair.subscriber, &connected)));
    assert_eq!(findings(&pair.subscriber, &connected), []);
    assert_eq!(pair.subscriber.count("meter_1"), 10);

    pair.subscriber.run("TRUNCATE meter");
    pair.subscriber.run(&format!("CREATE SUBSCRIPTION sub CONNECTION {conninfo} PUBLICATION one, \"Two\""));
    pair.assert_trees_equal("meter");
    pair.assert_trees_equal("sale");
    expect(&pair, &[]);
}

#[test]
fn bad_input_names_its_cause_and_no_password() {
    let pair = meter(Mode::Root);
    let refused = |sqlstate, call: &str| {
        let error = pair.subscriber.expect_error(sqlstate, &format!("SELECT * FROM partrep.{call}"));
        assert!(!error.mentions("sesame"), "{error:?}");
        error
    };
    let conninfo = quote_literal(&pair.publisher.conninfo());
    refused("42704", "diff('nothing')");
    assert!(refused("42704", "diff('host=x password=sesame')").mentions("second argument"));
    for function in ["follow", "sync", "verify", "subscription_state"] {
        refused("42704", &format!("{function}('host=x password=sesame')"));
    }
    for misplaced in ["'host=x password=sesame'", "'password=sesame'", "'postgresql://u:sesame@x/d'"] {
        refused("22023", &format!("diff({conninfo}, {misplaced})"));
        refused("22023", &format!("follow('sub', {misplaced})"));
    }
    refused("22023", "diff('password=sesame what', 'pub')");
    refused("42704", &format!("diff({conninfo}, 'nothing')"));
    refused("22023", &format!("diff({conninfo}, 'a,,b')"));
    refused("22004", "diff(NULL::text)");
    refused("0A000", "diff('{\"format\": 99}'::jsonb)");
    for description in ["[]", "{}", "null", "{\"format\": 1}", "{\"format\": 1, \"tables\": 3}"] {
        assert!(refused("22023", &format!("diff('{description}'::jsonb)")).mentions("malformed description"));
    }
    refused("55000", "unregister('sub', 'meter')");
    refused("42809", "register('sub', 'meter_pkey')");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    pair.subscriber.run("SET partrep.publisher_timeout = '200ms'");
    let (start, port) = (Instant::now(), silent.local_addr().unwrap().port());
    refused("08001", &format!("diff('host=127.0.0.1 port={port} password=sesame', 'pub')"));
    assert!(start.elapsed() < Duration::from_secs(10));

    pair.subscriber.run("ALTER SUBSCRIPTION sub ADD PUBLICATION gone WITH (refresh = false)");
    mend(&pair, &["error missing_publication"]);
}

#[test]
fn the_oldest_publisher_can_be_compared() {
    let pair = Pair::configured(Variant::catalog(Mode::Leaf), |publisher| publisher.major(13), |subscriber| subscriber);
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.install();
    pair.publisher.run(&(create_leaf(1) + &insert_rows(1)));
    mend(&pair, &["error missing_leaf meter_1"]);
    pair.assert_trees_equal("meter");
    assert!(findings(&pair.subscriber, "diagnose()").iter().all(|finding| finding.kind != "not_compared"));
}
