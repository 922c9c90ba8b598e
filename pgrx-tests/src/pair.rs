//! A publisher and a subscriber, joined by the publication `pub` and the subscription `sub`.

use std::cell::Cell;
use std::thread;

use crate::builder::ClusterBuilder;
use crate::cluster::Cluster;
use crate::oracle::Oracle;
use crate::session::quote_literal;
use crate::status::{Status, Step};
use crate::variant::{Mode, Source, Variant};
use crate::wait::wait_for;

thread_local! {
    /// Each test has a thread of its own.
    static MAY_DIFFER: Cell<bool> = const { Cell::new(false) };
}

/// For a test that ends with a difference on purpose: one that it made by hand, or that an option asks for.
pub fn allow_differences() {
    MAY_DIFFER.set(true);
}

pub struct Pair {
    // Fields are dropped in order. The subscriber stops first, so its log does not end in connection errors.
    pub subscriber: Cluster,
    pub publisher: Cluster,
    pub variant: Variant,
}

impl Pair {
    /// Two empty clusters.
    pub fn new(variant: Variant) -> Self {
        Self::configured(variant, |publisher| publisher, |subscriber| subscriber)
    }

    /// Two empty clusters of this version, whichever is under test.
    pub fn on_major(variant: Variant, major: u32) -> Self {
        Self::configured(variant, |publisher| publisher.major(major), |subscriber| subscriber.major(major))
    }

    /// Two empty clusters, with changes to their default test settings.
    pub fn configured(
        variant: Variant,
        publisher: impl FnOnce(ClusterBuilder) -> ClusterBuilder,
        subscriber: impl FnOnce(ClusterBuilder) -> ClusterBuilder,
    ) -> Self {
        Self {
            publisher: publisher(ClusterBuilder::new("publisher")).start(),
            subscriber: subscriber(ClusterBuilder::new("subscriber")).preload_for(variant).start(),
            variant,
        }
    }

    /// Replication without the extension: runs `schema` on both sides, then [`subscribe`](Self::subscribe).
    #[track_caller]
    pub fn subscribed(variant: Variant, schema: &str, target: &str) -> Self {
        let pair = Self::new(variant);
        pair.on_both(schema);
        pair.subscribe(target);
        pair
    }

    /// [`subscribed`](Self::subscribed), then [`follow`](Self::follow).
    #[track_caller]
    pub fn following(variant: Variant, schema: &str, target: &str) -> Self {
        let pair = Self::subscribed(variant, schema, target);
        pair.follow();
        pair
    }

    /// Replaces the subscriber, for example with its promoted standby or an upgraded cluster.
    pub fn with_subscriber(mut self, successor: Cluster) -> Self {
        self.subscriber = successor;
        self
    }

    #[track_caller]
    pub fn on_both(&self, sql: &str) {
        self.publisher.run(sql);
        self.subscriber.run(sql);
    }

    /// Publishes `target`, such as `TABLE t` or `ALL TABLES`, subscribes, and waits for the copy.
    #[track_caller]
    pub fn subscribe(&self, target: &str) {
        self.subscribe_with(target, "copy_data = true");
    }

    #[track_caller]
    pub fn subscribe_with(&self, target: &str, subscription_options: &str) {
        let via_root = self.variant.mode == Mode::Root;
        self.publisher
            .run(&format!("CREATE PUBLICATION pub FOR {target} WITH (publish_via_partition_root = {via_root})"));
        self.subscriber.run(&format!(
            "CREATE SUBSCRIPTION sub CONNECTION {} PUBLICATION pub WITH ({subscription_options})",
            quote_literal(&self.publisher.conninfo())
        ));
        self.wait_caught_up();
    }

    /// Creates the extension where the variant needs it, and calls `publish()` for the stream.
    #[track_caller]
    pub fn install(&self) {
        self.subscriber.create_extension();
        if self.variant.source == Source::Stream {
            self.publisher.create_extension();
            self.publisher.run("SELECT partrep.publish()");
        }
    }

    /// Installs the extension, calls `follow()`, and waits until `status` shows the variant's source.
    /// Returns the steps that `follow()` reported.
    #[track_caller]
    pub fn follow(&self) -> Vec<Step> {
        self.install();
        let steps = self.steps("partrep.follow('sub')");
        self.wait_for_source(self.variant.source);
        steps
    }

    #[track_caller]
    pub fn steps(&self, call: &str) -> Vec<Step> {
        Step::from_call(&self.subscriber, call)
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        Status::read(&self.subscriber, "sub").expect("a status row")
    }

    #[track_caller]
    pub fn wait_for_status(&self, what: &str, accept: impl Fn(&Status) -> bool) -> Status {
        wait_for(&format!("a status with {what}"), || {
            let status = Status::read(&self.subscriber, "sub")?;
            if accept(&status) { Ok(status) } else { Err(format!("{status:?}")) }
        })
    }

    #[track_caller]
    pub fn wait_for_state(&self, state: &str) -> Status {
        self.wait_for_status(&format!("state {state}"), |status| status.state == state)
    }

    #[track_caller]
    pub fn wait_for_source(&self, source: Source) {
        self.wait_for_status(&format!("source {}", source.name()), |status| status.source == source.name());
    }

    /// Waits until every table is ready and all that the publisher has committed is applied.
    #[track_caller]
    pub fn wait_caught_up(&self) {
        self.subscriber.wait_until("NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')");
        self.publisher.wait_until(&self.caught_up_condition());
    }

    /// An SQL condition for the publisher. It becomes true once all that has committed by now is applied.
    pub fn caught_up_condition(&self) -> String {
        // The end of a page can lie within a record, whose rest is flushed only when something commits.
        let lsn = self.publisher.value(
            "SELECT lsn FROM pg_current_wal_flush_lsn() lsn
             WHERE CASE WHEN (lsn - '0/0') % 8192 = 0 THEN pg_current_xact_id() IS NOT NULL ELSE true END",
        );
        format!("bool_or(replay_lsn >= '{lsn}') IS TRUE FROM pg_stat_replication WHERE application_name = 'sub'")
    }

    /// Disables the subscription, and waits until its apply worker and its WAL sender have exited.
    #[track_caller]
    pub fn disable(&self) {
        self.subscriber.run("ALTER SUBSCRIPTION sub DISABLE");
        self.subscriber.wait_until("count(pid) = 0 FROM pg_stat_subscription WHERE subname = 'sub'");
        self.publisher.wait_until("NOT active FROM pg_replication_slots WHERE slot_name = 'sub'");
    }

    #[track_caller]
    pub fn enable(&self) {
        self.subscriber.run("ALTER SUBSCRIPTION sub ENABLE");
    }

    #[track_caller]
    pub fn apply_errors(&self) -> i64 {
        self.subscriber.number("SELECT apply_error_count FROM pg_stat_subscription_stats WHERE subname = 'sub'")
    }

    /// Waits until apply has failed twice more, which shows that retrying does not help.
    #[track_caller]
    pub fn wait_for_stall(&self) {
        let target = self.apply_errors() + 2;
        self.subscriber.wait_until(&format!(
            "apply_error_count >= {target} FROM pg_stat_subscription_stats WHERE subname = 'sub'"
        ));
    }

    /// The pid of the extension's only worker, once it runs.
    #[track_caller]
    pub fn worker_pid(&self) -> i64 {
        wait_for("one pg_partrep worker", || {
            let sql = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_partrep worker'";
            match self.subscriber.rows(sql).as_slice() {
                [pid] => Ok(pid.parse().expect("a pid is a number")),
                pids => Err(format!("{pids:?}")),
            }
        })
    }

    /// Waits until the extension's worker has finished a check that began after this call. The first
    /// check to finish may have begun earlier, so this waits for two.
    #[track_caller]
    pub fn wait_for_next_check(&self) {
        for _ in 0..2 {
            let now = self.subscriber.value("SELECT clock_timestamp()");
            self.subscriber
                .wait_until(&format!("last_checked > '{now}' FROM partrep.status WHERE subscription = 'sub'"));
        }
    }

    pub fn oracle(&self) -> Oracle {
        Oracle::new(&self.publisher, &self.subscriber)
    }

    /// Waits until `table` holds the same rows on both sides, in whatever layout.
    #[track_caller]
    pub fn assert_rows_equal(&self, table: &str) {
        self.wait_caught_up();
        let oracle = self.oracle();
        wait_for(&format!("equal rows in {table}"), || oracle.same_rows(table));
    }

    /// Waits until the tree under `root` is the same on both sides, with each row in the same leaf.
    #[track_caller]
    pub fn assert_trees_equal(&self, root: &str) {
        self.wait_caught_up();
        let oracle = self.oracle();
        wait_for(&format!("equal trees under {root}"), || {
            oracle.same_tree(root).and_then(|()| oracle.same_placement(root))
        });
    }

    /// Waits for equal trees and rows, and a healthy status. Apply may have failed in the meantime.
    #[track_caller]
    pub fn assert_recovered(&self, root: &str) {
        self.assert_trees_equal(root);
        self.assert_healthy();
    }

    /// Like [`assert_recovered`](Self::assert_recovered), but if the source is the stream, apply must
    /// never have failed.
    #[track_caller]
    pub fn assert_in_step(&self, root: &str) {
        self.assert_recovered(root);
        if self.variant.source == Source::Stream {
            assert_eq!(self.apply_errors(), 0, "apply failed while following the stream");
        }
    }

    /// Every test ends with this, whatever it is about.
    fn assert_not_ok_while_rows_differ(&self) {
        let is_ok = || Status::read(&self.subscriber.new_session(), "sub").is_ok_and(|status| status.state == "ok");
        if is_ok() && self.publisher.new_session().connect().is_ok() {
            let oracle = self.oracle();
            wait_for("equal rows, or a status other than ok", || {
                oracle.same_published_rows("pub").or_else(|difference| if is_ok() { Err(difference) } else { Ok(()) })
            });
        }
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        let status = self.wait_for_state("ok");
        assert!(status.healthy, "{status:?}");
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        if !thread::panicking() && !MAY_DIFFER.get() {
            self.assert_not_ok_while_rows_differ();
        }
        if thread::panicking()
            && let Ok(status) = Status::read(&self.subscriber.new_session(), "sub")
        {
            eprintln!("---- {status:?}");
            eprintln!("---- open steps: {:?}", self.subscriber.new_session().try_query("SELECT s::text FROM partrep.sync('sub', dry_run => true) s UNION ALL SELECT kind || value FROM partrep.stored_state WHERE kind <> 'following' LIMIT 200"));
            let history =
                "SELECT concat_ws(' ', source, action, relation) FROM partrep.history ORDER BY at DESC LIMIT 120";
            eprintln!(
                "---- latest history: {:?}",
                self.subscriber
                    .new_session()
                    .try_query(history)
                    .map(|rows| Vec::from_iter(rows.into_iter().flatten().flatten()))
            );
        }
    }
}
