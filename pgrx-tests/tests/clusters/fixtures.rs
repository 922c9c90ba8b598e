//! The tree that most scenarios use: `meter`, where leaf `meter_N` holds ids `N * 100` and up.

use partrep_tests::{Pair, Source, Status, Variant, wait_for};

pub const METER: &str = "
    CREATE TABLE meter (id int PRIMARY KEY, reading text) PARTITION BY RANGE (id);
    CREATE TABLE meter_0 PARTITION OF meter FOR VALUES FROM (0) TO (100);";

pub fn bound(leaf: u32) -> String {
    format!("FOR VALUES FROM ({}) TO ({})", leaf * 100, (leaf + 1) * 100)
}

pub fn create_leaf(leaf: u32) -> String {
    format!("CREATE TABLE meter_{leaf} PARTITION OF meter {};", bound(leaf))
}

/// Ten rows that belong in that leaf.
pub fn insert_rows(leaf: u32) -> String {
    format!("INSERT INTO meter SELECT {leaf} * 100 + n, 'reading ' || n FROM generate_series(0, 9) n;")
}

pub fn create_leaf_with_rows(leaf: u32) -> String {
    create_leaf(leaf) + &insert_rows(leaf)
}

/// Loads `meter_N` with `rows` rows and attaches it.
pub fn attach_filled(leaf: u32, rows: u32) -> String {
    format!(
        "CREATE TABLE meter_{leaf} (LIKE meter);
         INSERT INTO meter_{leaf} SELECT {leaf} * 100 + n, 'loaded ' || n FROM generate_series(0, {rows} - 1) n;
         ALTER TABLE meter ATTACH PARTITION meter_{leaf} {};",
        bound(leaf)
    )
}

pub fn subscribed_to_meter(variant: Variant) -> Pair {
    Pair::subscribed(variant, METER, "TABLE meter")
}

pub fn following_meter(variant: Variant) -> Pair {
    Pair::following(variant, METER, "TABLE meter")
}

/// The names in `pg_subscription_rel`, in order.
pub fn registered_tables(pair: &Pair) -> Vec<String> {
    pair.subscriber.rows("SELECT srrelid::regclass::text FROM pg_subscription_rel ORDER BY 1")
}

/// Waits for a status that asks for help, names `culprit`, and says what to do.
#[track_caller]
pub fn wait_for_complaint(pair: &Pair, culprit: &str) -> Status {
    let status = pair.wait_for_status(&format!("a complaint about {culprit}, and a fix"), |status| {
        matches!(status.state.as_str(), "needs attention" | "stalled")
            && status.last_error.contains(culprit)
            && !status.fix.is_empty()
    });
    assert!(!status.healthy, "{status:?}");
    status
}

/// Waits for such a complaint, runs its fix, and requires equal rows under `ok`.
#[track_caller]
pub fn assert_fix_makes_equal(pair: &Pair, culprit: &str, table: &str) {
    pair.subscriber.run(&wait_for_complaint(pair, culprit).fix);
    assert_fixes_make_equal(pair, table);
}

/// Runs every fix that `status` prints, until it says `ok` and the rows are equal.
#[track_caller]
pub fn assert_fixes_make_equal(pair: &Pair, table: &str) {
    let (oracle, caught_up) = (pair.oracle(), format!("SELECT {}", pair.caught_up_condition()));
    wait_for(&format!("equal rows in {table} under ok"), || {
        let status = Status::read(&pair.subscriber, "sub")?;
        if !status.healthy {
            // For a duplicate key, the call is offered inside a comment.
            let fix = &status.fix[status.fix.find("lacks: SELECT").map_or(0, |at| at + "lacks: ".len())..];
            pair.subscriber.new_session().try_query(fix).map_err(|error| format!("{status:?}: {}", error.message))?;
        }
        if pair.publisher.value(&caught_up) != "t" {
            return Err(format!("apply is behind: {status:?}"));
        }
        oracle.same_rows(table).map_err(|difference| format!("{status:?}: {difference}"))?;
        if status.state == "ok" { Ok(()) } else { Err(format!("{status:?}")) }
    });
}

pub fn follow_with(pair: &Pair, on_remove: &str) {
    pair.install();
    pair.steps(&format!("partrep.follow('sub', on_remove => '{on_remove}')"));
    pair.wait_for_source(pair.variant.source);
}

/// On the stream, the trees become equal by themselves. From the catalogs, rows that the publisher
/// removed unseen may be left, and then the `resync` that `status` names is run.
#[track_caller]
pub fn assert_converges(pair: &Pair, root: &str) {
    if pair.variant.source != Source::Stream {
        let (oracle, caught_up) = (pair.oracle(), format!("SELECT {}", pair.caught_up_condition()));
        wait_for(&format!("equal trees under {root}"), || {
            let status = Status::read(&pair.subscriber, "sub")?;
            if let Some(resync) = status.fix.find("SELECT * FROM partrep.resync") {
                pair.subscriber.try_query(&status.fix[resync..]).map_err(|error| error.message)?;
            }
            // Until then the two can be equal in passing.
            if pair.publisher.value(&caught_up) != "t" {
                return Err(format!("apply is behind: {status:?}"));
            }
            oracle.same_tree(root).and_then(|()| oracle.same_placement(root))?;
            if status.state == "ok" { Ok(()) } else { Err(format!("{status:?}")) }
        });
    }
    pair.assert_recovered(root);
}
