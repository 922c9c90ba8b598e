//! Options as people type them, and bad ones.

use super::{READING, cells, changes, decoder, lines, outline, peek};

#[test]
fn a_bad_option_is_named() {
    let cluster = decoder("");
    for (option, sqlstate, says) in [
        ("colour=red", "22023", "\"colour\""),
        ("include-unchanged-toast=1", "22023", "\"include-unchanged\""),
        ("format-version=3", "22023", "1 and 2"),
        ("format-version=two", "22023", "\"two\""),
        ("batch=maybe", "22023", "\"batch\": \"maybe\""),
        ("pretty-print=", "22023", "\"pretty-print\""),
        ("via-root=-1", "22023", "depth"),
        ("via-root-tables=public.t", "22023", "schema.table=setting"),
        ("add-tables=orders", "22023", "schema.table"),
        ("filter-tables=a.b,,c.d", "22023", "empty item"),
        ("actions=insert,upsert", "22023", "\"upsert\""),
        ("filter-origins=70000", "22023", "\"70000\""),
        ("publications=", "22023", "\"publications\""),
        ("publications=a b", "22023", "\"publications\""),
        ("publications=nowhere", "42704", "\"nowhere\""),
    ] {
        let error = cluster.expect_error(sqlstate, &format!("SELECT FROM {}", peek("s", &[option])));
        assert!(error.mentions(says), "{option}: {error:?}");
    }
    let call = format!("SELECT FROM {}", peek("s", &["streaming=on", "format-version=1"]));
    assert!(cluster.expect_error("0A000", &call).mentions("\"streaming\" cannot be used with format 1"));
}

#[test]
fn case_spaces_and_quotes_are_read_as_elsewhere() {
    let cluster = decoder(&format!("{READING} CREATE PUBLICATION \"My, Pub\" FOR TABLE reading; CREATE PUBLICATION p"));
    cluster.run("INSERT INTO reading VALUES (1)");
    let options = ["publications= P , \"My, Pub\"", "Via_Root= YES ", "actions=INSERT , Delete"];
    assert_eq!(outline(&cluster, &options), ["I reading/reading_lo"]);
    assert_eq!(outline(&cluster, &["via-root-tables= public.reading = off "]), ["I reading_lo"]);
    assert_eq!(lines(&cluster, &["batch=true"]), [lines(&cluster, &[]).join("\n")]);
}

#[test]
fn via_root_renames_what_a_publication_filters() {
    let cluster = decoder(&format!(
        "{READING} CREATE PUBLICATION p FOR TABLE reading (id) WHERE (id > 1) WITH (publish_via_partition_root)"
    ));
    cluster.run("INSERT INTO reading VALUES (1, 'a'), (2, 'b'); TRUNCATE reading");
    let options = ["publications=p", "via-root=off"];
    assert_eq!(outline(&cluster, &options), ["I reading_lo", "T reading_lo", "T reading_hi"]);
    assert_eq!(cells(&changes(&cluster, &options)[0]["columns"]), ["id=2"]);
}

#[test]
fn a_publication_younger_than_a_change_does_not_block_the_slot() {
    let cluster = decoder(READING);
    cluster.run("INSERT INTO reading VALUES (1)");
    cluster.run("CREATE PUBLICATION p FOR TABLE reading; INSERT INTO reading VALUES (101)");
    cluster.take_notices();
    assert_eq!(outline(&cluster, &["publications=p"]), ["I reading_hi"]);
    assert!(cluster.take_notices().iter().any(|warning| warning.mentions("\"p\" does not exist at this point")));
}
