//! The time to drain a backlog, and the CPU time of apply, with fast apply and on a stock pair.
//!
//! One pair serves for both in turns. Without `follow`, neither side runs any of our code for a row.

use partrep_tests::{ClusterBuilder, Mode, Pair, Variant, from_environment};

use crate::frame::{Measurement, Process, Seeds, Target, Unit, median, seconds};

const LEAVES: u32 = 100;
const COLUMNS: &str = "at timestamptz, device int, reading float8, state text, amount numeric";
const VALUES: &str =
    "'2026-01-01'::timestamptz + n * interval '1 s', n % 1000, n / 7.0, 'state ' || n % 13, n % 500 / 4.0";

struct Load {
    name: &'static str,
    mode: Mode,
    publisher_has_library: bool,
    /// Of the subscriber.
    shared_buffers: &'static str,
    /// Run on both sides, before the subscription is made.
    schema: String,
    /// What the table holds beforehand.
    rows: String,
    writes: String,
    /// The least gains in time and in CPU.
    gains: [Option<f64>; 2],
}

/// `t` in 100 leaves by `id`, which is below a million.
fn tree(key: &str) -> String {
    let leaf = |n: u32| {
        format!("CREATE TABLE t_{n} PARTITION OF t FOR VALUES FROM ({}) TO ({});", n * 10_000, (n + 1) * 10_000)
    };
    format!(
        "CREATE TABLE t (id int {key}, {COLUMNS}) PARTITION BY RANGE (id); {}",
        String::from_iter((0..LEAVES).map(leaf))
    )
}

/// The id of row `n`. Neighbours go to different leaves.
const ID: &str = "n % 100 * 10000 + n / 100";

fn insert(from: &str, to: &str) -> String {
    format!("INSERT INTO t SELECT {ID}, {VALUES} FROM generate_series({from}, {to}) n")
}

fn transactions(count: u32, body: &str) -> String {
    format!("DO $$ BEGIN FOR i IN 0..{count} - 1 LOOP {body}; COMMIT; END LOOP; END $$")
}

fn loads() -> Vec<Load> {
    let keyed = tree("PRIMARY KEY");
    let bulk = transactions(30, &insert("i * 10000", "i * 10000 + 9999"));
    let load = |name, schema: &str, rows: &str, writes: &str, time, cpu| Load {
        name,
        mode: Mode::Root,
        publisher_has_library: true,
        shared_buffers: "128MB",
        schema: schema.to_owned(),
        rows: rows.to_owned(),
        writes: writes.to_owned(),
        gains: [time, cpu],
    };
    let (filled, slice) = (insert("0", "199999"), "WHERE id BETWEEN i * 50000 AND i * 50000 + 49999");
    let full = "DO $$ DECLARE t regclass; BEGIN FOR t IN SELECT relid FROM pg_partition_tree('t') LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', t); END LOOP; END $$";
    let bank = "CREATE TABLE teller (id int PRIMARY KEY, balance int); CREATE TABLE branch (LIKE teller INCLUDING ALL);
        CREATE TABLE history (teller int, branch int, account int, delta int, at timestamp)";
    let tellers =
        "INSERT INTO teller SELECT generate_series(0, 99), 0; INSERT INTO branch SELECT generate_series(0, 9), 0";
    let payment = "UPDATE t SET device = device + 1 WHERE id = i % 100 * 10000 + i * 7 % 2000;
        UPDATE teller SET balance = balance + 1 WHERE id = i * 7 % 100; UPDATE branch SET balance = balance + 1 WHERE id = i % 10;
        INSERT INTO history VALUES (i % 100, i % 10, i, 1, now())";
    let trigger = "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TRIGGER pass BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION pass(); ALTER TABLE t ENABLE REPLICA TRIGGER pass";
    let wide = format!(
        "CREATE TABLE t (id uuid PRIMARY KEY, {})",
        Vec::from_iter((0..40).map(|n| format!("c{n} text DEFAULT md5('{n}')"))).join(", ")
    );
    let one_by_one = transactions(100_000, &format!("INSERT INTO t SELECT {ID}, {VALUES} FROM (SELECT i) i(n)"));
    let bare = |name, writes| Load { publisher_has_library: false, ..load(name, &keyed, "", writes, Some(1.0), None) };
    let scattered =
        "UPDATE t SET reading = 0 FROM generate_series(i * 500, i * 500 + 499) n WHERE id = n::int8 * 7919 % 1000000";
    let (third, half) = (Some(3.0), Some(2.0));
    vec![
        load("bulk inserts", &keyed, "", &bulk, Some(2.5), third),
        load(
            "bulk inserts, 3 indexes",
            &format!("{keyed} CREATE INDEX ON t (at); CREATE INDEX ON t (device)"),
            "",
            &bulk,
            Some(2.5),
            third,
        ),
        load("one-row transactions", &keyed, "", &one_by_one, Some(2.5), third),
        load(
            "pgbench's transaction",
            &format!("{keyed} {bank}"),
            &format!("{filled}; {tellers}"),
            &transactions(30_000, payment),
            Some(2.0),
            half,
        ),
        load(
            "updates",
            &keyed,
            &filled,
            &transactions(20, &format!("UPDATE t SET reading = 0 {slice}")),
            Some(2.0),
            half,
        ),
        load("deletes", &keyed, &filled, &transactions(20, &format!("DELETE FROM t {slice}")), Some(2.0), half),
        load(
            "updates without a key",
            &format!("{} {full}", tree("")),
            &insert("0", "999999"),
            "UPDATE t SET reading = 0 WHERE id < 100000 AND id % 5 = 0",
            Some(20.0),
            None,
        ),
        load("a million rows at once", &keyed, "", &insert("0", "999999"), Some(1.7), third),
        Load { mode: Mode::Leaf, ..load("bulk inserts, leaf mode", &keyed, "", &bulk, Some(2.0), None) },
        load(
            "the slow path",
            &format!("{keyed} {trigger}"),
            "",
            &transactions(10, &insert("i * 10000", "i * 10000 + 9999")),
            Some(0.98),
            None,
        ),
        load(
            "wide rows with uuid keys",
            &wide,
            "",
            &transactions(100, "INSERT INTO t SELECT gen_random_uuid() FROM generate_series(1, 1000)"),
            None,
            None,
        ),
        bare("bulk inserts, stock publisher", &bulk),
        bare("one-row transactions, stock publisher", &one_by_one),
        Load {
            shared_buffers: "16MB",
            ..load(
                "scattered updates in ten times shared_buffers",
                &keyed,
                &insert("0", "999999"),
                &transactions(200, scattered),
                None,
                None,
            )
        },
    ]
}

/// `PARTREP_LOAD` chooses one load by its position, and `PARTREP_ROUNDS` how often each is run.
pub fn run(_: &mut Seeds) -> Vec<Measurement> {
    let only = from_environment("PARTREP_LOAD", 0) as usize;
    let chosen = (1..).zip(loads()).filter(|(at, _)| only == 0 || *at == only);
    chosen.flat_map(|(_, load)| measure(&load)).collect()
}

fn measure(load: &Load) -> [Measurement; 2] {
    let server =
        |name| ClusterBuilder::untuned(name).set("wal_retrieve_retry_interval", "50ms").set("autovacuum", "off");
    let pair = Pair {
        subscriber: server("subscriber").set("shared_buffers", load.shared_buffers).preload().start(),
        publisher: if load.publisher_has_library { server("publisher").preload() } else { server("publisher") }.start(),
        variant: Variant::catalog(load.mode),
    };
    pair.on_both(&format!("{}; CREATE TABLE gate (at int); SET synchronous_commit = off", load.schema));
    pair.subscribe("ALL TABLES");
    pair.install();
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..2 * from_environment("PARTREP_ROUNDS", 3) as usize {
        let is_ours = round.div_ceil(2) % 2;
        samples[is_ours].push(drain(&pair, load, is_ours == 1));
    }
    let [stock, ours] = samples;
    [(0, "time"), (1, "apply's CPU")].map(|(at, what)| {
        let [ours, stock] = [&ours, &stock].map(|samples| median(samples.iter().map(|sample| sample[at])));
        let measurement =
            Measurement::new(format!("{}: {what}", load.name), Unit::Seconds, ours).against("stock", stock);
        Measurement { target: load.gains[at].map(|gain| Target::RatioAtMost(1.0 / gain)), ..measurement }
    })
}

/// The seconds from apply's start to the last row, and those of its CPU.
fn drain(pair: &Pair, load: &Load, is_ours: bool) -> [f64; 2] {
    pair.subscriber.run("SELECT partrep.follow('sub', fast_apply => true)");
    let tables = pair.publisher.value("SELECT string_agg(tablename, ', ') FROM pg_publication_tables");
    pair.publisher.run(&format!("TRUNCATE {tables}; {}", load.rows));
    pair.wait_caught_up();
    if is_ours {
        // Otherwise they would be compared meanwhile.
        pair.subscriber.run(
            "SELECT partrep.accept('sub', coalesce(pg_partition_root(srrelid), srrelid)) FROM pg_subscription_rel",
        );
    } else {
        pair.subscriber.run("SELECT partrep.unfollow('sub')");
    }
    pair.on_both("VACUUM ANALYZE");
    pair.on_both("CHECKPOINT");
    pair.publisher.run("SELECT pg_logical_emit_message(true, 'bench', '')");
    pair.wait_caught_up();

    pair.disable();
    // So that the sender does not decode the earlier rows again.
    for _ in 0..2 {
        pair.publisher.run("CHECKPOINT; SELECT pg_replication_slot_advance('sub', pg_current_wal_flush_lsn())");
    }
    pair.publisher.run("INSERT INTO gate VALUES (0)");
    pair.publisher.run(&load.writes);
    pair.publisher.run("BEGIN; SET LOCAL synchronous_commit = on; INSERT INTO gate VALUES (1); COMMIT");
    let holder = pair.subscriber.new_session();
    holder.run("BEGIN; LOCK gate IN EXCLUSIVE MODE");
    pair.enable();
    pair.subscriber.wait_until("count(*) > 0 FROM pg_locks WHERE NOT granted");
    let workers = "SELECT pid FROM pg_stat_subscription WHERE pid IS NOT NULL";
    let cpu = || {
        pair.subscriber
            .rows(workers)
            .iter()
            .map(|pid| Process(pid.parse().expect("a number")).cpu_seconds())
            .sum::<f64>()
    };
    let before = cpu();
    let time = seconds(|| {
        holder.run("COMMIT");
        pair.subscriber.wait_until("count(*) = 2 FROM gate");
    });
    [time, cpu() - before]
}
