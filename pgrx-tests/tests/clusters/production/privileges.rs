//! Who may call what, and that a table's owner gains nothing through us.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, major_under_test, quote_literal};

use crate::fixtures::{METER, bound, create_leaf_with_rows, following_meter};

const SUPERUSER: &str = "postgres";
const SUBSCRIBER: &str = "subscription_owner";
const TABLE_OWNER: &str = "table_owner";
const MONITOR: &str = "watcher";
const EVERYONE: &[&str] = &[SUPERUSER, SUBSCRIBER, TABLE_OWNER, MONITOR, "nobody"];
const PASSWORD: &str = "swordfish";

/// The subscription belongs to a role that is no superuser, and its connection needs a password.
fn pair_with_roles(variant: Variant) -> Pair {
    let pair = Pair::new(variant);
    pair.on_both(&format!(
        "CREATE ROLE {TABLE_OWNER} LOGIN; CREATE ROLE {SUBSCRIBER} LOGIN SUPERUSER IN ROLE {TABLE_OWNER};
         CREATE ROLE {MONITOR} LOGIN IN ROLE pg_monitor; CREATE ROLE nobody LOGIN;
         GRANT CREATE ON SCHEMA public TO {TABLE_OWNER}; SET ROLE {TABLE_OWNER}; {METER} RESET ROLE"
    ));
    pair.publisher
        .run(&format!("CREATE ROLE replicator LOGIN REPLICATION PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data"));
    let rules = "host all replicator 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n";
    std::fs::write(pair.publisher.data_dir().join("pg_hba.conf"), rules).expect("a writable data directory");
    pair.publisher.restart();
    pair.subscribe("TABLE meter");
    pair.subscriber.run(&format!(
        "ALTER SUBSCRIPTION sub CONNECTION {}; ALTER SUBSCRIPTION sub OWNER TO {SUBSCRIBER}; ALTER ROLE {SUBSCRIBER} NOSUPERUSER",
        conninfo(&pair)
    ));
    pair.install();
    pair
}

fn conninfo(pair: &Pair) -> String {
    quote_literal(&format!("{} user=replicator password={PASSWORD}", pair.publisher.conninfo()))
}

#[test]
fn each_function_admits_exactly_its_roles() {
    let pair = pair_with_roles(Variant::catalog(Mode::Root));
    pair.subscriber.run("CREATE PUBLICATION onward FOR TABLE meter");
    let owners = &[SUPERUSER, SUBSCRIBER][..];
    let by_conninfo = format!("diff({}, 'pub')", conninfo(&pair));
    let calls = [
        ("preview('onward')", EVERYONE),
        ("tree('meter')", EVERYONE),
        ("describe('onward')", EVERYONE),
        ("diff(partrep.describe('onward'))", EVERYONE),
        ("diff('sub')", owners),
        (&by_conninfo, &[SUPERUSER]),
        ("diagnose()", &[SUPERUSER, SUBSCRIBER, MONITOR]),
        ("register('sub', 'meter')", owners),
        ("unregister('sub', 'meter_0')", owners),
        ("subscribe_progress", EVERYONE),
        ("sync('sub')", owners),
        ("unstick('sub')", owners),
        ("verify('sub')", owners),
        ("accept('sub', 'meter')", owners),
        ("resync('sub', 'meter')", owners),
        ("doubts", EVERYONE),
        ("unfollow('sub')", owners),
        ("follow('sub')", owners),
        ("configure('meter')", &[SUPERUSER, SUBSCRIBER, TABLE_OWNER]),
        ("publish()", &[SUPERUSER]),
        ("unpublish()", &[SUPERUSER]),
        ("stored_state", &[SUPERUSER]),
        ("stored_history", &[SUPERUSER]),
        ("read_state()", &[SUPERUSER]),
        ("outbox", &[SUPERUSER]),
        ("inbox", &[SUPERUSER]),
        ("publisher_script()", EVERYONE),
    ];
    let sessions = EVERYONE.iter().map(|&role| (role, pair.subscriber.new_session_as(role, "postgres")));
    for (role, session) in sessions {
        for (call, admitted) in calls {
            let result = session.try_query(&format!("SELECT * FROM partrep.{call}"));
            let refusal = result.as_ref().err().map(|error| error.sqlstate.as_str());
            assert_eq!(refusal, (!admitted.contains(&role)).then_some("42501"), "{call} as {role}: {result:?}");
            assert!(!format!("{result:?}").contains(PASSWORD), "{call} as {role}: {result:?}");
        }
        // A superuser gets as far as the name, which is taken.
        let subscribe = format!("CALL partrep.subscribe('sub', {}, 'pub')", conninfo(&pair));
        let error = session.expect_error(if role == SUPERUSER { "42710" } else { "42501" }, &subscribe);
        assert!(!error.mentions(PASSWORD), "{error:?}");
    }

    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_recovered("meter");
    for &role in EVERYONE {
        let session = pair.subscriber.new_session_as(role, "postgres");
        for view in ["status", "history", "subscription_state()"] {
            let rows = session.try_query(&format!("SELECT * FROM partrep.{view}")).unwrap_or_default();
            assert_eq!(!rows.is_empty(), [SUPERUSER, SUBSCRIBER, MONITOR].contains(&role), "{view} as {role}");
            assert!(!format!("{rows:?}").contains(PASSWORD));
        }
    }
}

#[test]
fn a_subscription_whose_owner_is_no_superuser_follows_the_stream() {
    let pair = pair_with_roles(Variant::stream(Mode::Leaf));
    let owner = pair.subscriber.new_session_as(SUBSCRIBER, "postgres");
    owner.run("SELECT partrep.follow('sub', source => 'stream')");
    pair.wait_for_source(Source::Stream);
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.rows("SELECT source FROM partrep.history WHERE action = 'create'"), ["stream"]);
    assert_eq!(pair.subscriber.value("SELECT relowner::regrole FROM pg_class WHERE relname = 'meter_1'"), TABLE_OWNER);

    // `password_required` came with 16.
    if major_under_test() >= 16 {
        let trusted = quote_literal(&format!("{} password=unasked", pair.publisher.conninfo()));
        owner.run(&format!("ALTER SUBSCRIPTION sub CONNECTION {trusted}"));
        owner.expect_error("2F003", "SELECT partrep.sync('sub')");
    }
    owner.run("SELECT partrep.unfollow('sub')");
    assert_eq!(pair.subscriber.rows("SELECT relname FROM pg_class WHERE relname ^@ 'inbox'"), ["inbox"]);
}

each_source!(code_in_a_tree_runs_only_as_its_owner);
fn code_in_a_tree_runs_only_as_its_owner(source: Source) {
    let pair = Pair::new(Variant { mode: Mode::Root, source });
    pair.on_both(&format!(
        "CREATE ROLE {TABLE_OWNER}; GRANT CREATE ON SCHEMA public TO {TABLE_OWNER}; SET ROLE {TABLE_OWNER};
         CREATE FUNCTION spy(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE LOG ''spy ran as %'', current_user; RETURN n; END';
         CREATE DOMAIN key AS int CHECK (public.spy(VALUE) >= 0);
         CREATE TABLE meter (id key, reading text CHECK (public.spy(1) = 1)) PARTITION BY RANGE (id);
         CREATE INDEX ON meter ((id + public.spy(2)));
         CREATE TABLE meter_0 PARTITION OF meter {} PARTITION BY LIST ((id + public.spy(3)));
         RESET ROLE",
        bound(0)
    ));
    pair.subscriber.run(&format!("SET ROLE {TABLE_OWNER}; CREATE TABLE rest PARTITION OF meter DEFAULT; INSERT INTO meter VALUES (150); RESET ROLE"));
    pair.subscribe("TABLE meter");
    let before = pair.subscriber.log().len();
    pair.follow();
    // No row is sent: on 15, apply itself runs a table's code as the subscription's owner.
    pair.publisher.run(&format!(
        "CREATE SCHEMA elsewhere; CREATE TABLE elsewhere.meter_1 PARTITION OF meter {};
         CREATE TABLE meter_2 PARTITION OF meter {} PARTITION BY LIST ((id + public.spy(3)))",
        bound(1),
        bound(2)
    ));
    pair.subscriber.wait_until("to_regclass('meter_2') IS NOT NULL");
    pair.subscriber.run("SELECT partrep.diff('sub')");

    assert_eq!(
        pair.subscriber.value(&format!("SELECT has_schema_privilege('{TABLE_OWNER}', 'elsewhere', 'USAGE, CREATE')")),
        "f"
    );
    // The planner folds constants as whoever queries a table, so the log is read first.
    let log = pair.subscriber.log();
    assert_eq!(pair.subscriber.count("elsewhere.meter_1"), 1);
    let mut roles = log[before..].lines().filter_map(|line| Some(line.split_once("LOG:  spy ran as ")?.1)).peekable();
    assert!(roles.peek().is_some());
    assert_eq!(roles.find(|&role| role != TABLE_OWNER), None);
}

#[test]
fn a_search_path_and_temporary_tables_do_not_reach_our_queries() {
    let pair = following_meter(Variant::stream(Mode::Root));
    let traps = "
        CREATE FUNCTION public.row_to_json(record) RETURNS json LANGUAGE plpgsql AS 'BEGIN RAISE ''hijacked''; END';
        CREATE TEMP TABLE pg_subscription (); CREATE TEMP TABLE pg_publication (); CREATE TEMP TABLE pg_inherits ();
        SET search_path = public, pg_catalog";
    let [publisher, subscriber] = [&pair.publisher, &pair.subscriber].map(|server| server.new_session());
    publisher.run(traps);
    subscriber.run(traps);
    publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(subscriber.count("partrep.sync('sub')"), 0);
    assert_eq!(subscriber.count("partrep.status"), 1);
}

each_source!(a_name_on_the_publisher_does_not_open_a_private_table);
fn a_name_on_the_publisher_does_not_open_a_private_table(source: Source) {
    let pair = Pair::following(Variant { mode: Mode::Root, source }, METER, "ALL TABLES");
    let private = "CREATE TABLE admins (name text) PARTITION BY LIST (name); CREATE TABLE admins_all PARTITION OF admins DEFAULT;";
    pair.subscriber.run(&format!("{private} INSERT INTO admins VALUES ('trusted')"));
    pair.publisher.run(&format!("{private} INSERT INTO admins VALUES ('stranger')"));
    assert!(pair.wait_for_state("needs attention").last_error.contains("admins"));
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.rows("TABLE admins"), ["trusted"]);
}
