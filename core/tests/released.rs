//! What a released version wrote must read whole in every later one. The samples never change.
//!
//! These were captured from a build of release 0.1.0 on PostgreSQL 15, and are not edited:
//! - `stored_state.tsv` and `stored_history.tsv` are the COPY text of the two stored views. They
//!   were polled while cluster tests ran, and rows were chosen to cover each variant that was seen.
//!   The rows come from many clusters, so they do not form one state, though their keys are unique.
//! - `events.jsonl` holds what was decoded from the outbox while partitions were created, attached,
//!   renamed, truncated, altered, detached and dropped.
//! - `describe.json` is `partrep.describe()` of three publications on that same server.

use std::collections::BTreeSet;

use partrep_core::model::event::Event;
use partrep_core::model::{Bound, Description, Forest, Name, parse_versioned};
use partrep_core::plan::{Mapping, Place};
use serde::Serialize;
use serde_json::Value;

fn assert_holds_the_sample_tree(description: Description) {
    let forest = Forest::new(description).expect("a sound tree");
    let leaf = forest.tables.iter().find(|table| table.name.name == "meter_1_eu").expect("the leaf");
    assert_eq!(leaf.bound, Some(Bound::List(vec![Some("eu".into()), None])));
    assert_eq!(leaf.primary_key().expect("a key").columns, ["id", "region"]);
    let root = forest.root(leaf);
    assert_eq!(forest.route(leaf).map(|route| route.target), Some(root.oid));
    assert_eq!(root.columns.len(), 2);
}

#[test]
fn an_event_of_format_1() {
    let event = Event::from_outbox(include_bytes!("released/1/event.json")).expect("an event");
    assert_eq!((event.changed.len(), event.complete.len()), (2, 1));
    assert_holds_the_sample_tree(event.description);
}

#[test]
fn a_description_of_format_1() {
    let description = parse_versioned("description", 1, include_bytes!("released/1/description.json"));
    assert_holds_the_sample_tree(description.expect("a description"));
}

#[test]
fn a_record_of_format_1() {
    let record: Mapping = serde_json::from_slice(include_bytes!("released/1/record.json")).expect("a record");
    assert_eq!((record.name, record.place, record.published), (Name::new("public", "meter_0"), Place::Mirrored, true));
}

/// Each field of `sample` must come back from `read` with its value. A later version may add others.
#[track_caller]
fn assert_writes_back(read: &impl Serialize, sample: &str) {
    fn includes(written: &Value, sample: &Value) -> bool {
        match (written, sample) {
            (Value::Object(written), Value::Object(sample)) => {
                sample.iter().all(|(key, field)| written.get(key).is_some_and(|own| includes(own, field)))
            }
            (Value::Array(written), Value::Array(sample)) => {
                written.len() == sample.len() && written.iter().zip(sample).all(|(own, item)| includes(own, item))
            }
            _ => written == sample,
        }
    }
    let written = serde_json::to_value(read).expect("JSON");
    assert!(includes(&written, &serde_json::from_str(sample).expect("JSON")), "{sample}\ncame back as\n{written}");
}

#[test]
fn each_kind_of_tree_change_reads_whole() {
    let samples = include_str!("released/1/events.jsonl").lines();
    assert_eq!(samples.clone().count(), 10);
    for sample in samples {
        let event = Event::from_outbox(sample.as_bytes()).expect(sample);
        assert_writes_back(&event, sample);
        Forest::new(event.description).expect(sample);
    }
}

#[test]
fn the_result_of_describe_reads_whole() {
    let sample = include_str!("released/1/describe.json");
    let description: Description = parse_versioned("description", 1, sample.as_bytes()).expect("a description");
    assert_writes_back(&description, sample);
    Forest::new(description).expect("a sound tree");
}

/// The rows of COPY's text format, with `None` for NULL.
fn copied_rows<const COLUMNS: usize>(text: &str) -> Vec<[Option<String>; COLUMNS]> {
    let unescaped = |field: &str| {
        let between_backslashes = field.split(r"\\").map(|part| part.replace(r"\n", "\n").replace(r"\t", "\t"));
        (field != r"\N").then(|| between_backslashes.collect::<Vec<_>>().join("\\"))
    };
    text.lines().map(|line| Vec::from_iter(line.split('\t').map(unescaped)).try_into().expect(line)).collect()
}

#[test]
fn each_stored_kind_has_a_sample() {
    let mut kinds = BTreeSet::new();
    for [_subscription, kind, _key, _local, value] in copied_rows(include_str!("released/1/stored_state.tsv")) {
        serde_json::from_str::<Value>(&value.expect("a value")).expect("JSON");
        kinds.extend(kind);
    }
    let released = "backlog, doubt, fill progress, fill setback, following, load, publisher, publishing, record, \
                    report, stand-in, subscribing, tree";
    assert_eq!(Vec::from_iter(kinds).join(", "), released);
}

#[test]
fn the_history_has_samples_from_both_sources() {
    let rows = copied_rows(include_str!("released/1/stored_history.tsv"));
    let sources = rows.into_iter().filter_map(|[_at, _subscription, _action, _relation, _statement, source]| source);
    assert_eq!(BTreeSet::from_iter(sources), ["catalog", "stream"].map(String::from).into());
}

/// `released/2/events.jsonl` holds the script's messages while a tree was built, truncated, altered and taken apart.
#[test]
fn each_event_of_the_script_reads_whole() {
    let samples = include_str!("released/2/events.jsonl").lines();
    let events = Vec::from_iter(samples.map(|sample| Event::from_message(sample.as_bytes()).expect(sample)));
    let [_level, leaf, truncation, column, _rename, outdated, _detach, drop] = events.as_slice() else {
        panic!("{events:?}")
    };
    assert_holds_the_sample_tree(leaf.description.clone());
    assert_eq!((leaf.complete.len(), &truncation.truncated), (1, &leaf.complete));
    assert_eq!(column.description.tables[0].column("note").and_then(|it| it.initial_value.as_deref()), Some("none"));
    assert_eq!((outdated.outlines.len(), &outdated.truncated), (3, &leaf.complete));
    assert!(Forest::new(drop.description.clone()).is_ok_and(|forest| forest.table(drop.changed[0]).is_none()));
}
