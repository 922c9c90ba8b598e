//! Names that cannot be converted to UTF-8, where publications decide what is sent.

use partrep_tests::ClusterBuilder;

use super::{decoder_from, outline};

#[test]
fn a_published_name_that_is_not_utf8_does_not_block_the_slot() {
    let schema = "CREATE TABLE t (id int, note text) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF t DEFAULT;
                  CREATE PUBLICATION p FOR TABLE t (id, note) WITH (publish_via_partition_root)";
    let cluster = decoder_from(ClusterBuilder::new("decoder").encoding("SQL_ASCII"), schema);
    for rename in ["ALTER TABLE t RENAME note TO %I", "ALTER TABLE t RENAME TO %I"] {
        cluster.run(&format!(r"DO $$ BEGIN EXECUTE format('{rename}', convert_from('\x74e9', 'SQL_ASCII')); END $$"));
    }
    cluster.run("INSERT INTO leaf VALUES (1); DROP TABLE leaf");
    assert_eq!(outline(&cluster, &["publications=p"]), ["I t\u{fffd}/leaf", "P drop t\u{fffd}/leaf"]);
}
