//! `diff`, `subscription_state` and `diagnose`. A test of a kind makes the fault, sees its
//! consequence, runs the fixes, and sees replication recover.

mod columns;
mod diagnose;
mod forms;
mod identity;
mod layouts;
mod leaves;
mod publications;
mod random;
mod rights;
mod same_fix;
mod state;

use partrep_tests::{Mode, Pair, Session, Variant};

use crate::fixtures::METER;

#[derive(Debug, Clone, PartialEq, Eq)]
struct Finding {
    severity: String,
    kind: String,
    relation: String,
    consequence: String,
    fix: String,
    run_on: String,
}

#[track_caller]
fn findings(server: &Session, call: &str) -> Vec<Finding> {
    let rows = server.query(&format!("SELECT severity, kind, relation, consequence, fix, run_on FROM partrep.{call}"));
    let finding = |row: Vec<Option<String>>| {
        let [severity, kind, relation, consequence, fix, run_on] =
            std::array::from_fn(|at| row[at].clone().unwrap_or_default());
        Finding { severity, kind, relation, consequence, fix, run_on }
    };
    rows.into_iter().map(finding).collect()
}

#[track_caller]
fn diff(pair: &Pair) -> Vec<Finding> {
    findings(&pair.subscriber, "diff('sub')")
}

/// `severity kind relation` of each error and warning.
fn alarms(findings: &[Finding]) -> Vec<String> {
    let alarms = findings.iter().filter(|finding| finding.severity != "info");
    alarms
        .map(|it| {
            format!("{} {} {}", it.severity, it.kind, it.relation.trim_start_matches("public.")).trim_end().to_owned()
        })
        .collect()
}

#[track_caller]
fn expect(pair: &Pair, expected: &[&str]) -> Vec<Finding> {
    let found = diff(pair);
    assert_eq!(alarms(&found), expected, "{found:#?}");
    found
}

#[track_caller]
fn of_kind<'a>(findings: &'a [Finding], kind: &str) -> &'a Finding {
    findings.iter().find(|finding| finding.kind == kind).unwrap_or_else(|| panic!("no {kind} in {findings:#?}"))
}

#[track_caller]
fn run_fixes(pair: &Pair, findings: &[Finding]) {
    for finding in findings.iter().filter(|finding| !finding.fix.is_empty()) {
        if finding.run_on == "publisher" { &pair.publisher } else { &pair.subscriber }.run(&finding.fix);
    }
}

/// Expects these findings, runs their fixes, and expects none.
#[track_caller]
fn mend(pair: &Pair, expected: &[&str]) {
    run_fixes(pair, &expect(pair, expected));
    expect(pair, &[]);
}

/// Stock replication of `meter`, with the extension only on the subscriber.
fn meter(mode: Mode) -> Pair {
    unlike(mode, METER, METER, "TABLE meter")
}

fn unlike(mode: Mode, published: &str, local: &str, target: &str) -> Pair {
    let pair = Pair::new(Variant::catalog(mode));
    pair.publisher.run(published);
    pair.subscriber.run(local);
    pair.subscribe(target);
    pair.install();
    pair
}

#[track_caller]
fn stall(pair: &Pair, write: &str, message: &str) {
    pair.publisher.run(write);
    pair.subscriber.wait_for_log(message);
    // Each new attempt of apply locks a leaf before its root, and DDL does the reverse. This makes apply give way.
    pair.subscriber.run("SET deadlock_timeout = '1min'");
}
