//! None of the three waits for DDL, or keeps a lock.

use super::publisher;

const CALLS: [&str; 3] = [
    "SELECT * FROM partrep.preview('p')",
    "SELECT tree, partitioned_by, bound, replica_identity FROM partrep.tree('t')",
    "SELECT partrep.describe('p')",
];

const SCHEMA: &str = "
    CREATE TABLE t (gone int, id int, \"Name\" text) PARTITION BY RANGE ((id % 10), lower(\"Name\"));
    CREATE TABLE t1 PARTITION OF t (PRIMARY KEY (id)) FOR VALUES FROM (0, 'a') TO (1, 'a');
    CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (1, 'a') TO (2, 'a');
    ALTER TABLE t DROP gone;
    CREATE PUBLICATION p FOR TABLE t1 (id, \"Name\") WHERE (id > 3 AND \"Name\" IN ('x', 'y')), t2;";

#[test]
fn answers_are_the_same_while_tables_are_locked() {
    let publisher = publisher(SCHEMA);
    let free = CALLS.map(|call| publisher.rows(call));
    assert!(free[2][0].contains("(id % 10), lower(") && free[2][0].contains("(id > 3)"), "{free:?}");
    let sizes = "SELECT bytes IS NULL FROM partrep.tree('t')";
    let ddl = publisher.new_session();
    for (statement, unknown) in [("DROP TABLE t1", ["t", "t", "f"]), ("REINDEX INDEX t1_pkey", ["t", "t", "f"])] {
        ddl.run(&format!("BEGIN; {statement}"));
        let fresh = publisher.new_session();
        fresh.run("SET lock_timeout = '5s'");
        assert_eq!(CALLS.map(|call| fresh.rows(call)), free);
        assert_eq!(fresh.rows(sizes), unknown);
        ddl.run("ROLLBACK");
    }
}

#[test]
fn no_lock_outlasts_the_call() {
    let publisher = publisher(SCHEMA);
    publisher.run(&format!("BEGIN; {}", CALLS.join(";")));
    assert_eq!(publisher.count("pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384"), 0);
}
