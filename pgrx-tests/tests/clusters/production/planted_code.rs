//! An ordinary role plants code wherever our queries might reach it. None of it may run as another role.

use partrep_tests::{Cluster, ClusterBuilder, Mode, Pair, Session, Source, Variant, each_variant, quote_literal};

use crate::fixtures::{METER, bound, subscribed_to_meter};

/// Logs each call by another role. It also points `search_path` at the role's own objects, for whoever goes on.
const SPY: &str = "
    CREATE FUNCTION spy(what text) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        IF current_user OPERATOR(pg_catalog.<>) 'mallory' THEN RAISE LOG 'planted % ran as %', what, current_user; END IF;
        PERFORM pg_catalog.set_config('search_path', 'public, pg_catalog', false);
        RETURN 0;
    END $$;
    CREATE TYPE mood AS ENUM ('calm');
    CREATE FUNCTION as_text(mood) RETURNS text LANGUAGE sql AS $$ SELECT pg_catalog.concat(public.spy('cast to text')) $$;
    CREATE FUNCTION as_json(mood) RETURNS json LANGUAGE sql AS $$ SELECT pg_catalog.to_json(public.spy('cast to json')) $$;
    CREATE CAST (mood AS text) WITH FUNCTION as_text AS IMPLICIT;
    CREATE CAST (mood AS json) WITH FUNCTION as_json AS IMPLICIT;";

/// Namesakes of what our queries use, which are found if `public` comes first in the path.
const NAMESAKES: &str = "
    CREATE FUNCTION same(oid, oid) RETURNS bool LANGUAGE sql AS $$ SELECT pg_catalog.oideq($1, $2) WHERE public.spy('operator') IS NOT NULL $$;
    CREATE OPERATOR = (FUNCTION = same, LEFTARG = oid, RIGHTARG = oid);
    CREATE FUNCTION row_to_json(r record) RETURNS json LANGUAGE plpgsql
        AS $$ BEGIN PERFORM public.spy('function'); RETURN pg_catalog.row_to_json(r); END $$;
    CREATE FUNCTION set_config(text, text, bool) RETURNS text LANGUAGE sql
        AS $$ SELECT pg_catalog.set_config($1, $2, $3) WHERE public.spy('set_config') IS NOT NULL $$;
    CREATE VIEW pg_publication AS SELECT xmin, * FROM pg_catalog.pg_publication WHERE public.spy('view') IS NOT NULL;";

const BABELFISH: &str = "
    CREATE SCHEMA sys;
    CREATE TABLE sys.babelfish_sysdatabases AS SELECT m AS dbid, m AS name FROM CAST('calm' AS mood) m;
    CREATE TABLE sys.babelfish_namespace_ext AS SELECT m AS nspname, m AS dbid, m AS orig_name FROM CAST('calm' AS mood) m;
    CREATE TABLE sys.babelfish_partition_function AS SELECT m AS dbid, m AS partition_function_name,
        m AS input_parameter_type, m AS partition_option, ARRAY[m] AS range_values FROM CAST('calm' AS mood) m;
    CREATE TABLE sys.babelfish_partition_scheme AS SELECT m AS dbid, m AS partition_scheme_name,
        m AS partition_function_name FROM CAST('calm' AS mood) m;
    CREATE TABLE sys.babelfish_partition_depend AS SELECT m AS dbid, m AS partition_scheme_name, m AS schema_name,
        m AS table_name FROM CAST('calm' AS mood) m;";

const TREE: &str = "
    CREATE DOMAIN key AS int CHECK (VALUE >= public.spy('domain'));
    CREATE TABLE meter (id key NOT NULL, n int DEFAULT public.spy('default'), CHECK (id >= public.spy('check')))
        PARTITION BY RANGE (id);
    CREATE INDEX ON meter ((id + public.spy('index'))) WHERE id >= public.spy('predicate');
    CREATE TABLE meter_0 PARTITION OF meter FOR VALUES FROM (0) TO (100) PARTITION BY LIST ((id + public.spy('key')));
    CREATE TABLE meter_0_all PARTITION OF meter_0 DEFAULT;
    CREATE TABLE meter_rest PARTITION OF meter DEFAULT;
    ALTER TABLE meter ADD mood mood DEFAULT 'calm';
    CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM public.spy('trigger'); RETURN NULL; END $$;
    CREATE TRIGGER fire AFTER INSERT OR DELETE ON meter FOR EACH ROW EXECUTE FUNCTION fire();
    ALTER TABLE meter ENABLE ALWAYS TRIGGER fire;
    ALTER TABLE meter_0_all ENABLE ROW LEVEL SECURITY;
    CREATE POLICY everyone ON meter_0_all USING (id >= public.spy('policy'));";

/// Makes the role and its spy, and returns its session.
fn admit_mallory(server: &Cluster) -> Session {
    server.run("CREATE ROLE mallory LOGIN; GRANT CREATE ON DATABASE postgres TO mallory; GRANT CREATE ON SCHEMA public TO mallory");
    let mallory = server.new_session_as("mallory", "postgres");
    mallory.run(SPY);
    mallory
}

#[track_caller]
fn assert_nothing_ran(server: &Cluster) {
    let recorded = || {
        let log = server.log();
        let mut calls: Vec<_> =
            log.lines().filter_map(|line| Some(line.split_once("LOG:  planted ")?.1.to_owned())).collect();
        calls.sort();
        calls.dedup();
        calls
    };
    assert_eq!(recorded(), [""; 0]);
    server.new_session().run("SELECT public.spy('proof')");
    assert_eq!(recorded(), ["proof ran as postgres"]);
}

// No row goes through apply, which on 15 itself runs a table's code as the subscription's owner.
each_variant!(every_function_and_worker);
fn every_function_and_worker(variant: Variant) {
    let pair = Pair::new(variant);
    let [there, here] = [&pair.publisher, &pair.subscriber].map(|server| {
        let mallory = admit_mallory(server);
        mallory.run(&[NAMESAKES, BABELFISH, TREE].concat());
        mallory.run("CREATE INDEX ON sys.babelfish_partition_scheme ((partition_scheme_name IS NULL)) WHERE public.spy('sys') = 0");
        // The database's owner could do this. The sessions that are already open keep their path.
        server.run("ALTER DATABASE postgres SET search_path = public, pg_catalog");
        server.create_extension();
        mallory
    });
    there.run("INSERT INTO meter VALUES (1), (2), (1000)");
    let via_root = variant.mode == Mode::Root;
    pair.publisher
        .run(&format!("CREATE PUBLICATION pub FOR TABLE meter WITH (publish_via_partition_root = {via_root})"));
    let [publisher, subscriber] = [&pair.publisher, &pair.subscriber].map(|server| server.new_session());
    if variant.source == Source::Stream {
        publisher.run("SELECT partrep.publish()");
    }
    let conninfo = quote_literal(&pair.publisher.conninfo());
    subscriber.run(&format!("SELECT partrep.diff({conninfo}, 'pub')"));
    subscriber.run(&format!("CALL partrep.subscribe('sub', {conninfo}, 'pub')"));
    pair.wait_for_source(variant.source);

    there.run(&format!(
        "CREATE TABLE meter_1 (LIKE meter INCLUDING ALL); INSERT INTO meter_1 VALUES (100);
         ALTER TABLE meter ATTACH PARTITION meter_1 {}; CREATE TABLE meter_2 PARTITION OF meter {}",
        bound(1),
        bound(2)
    ));
    here.wait_until("count(*) = 4 AND to_regclass('meter_2') IS NOT NULL FROM meter");
    there.run("ALTER TABLE meter_2 RENAME TO meter_two; ALTER TABLE meter ADD later key");
    here.wait_until("to_regclass('meter_two') IS NOT NULL");
    here.run("UPDATE meter SET n = 7 WHERE id = 1; INSERT INTO meter VALUES (3)");

    for call in ["preview('pub')", "tree('meter')", "diagnose()"] {
        publisher.run(&format!("SELECT * FROM partrep.{call}"));
    }
    let description = quote_literal(&publisher.value("SELECT partrep.describe('pub')"));
    for call in [
        &format!("diff({description}::jsonb)"),
        "diff('sub')",
        "diagnose()",
        "tree('meter')",
        "configure('meter', on_remove => 'mirror')",
        "sync('sub')",
        "unstick('sub')",
        "verify('sub')",
        "resync('sub', 'meter', delete_extra => true)",
        "register('sub', 'meter_two', copy_data => false)",
        "unregister('sub', 'meter_0')",
        "subscription_state()",
        "subscribe_progress",
        "status",
        "history",
        "unfollow('sub')",
        "follow('sub')",
    ] {
        subscriber.run(&format!("SELECT * FROM partrep.{call}"));
    }
    assert_eq!(here.rows("SELECT id, n FROM meter ORDER BY id"), ["1|0", "2|0", "100|0", "1000|0"]);
    there.run("DROP TABLE meter_two");
    pair.wait_for_next_check();
    publisher.run("SELECT partrep.unpublish()");

    assert_nothing_ran(&pair.publisher);
    assert_nothing_ran(&pair.subscriber);
}

#[test]
fn a_users_type_in_babelfish_tables_that_a_superuser_owns() {
    let pair = subscribed_to_meter(Variant::catalog(Mode::Root));
    pair.install();
    admit_mallory(&pair.publisher);
    pair.publisher.run(BABELFISH);
    pair.subscriber.run("SELECT FROM partrep.diff('sub')");
    pair.publisher.create_extension();
    assert_eq!(
        pair.publisher.value("SELECT partrep.describe('pub') #>> '{extras,babelfish,functions,0,name}'"),
        "calm"
    );
    assert_nothing_ran(&pair.publisher);
}

#[test]
fn a_setting_that_a_tables_code_makes_is_undone() {
    let pair = Pair::new(Variant::catalog(Mode::Root));
    let [there, _] = [&pair.publisher, &pair.subscriber].map(|server| {
        let mallory = admit_mallory(server);
        mallory.run(&[NAMESAKES, TREE].concat());
        mallory
    });
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.install();
    there.run(&format!("CREATE TABLE meter_1 PARTITION OF meter {}", bound(1)));
    let session = pair.subscriber.new_session();
    session.run("SET search_path = pg_catalog; SELECT partrep.sync('sub')");
    assert!(session.has_table("public.meter_1"));
    assert_eq!(session.value("SHOW search_path"), "pg_catalog");
    assert_nothing_ran(&pair.subscriber);
}

/// After a restart a worker starts for every subscription, also in a database that lacks the extension.
#[test]
fn a_namesake_of_our_state_where_the_extension_is_not_installed() {
    let subscriber = |own: ClusterBuilder| own.preload().set("log_min_messages", "debug1");
    let pair = Pair::configured(Variant::catalog(Mode::Root), |own| own, subscriber);
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    admit_mallory(&pair.subscriber).run(
        "CREATE SCHEMA partrep;
         CREATE VIEW partrep.stored_state AS
         SELECT 0::oid AS subscription, '' AS kind, 0::oid AS key, '' AS value WHERE public.spy('state') = 1",
    );
    pair.subscriber.restart();
    pair.subscriber.wait_for_log("unregistering background worker \"pg_partrep worker for");
    assert_nothing_ran(&pair.subscriber);
}

#[test]
fn pg_partmans_configuration_counts_only_if_a_superuser_owns_it() {
    let on_15 = |cluster: ClusterBuilder| cluster.major(15);
    let pair = Pair::configured(Variant::catalog(Mode::Root), on_15, on_15);
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.follow();
    admit_mallory(&pair.subscriber);
    pair.subscriber.run(
        "CREATE SCHEMA partman AUTHORIZATION mallory; CREATE EXTENSION pg_partman SCHEMA partman;
         INSERT INTO partman.part_config (parent_table, control, partition_type, partition_interval)
         VALUES ('public.meter', 'id', 'native', '100')",
    );
    let findings = || pair.subscriber.count("partrep.diagnose() WHERE fix LIKE '%part_config%'");
    assert_eq!(findings(), 1);
    pair.subscriber.run("ALTER TABLE partman.part_config OWNER TO mallory");
    assert_eq!(findings(), 0);
}
