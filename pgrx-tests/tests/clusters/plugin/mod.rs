//! The output plugin. `PARTREP_SEEDS` lengthens the random tests, and `PARTREP_ROWS` those of memory.

mod awkward;
mod consumers;
mod ddl;
mod field_cases;
mod formatters;
mod names;
mod options;
mod partitions;
mod pgoutput;
mod replay;
mod soundness;
mod streaming;
mod values;
mod wal2json;

use partrep_tests::{Cluster, ClusterBuilder, from_environment, quote_literal};
use serde_json::Value;

const READING: &str = "
    CREATE TABLE reading (id int PRIMARY KEY, value text) PARTITION BY RANGE (id);
    CREATE TABLE reading_lo PARTITION OF reading FOR VALUES FROM (0) TO (100);
    CREATE TABLE reading_hi PARTITION OF reading FOR VALUES FROM (100) TO (200);";

/// A cluster with the library but not the extension, and with the slot `s` just after `schema`.
fn decoder(schema: &str) -> Cluster {
    decoder_from(ClusterBuilder::new("decoder"), schema)
}

fn decoder_from(builder: ClusterBuilder, schema: &str) -> Cluster {
    let cluster = builder.start();
    cluster.create_extension();
    cluster.run("DROP EXTENSION pg_partrep");
    cluster.run(schema);
    cluster.run("SELECT pg_create_logical_replication_slot('s', 'pg_partrep')");
    cluster
}

/// The call that peeks at a slot. Each option is `name=value`.
fn peek(slot: &str, options: &[&str]) -> String {
    let words = options.iter().flat_map(|option| <[&str; 2]>::from(option.split_once('=').expect("name=value")));
    let arguments: String = words.map(|word| format!(", {}", quote_literal(word))).collect();
    format!("pg_logical_slot_peek_changes('{slot}', NULL, NULL{arguments})")
}

#[track_caller]
fn lines(cluster: &Cluster, options: &[&str]) -> Vec<String> {
    cluster.rows(&format!("SELECT data FROM {}", peek("s", options)))
}

#[track_caller]
fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
}

/// Every line but `B` and `C`.
#[track_caller]
fn changes(cluster: &Cluster, options: &[&str]) -> Vec<Value> {
    lines(cluster, &[options, &["include-transaction=off"]].concat()).iter().map(|line| parse(line)).collect()
}

/// Such as `I reading/reading_lo` or `P drop reading/reading_lo`, for each change.
#[track_caller]
fn outline(cluster: &Cluster, options: &[&str]) -> Vec<String> {
    changes(cluster, options).iter().map(brief).collect()
}

fn brief(line: &Value) -> String {
    let parts = [("", &line["action"]), (" ", &line["event"]), (" ", &line["table"]), ("/", &line["leaf"]["table"])];
    parts.iter().filter_map(|(before, part)| Some(format!("{before}{}", part.as_str()?))).collect()
}

/// The entries of `columns` or `identity`, as `name=value`.
fn cells(entries: &Value) -> Vec<String> {
    let cell = |entry: &Value| format!("{}={}", entry["name"].as_str().unwrap(), entry["value"]);
    entries.as_array().into_iter().flatten().map(cell).collect()
}

fn consume(cluster: &Cluster) {
    cluster.run("SELECT count(*) FROM pg_logical_slot_get_changes('s', NULL, NULL)");
}

/// Too long and too random to stay in its row.
const TOASTED: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n)";
