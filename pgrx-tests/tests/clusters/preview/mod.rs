//! `preview`, `tree` and `describe`.

mod field_cases;
mod input;
mod locks;
mod proof;
mod set_up;
mod tree;
mod warnings;

use std::thread;

use partrep_tests::Cluster;

fn publisher(schema: &str) -> Cluster {
    let publisher = Cluster::new("publisher");
    publisher.create_extension();
    publisher.run(schema);
    publisher
}

/// One text of all the warnings about a leaf.
fn warnings_of(publisher: &Cluster, arguments: &str, leaf: &str) -> String {
    publisher.value(&format!(
        "SELECT array_to_string(warnings, ' ') FROM partrep.preview({arguments}) WHERE relation = '{leaf}'::regclass"
    ))
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

/// Cancels a DETACH CONCURRENTLY while it waits for a reader.
fn leave_detach_pending(publisher: &Cluster, parent: &str, table: &str) {
    let [reader, detacher] = [(); 2].map(|()| publisher.new_session());
    reader.run(&format!("BEGIN; LOCK ONLY {parent} IN ACCESS SHARE MODE"));
    let pid = detacher.value("SELECT pg_backend_pid()");
    thread::scope(|scope| {
        scope.spawn(|| {
            detacher.expect_error("57014", &format!("ALTER TABLE {parent} DETACH PARTITION {table} CONCURRENTLY"))
        });
        publisher.wait_until(&format!("inhdetachpending FROM pg_inherits WHERE inhrelid = '{table}'::regclass"));
        publisher.run(&format!("SELECT pg_cancel_backend({pid})"));
    });
    reader.run("COMMIT");
}
