//! Lists of publications as people type them, and who may ask.

use partrep_tests::ClusterBuilder;

use super::publisher;
use crate::fixtures::METER;

#[test]
fn a_list_is_read_as_create_subscription_reads_it() {
    let publisher = publisher(&format!(
        "{METER} CREATE PUBLICATION pub FOR TABLE meter; CREATE PUBLICATION \"Odd, One\" FOR TABLE meter;
         CREATE PUBLICATION empty; CREATE VIEW shown AS SELECT 1"
    ));
    assert_eq!(
        publisher.value(r#"SELECT publications FROM partrep.preview(' PUB , "Odd, One"')"#),
        r#"{pub,"Odd, One"}"#
    );
    assert_eq!(publisher.count("partrep.preview('empty')"), 0);
    for function in ["preview", "describe"] {
        let error =
            |sqlstate, list: &str| publisher.expect_error(sqlstate, &format!("SELECT partrep.{function}({list})"));
        assert_eq!(error("42704", "'pub, nope'").message, "publication \"nope\" does not exist");
        assert!(error("42704", r#"'"odd, one"'"#).hint.contains("\"Odd, One\""));
        error("42704", "repeat('x', 500)");
        error("42710", "'pub, PUB'");
        error("22004", "NULL");
        for malformed in ["''", "' '", "'pub,'", "'pub pub'", "'\"pub'", "'\"\"'"] {
            error("22023", malformed);
        }
    }
    publisher.expect_error("42809", "SELECT partrep.tree('shown')");
    publisher.expect_error("42809", "SELECT partrep.tree(0)");
}

#[test]
fn anyone_may_ask_in_a_read_only_transaction_and_in_any_encoding() {
    let publisher = ClusterBuilder::new("publisher").encoding("LATIN1").start();
    publisher.create_extension();
    publisher.run(
        "CREATE TABLE \"é\" (\"ü\" text PRIMARY KEY) PARTITION BY LIST (\"ü\");
         CREATE TABLE \"è\" PARTITION OF \"é\" FOR VALUES IN ('ñ');
         CREATE PUBLICATION \"ö\" FOR TABLE \"é\" WHERE (\"ü\" <> 'ß') WITH (publish_via_partition_root);
         CREATE ROLE guest LOGIN",
    );
    let guest = publisher.new_session_as("guest", "postgres");
    guest.run("BEGIN READ ONLY");
    let row = guest.value("SELECT published_as, publications, row_filter, columns FROM partrep.preview('ö')");
    assert_eq!(row, "\"é\"|{ö}|(\"ü\" <> 'ß'::text)|{ü}");
    assert_eq!(guest.rows("SELECT bound FROM partrep.tree('é')"), ["", "FOR VALUES IN ('ñ')"]);
    assert_eq!(guest.value("SELECT partrep.describe('ö') #>> '{tables,1,name,name}'"), "è");
}
