//! One random stream, applied by two subscribers. `PARTREP_SEED` is its seed, and `PARTREP_KILLS` how often ours is killed.

use fastrand::Rng;
use partrep_tests::{
    Cluster, ClusterBuilder, Mode, Oracle, Pair, Variant, allow_differences, each_mode, from_environment,
    quote_literal, wait_for,
};

use super::{follow_fast, one_by_one};
use crate::inside_apply::streaming_option;

const SCHEMA: &str = "
    CREATE ROLE keeper;
    CREATE TABLE tree (id int PRIMARY KEY, n int NOT NULL CHECK (n >= 0), body text, twice int GENERATED ALWAYS AS (n * 2) STORED)
        PARTITION BY RANGE (id);
    CREATE TABLE tree_0 PARTITION OF tree FOR VALUES FROM (MINVALUE) TO (100);
    CREATE TABLE tree_1 (twice int GENERATED ALWAYS AS (n * 2) STORED, gone int, body text, n int NOT NULL, id int NOT NULL,
        CONSTRAINT tree_n_check CHECK (n >= 0));
    ALTER TABLE tree_1 DROP gone;
    ALTER TABLE tree ATTACH PARTITION tree_1 FOR VALUES FROM (100) TO (200);
    CREATE TABLE tree_2 PARTITION OF tree FOR VALUES FROM (200) TO (1000000) PARTITION BY HASH (id);
    CREATE TABLE tree_2a PARTITION OF tree_2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE tree_2b PARTITION OF tree_2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    ALTER TABLE tree ALTER body SET STORAGE EXTERNAL;
    CREATE INDEX ON tree (n);
    CREATE TABLE plain (id text PRIMARY KEY, n int, tags int[]);
    CREATE INDEX ON plain ((n % 7)) WHERE n > 3;
    CREATE TABLE keyless (n int, amount numeric, body text);
    ALTER TABLE keyless REPLICA IDENTITY FULL;
    CREATE TABLE watched (id int PRIMARY KEY, n int);
    ALTER TABLE plain OWNER TO keeper";

/// The trigger notes what it sees of the other tables too.
const OWN_SCHEMA: &str = "
    ALTER TABLE plain ADD writer text DEFAULT current_user;
    ALTER TABLE tree ADD own int NOT NULL DEFAULT 7;
    CREATE TABLE calls (what text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.calls SELECT concat_ws(' ', TG_OP, OLD, NEW, (SELECT sum(n) FROM public.tree), (SELECT count(*) FROM public.plain));
        RETURN NULL; END $$;
    CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON watched FOR EACH ROW EXECUTE FUNCTION note();
    ALTER TABLE watched ENABLE REPLICA TRIGGER note";

const TABLES: [&str; 5] = ["tree", "plain", "keyless", "watched", "calls"];

/// `{a}` and `{b}` are ids.
const WRITES: &[&str] = &[
    "INSERT INTO tree (id, n, body) SELECT id, id % 5, 'new' FROM generate_series({a}, {a} + 30) id ON CONFLICT DO NOTHING",
    "INSERT INTO tree (id, n, body) VALUES ({a}, 1, repeat('{b}', 4000)) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
    "UPDATE tree SET n = n + 1 WHERE id BETWEEN {a} AND {a} + 20",
    "UPDATE tree SET n = n + 1 WHERE id = (SELECT min(id) FROM tree)",
    "UPDATE tree SET id = {b} WHERE id = {a} AND NOT EXISTS (SELECT FROM tree WHERE id = {b})",
    "DELETE FROM tree WHERE id BETWEEN {a} AND {a} + 9",
    "INSERT INTO plain SELECT 'k' || id % 40, id, ARRAY[id, NULL] FROM generate_series({a}, {a} + 5) id
     ON CONFLICT (id) DO UPDATE SET n = excluded.n",
    "UPDATE plain SET id = id || 'x' WHERE id = 'k' || {a} % 40 AND NOT EXISTS (SELECT FROM plain WHERE id = 'k' || {a} % 40 || 'x')",
    "DELETE FROM plain WHERE n % 9 = {a} % 9",
    "INSERT INTO keyless SELECT id % 6, 1.5, nullif(id % 3, 0) FROM generate_series({a}, {a} + 9) id",
    "UPDATE keyless SET n = (n + 1) % 6 WHERE ctid IN (SELECT ctid FROM keyless WHERE n = {a} % 6 LIMIT 5)",
    "DELETE FROM keyless WHERE ctid IN (SELECT ctid FROM keyless WHERE n = {a} % 6 LIMIT 7)",
];

const RARE_WRITES: &[&str] = &[
    "INSERT INTO watched VALUES ({a}, {b}) ON CONFLICT (id) DO UPDATE SET n = excluded.n",
    "DELETE FROM watched WHERE id < {a}",
    "SAVEPOINT s; UPDATE tree SET n = 0; DELETE FROM plain; ROLLBACK TO s",
    "SAVEPOINT s; UPDATE tree SET n = n + 1 WHERE id < {a}; RELEASE s",
    "UPDATE tree SET n = n + 1; SAVEPOINT s; INSERT INTO keyless SELECT 1, n, 'undone' FROM generate_series(1, 900) n;
     SAVEPOINT t; UPDATE tree SET n = 0; RELEASE t; ROLLBACK TO s; UPDATE tree SET body = 'after' WHERE id < {a}",
    "TRUNCATE keyless",
    "ALTER TABLE plain ADD IF NOT EXISTS c{a} int DEFAULT {b}",
];

struct Trio {
    stock: Cluster,
    pair: Pair,
}

impl Trio {
    fn new(mode: Mode, options: &str) -> Self {
        allow_differences();
        let tuned = |server: ClusterBuilder| {
            server.set_all(&[("max_prepared_transactions", "10"), ("logical_decoding_work_mem", "64kB")]).preload()
        };
        let pair = Pair::configured(Variant::stream(mode), tuned, tuned);
        let stock = tuned(ClusterBuilder::new("stock subscriber")).start();
        pair.publisher.run(SCHEMA);
        [&pair.subscriber, &stock].iter().for_each(|subscriber| subscriber.run(&format!("{SCHEMA}; {OWN_SCHEMA}")));
        pair.subscribe_with("ALL TABLES", options);
        follow_fast(&pair);
        // The two are copies of one cluster. With one OID for both subscriptions, their table syncs would share slots.
        stock.run("CREATE TEMPORARY TABLE takes_an_oid ()");
        let conninfo = quote_literal(&pair.publisher.conninfo());
        stock.run(&format!(
            "CREATE SUBSCRIPTION sub CONNECTION {conninfo} PUBLICATION pub WITH (slot_name = stock, {options})"
        ));
        stock.wait_until("bool_and(srsubstate = 'r') FROM pg_subscription_rel");
        stock.create_extension();
        stock.run("SELECT partrep.follow('sub', fast_apply => false)");
        stock.wait_for_rows("SELECT source, state FROM partrep.status", &["stream|ok"]);
        Self { stock, pair }
    }

    fn on_subscribers(&self, sql: &str) {
        self.stock.run(sql);
        self.pair.subscriber.run(sql);
    }

    /// Apply waits at the first write until all are made.
    fn as_backlog(&self, writes: impl FnOnce()) {
        let holders = [&self.stock, &self.pair.subscriber].map(Cluster::new_session);
        holders.iter().for_each(|holder| holder.run("BEGIN; LOCK plain IN SHARE MODE"));
        self.pair.publisher.run("INSERT INTO plain VALUES ('gate', 0) ON CONFLICT (id) DO UPDATE SET n = plain.n + 1");
        writes();
        holders.iter().for_each(|holder| holder.run("COMMIT"));
    }

    fn write(&self, random: &mut Rng, transactions: u32, may_prepare: bool) {
        for _ in 0..transactions {
            let statements = Vec::from_iter((0..random.u32(1..5)).map(|_| {
                let writes = if random.u32(..40) == 0 { RARE_WRITES } else { WRITES };
                let sql = writes[random.usize(..writes.len())];
                sql.replace("{a}", &random.u32(..300).to_string()).replace("{b}", &random.u32(..300).to_string())
            }));
            let is_prepared = may_prepare && random.u32(..20) == 0;
            let end = if is_prepared { "PREPARE TRANSACTION 'p'" } else { "COMMIT" };
            self.pair.publisher.run(&format!("BEGIN; {}; {end}", statements.join("; ")));
            if is_prepared {
                self.pair.publisher.run("COMMIT PREPARED 'p'");
            }
        }
    }

    #[track_caller]
    fn assert_alike(&self) {
        let oracle = Oracle::new(&self.stock, &self.pair.subscriber);
        TABLES.iter().for_each(|table| wait_for(&format!("equal rows in {table}"), || oracle.same_placement(table)));
        let by_index = "SELECT id, (SELECT array_agg(n) FROM tree WHERE id = t.id), (SELECT count(*) FROM tree WHERE n = t.n) FROM tree t";
        let sql = format!("SET enable_seqscan = off; {by_index}");
        assert_eq!(Oracle::new(&self.stock, &self.pair.subscriber).same_result(&sql), Ok(()));
    }

    #[track_caller]
    fn wait_caught_up(&self) {
        let lsn = self.pair.publisher.value("SELECT pg_current_wal_flush_lsn() FROM pg_current_xact_id()");
        self.pair.publisher.wait_until(&format!(
            "count(*) = 2 FROM pg_stat_replication WHERE application_name = 'sub' AND replay_lsn >= '{lsn}'"
        ));
    }

    fn both(&self, sql: &str) -> [Vec<String>; 2] {
        [&self.stock, &self.pair.subscriber].map(|subscriber| subscriber.rows(sql))
    }
}

fn seeded() -> Rng {
    Rng::with_seed(from_environment("PARTREP_SEED", 1))
}

fn assert_same_outcome(mode: Mode, options: &str) {
    let (trio, mut random) = (Trio::new(mode, options), seeded());
    for _ in 0..3 {
        trio.as_backlog(|| trio.write(&mut random, 100, options.contains("two_phase")));
        trio.write(&mut random, 30, false);
        trio.wait_caught_up();
        trio.assert_alike();
    }
    let oracle = trio.pair.oracle();
    assert_eq!(["SELECT id, n, body FROM tree", "TABLE keyless"].map(|sql| oracle.same_result(sql)), [Ok(()), Ok(())]);
    assert_eq!(trio.pair.apply_errors(), 0);
    let is_streamed = "SELECT stream_txns > 0 FROM pg_stat_replication_slots WHERE slot_name = 'sub'";
    trio.pair.publisher.wait_for_rows(is_streamed, &[if options == "streaming = off" { "f" } else { "t" }]);
    assert!(!trio.pair.subscriber.log().contains("Fast apply has met an error"));
    let counts = "SELECT relname, n_tup_ins, n_tup_upd, n_tup_del FROM pg_stat_user_tables WHERE relname ~ '^(tree|plain)' ORDER BY 1";
    let applied = "SELECT relation::text, inserts, updates, deletes FROM partrep.subscription_state('sub') ORDER BY 1";
    // Stock's parallel workers also count the rows that they write and then roll back.
    for sql in [applied, counts].into_iter().take(if options.contains("parallel") { 1 } else { 2 }) {
        wait_for("the same counts", || {
            Some(trio.both(sql)).filter(|[a, b]| a == b).map(drop).ok_or(format!("{:?}", trio.both(sql)))
        });
    }
}

each_mode!(the_outcome_is_that_of_stock);
fn the_outcome_is_that_of_stock(mode: Mode) {
    assert_same_outcome(mode, "streaming = off");
}

each_mode!(the_outcome_of_streamed_transactions_is_that_of_stock);
fn the_outcome_of_streamed_transactions_is_that_of_stock(mode: Mode) {
    assert_same_outcome(mode, streaming_option());
}

each_mode!(a_table_sync_among_writes_ends_as_with_stock);
fn a_table_sync_among_writes_ends_as_with_stock(mode: Mode) {
    let (trio, mut random) = (Trio::new(mode, streaming_option()), seeded());
    trio.write(&mut random, 50, false);
    trio.wait_caught_up();
    trio.on_subscribers("ALTER SUBSCRIPTION sub DISABLE");
    trio.pair.publisher.wait_until("NOT bool_or(active) FROM pg_replication_slots");
    trio.on_subscribers(
        "TRUNCATE tree, keyless;
         UPDATE pg_subscription_rel SET srsubstate = 'i', srsublsn = NULL WHERE srrelid::regclass::text ~ '^(tree|keyless)'",
    );
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| trio.write(&mut random, 400, false));
        trio.on_subscribers("ALTER SUBSCRIPTION sub ENABLE");
        writer.join().expect("the writes succeed");
    });
    trio.wait_caught_up();
    // What the trigger saw of the other tables depends on when they were copied.
    trio.on_subscribers("TRUNCATE calls");
    trio.assert_alike();
}

#[test]
fn the_outcome_is_that_of_stock_in_binary_and_with_two_phase() {
    assert_same_outcome(Mode::Root, "binary = true, two_phase = true, streaming = on");
}

each_mode!(a_conflict_stops_apply_where_it_stops_stock);
fn a_conflict_stops_apply_where_it_stops_stock(mode: Mode) {
    let (trio, mut random) = (Trio::new(mode, "streaming = on"), seeded());
    // The second is streamed. In the third, PostgreSQL's own code meets the error, after earlier transactions were merged with it.
    for (own_row, conflict) in [
        ("INSERT INTO tree (id, n) VALUES (5000, 0)", "INSERT INTO tree (id, n) VALUES (4999, 1), (5000, 1)"),
        ("INSERT INTO tree (id, n) VALUES (9000, 0)", "INSERT INTO tree (id, n) SELECT generate_series(7000, 9100), 1"),
        (
            "INSERT INTO tree (id, n) VALUES (-5, 0)",
            "INSERT INTO tree (id, n) VALUES (6000, 1); UPDATE tree SET id = -5 WHERE id = 6000",
        ),
    ] {
        trio.on_subscribers(own_row);
        trio.as_backlog(|| {
            trio.write(&mut random, 40, false);
            trio.pair.publisher.run(&one_by_one(1, 20, "UPDATE tree SET n = n + 1 WHERE id < 150"));
            trio.pair.publisher.run(conflict);
            trio.write(&mut random, 10, false);
        });
        let stalled = "SELECT error_lsn, substring(last_error FROM 'SQLSTATE .*?\"') FROM partrep.status WHERE error_lsn IS NOT NULL";
        let is_alike = |[stock, ours]: &[Vec<String>; 2]| !stock.is_empty() && stock == ours;
        let [stock, _] = wait_for("the same error", || {
            Some(trio.both(stalled)).filter(is_alike).ok_or(format!("{:?}", trio.both(stalled)))
        });
        trio.assert_alike();
        trio.on_subscribers(&format!("ALTER SUBSCRIPTION sub SKIP (lsn = '{}')", stock[0].split('|').next().unwrap()));
        trio.wait_caught_up();
        trio.assert_alike();
    }
}

#[test]
fn rows_that_are_missing_or_locked_here_are_left_to_postgresql() {
    let trio = Trio::new(Mode::Root, "binary = false");
    trio.pair.publisher.run("INSERT INTO tree (id, n) SELECT id, 0 FROM generate_series(1, 300) id");
    trio.wait_caught_up();
    trio.on_subscribers("DELETE FROM tree WHERE id % 10 = 5");
    let holder = trio.pair.subscriber.new_session();
    holder.run("BEGIN; UPDATE tree SET own = 8 WHERE id = 150");
    trio.stock.run("UPDATE tree SET own = 8 WHERE id = 150");
    trio.pair.publisher.run("UPDATE tree SET n = 1; DELETE FROM tree WHERE id > 250");
    trio.pair.subscriber.wait_until("count(*) > 0 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted");
    holder.run("COMMIT");
    trio.wait_caught_up();
    trio.assert_alike();
    trio.pair.wait_for_state("needs attention");
    if trio.stock.major() >= 18 {
        let conflicts = "SELECT confl_update_missing, confl_delete_missing FROM pg_stat_subscription_stats";
        [&trio.stock, &trio.pair.subscriber].iter().for_each(|it| it.wait_for_rows(conflicts, &["30|5"]));
    }
}

#[test]
fn no_crash_loses_or_repeats_a_transaction() {
    let (trio, mut random) = (Trio::new(Mode::Root, "streaming = on"), seeded());
    let (subscriber, kills) = (&trio.pair.subscriber, from_environment("PARTREP_KILLS", 6));
    for kill in 1..=kills {
        subscriber.crash();
        trio.write(&mut random, 20, false);
        let (first, last) = (kill as u32 * 1000, kill as u32 * 1000 + 500);
        let replace = "INSERT INTO tree (id, n) VALUES (i, 0); DELETE FROM tree WHERE id = i - 1000 AND id >= 1000";
        trio.pair.publisher.run(&one_by_one(first, first + 250, replace));
        trio.pair
            .publisher
            .run("TRUNCATE keyless; INSERT INTO keyless SELECT n % 6, n FROM generate_series(1, 1200) n");
        trio.pair.publisher.run(&one_by_one(first + 251, last, replace));
        subscriber.start();
        // It is killed at some point of its backlog, with keepalives in between.
        let reached = format!("EXISTS (SELECT FROM tree WHERE id >= {})", random.u32(first - 600..last));
        subscriber.wait_until(&reached);
        if kill % 50 == 0 || kill == kills {
            trio.wait_caught_up();
            trio.assert_alike();
        }
    }
    assert_eq!(subscriber.count("partrep.history WHERE action = 'fill'"), 0);
}
