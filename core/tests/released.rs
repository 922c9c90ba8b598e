//! What a released version wrote must read whole in every later one. The samples never change.

use partrep_core::follow::{Place, Record};
use partrep_core::model::event::Event;
use partrep_core::model::{Bound, Description, Forest, Name, parse_versioned};

fn assert_holds_the_sample_tree(description: Description) {
    let forest = Forest::new(description).expect("a sound tree");
    let leaf = forest.tables().iter().find(|table| table.name.name == "meter_1_eu").expect("the leaf");
    assert_eq!(leaf.bound, Some(Bound::List(vec![Some("eu".into()), None])));
    assert_eq!(leaf.primary_key().expect("a key").columns, ["id", "region"]);
    let root = forest.root(leaf);
    assert_eq!(forest.route(leaf).map(|route| route.target), Some(root.oid));
    assert_eq!(root.columns.len(), 2);
}

#[test]
fn an_event_of_format_1() {
    let event = Event::parse(include_bytes!("released/1/event.json")).expect("an event");
    assert_eq!((event.changed.len(), event.complete.len()), (2, 1));
    assert_holds_the_sample_tree(event.description);
}

#[test]
fn a_description_of_format_1() {
    let description = parse_versioned("description", include_bytes!("released/1/description.json"));
    assert_holds_the_sample_tree(description.expect("a description"));
}

#[test]
fn a_record_of_format_1() {
    let record: Record = serde_json::from_slice(include_bytes!("released/1/record.json")).expect("a record");
    assert_eq!((record.name, record.place, record.published), (Name::new("public", "meter_0"), Place::Mirrored, true));
}
