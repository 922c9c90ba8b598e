//! Statements as SQL, with names and values that need quoting.

use partrep_core::model::{Bound, Name};
use partrep_core::plan::alteration::NewColumn;
use partrep_core::plan::statement::{Function, Grant, TableOptions, script};
use partrep_core::plan::{Alteration, Statement};

fn odd() -> Name {
    Name::new("My Schema", "it's \"t\"")
}

const ODD: &str = r#""My Schema"."it's ""t""""#;
const ODD_AS_TEXT: &str = r#"'"My Schema"."it''s ""t"""'"#;

fn word() -> String {
    "user".to_owned()
}

#[track_caller]
fn assert_renders(statement: Statement, expected: &str) {
    assert_eq!(statement.to_string(), expected.replace("$name", ODD).replace("$text", ODD_AS_TEXT));
}

#[test]
fn a_new_table_quotes_its_name_columns_and_options() {
    let columns =
        vec![NewColumn { name: word(), type_name: "numeric(5,2)".to_owned(), collation: None, generation: None }];
    assert_renders(
        Statement::CreateTable { name: odd(), columns, key: Some(vec![word()]), partition_by: Some("LIST (a)".into()) },
        r#"CREATE TABLE $name ("user" numeric(5,2), PRIMARY KEY ("user")) PARTITION BY LIST (a)"#,
    );
    let options = TableOptions { tablespace: Some("Fast".to_owned()), ..TableOptions::default() };
    assert_renders(
        Statement::CreateLike { name: odd(), like: odd(), options },
        "CREATE TABLE $name (LIKE $name INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED \
         INCLUDING STORAGE INCLUDING COMPRESSION) TABLESPACE \"Fast\"",
    );
    assert_renders(
        Statement::CreateSchemaFor { schema: word(), owner: "App".to_owned() },
        r#"CREATE SCHEMA "user" AUTHORIZATION "App""#,
    );
}

#[test]
fn an_alteration_quotes_every_name_and_value() {
    let column =
        NewColumn { name: word(), type_name: "character varying(3)".to_owned(), collation: None, generation: None };
    let bound = Bound::List(vec![None, Some("NULL".to_owned()), Some("'); --".to_owned())]);
    for (alteration, expected) in [
        (Alteration::Rename(word()), r#"RENAME TO "user""#),
        (Alteration::SetSchema(word()), r#"SET SCHEMA "user""#),
        (Alteration::SetOwner(word()), r#"OWNER TO "user""#),
        (Alteration::Attach(odd(), bound), "ATTACH PARTITION $name FOR VALUES IN (NULL, 'NULL', '''); --')"),
        (Alteration::Detach(odd()), "DETACH PARTITION $name"),
        (Alteration::RenameColumn(word(), "B".to_owned()), r#"RENAME "user" TO "B""#),
        (Alteration::DropConstraint(word()), r#"DROP CONSTRAINT "user""#),
        (
            Alteration::SetType(column.clone(), partrep_core::plan::alteration::Conversion::ByText),
            r#"ALTER "user" TYPE character varying(3) USING "user"::text"#,
        ),
        (
            Alteration::AddColumn { column, not_null: true, default: Some("'".to_owned()) },
            r#"ADD COLUMN "user" character varying(3) NOT NULL DEFAULT ''''"#,
        ),
        (
            Alteration::AddKey { name: Some("K".to_owned()), primary: false, columns: vec![word(), "a".to_owned()] },
            r#"ADD CONSTRAINT "K" UNIQUE ("user", a)"#,
        ),
        (
            Alteration::UseIndex { index: "K".to_owned(), columns: vec![word()] },
            r#"ALTER "user" SET NOT NULL, REPLICA IDENTITY USING INDEX "K""#,
        ),
    ] {
        assert_renders(alteration.on(&odd()), &format!("ALTER TABLE $name {expected}"));
    }
}

#[test]
fn a_name_in_a_string_is_quoted_twice() {
    assert_renders(
        Function::resync(&odd(), true).on("o'clock"),
        "SELECT * FROM partrep.resync('o''clock', $text, delete_extra => true)",
    );
    assert_renders(
        Function::Register { table: odd(), copy: false }.on("sub"),
        "SELECT * FROM partrep.register('sub', $text, copy_data => false)",
    );
    assert_renders(
        Statement::AdvanceSequence { name: odd(), to: -5, ascending: false },
        "SELECT setval($text, -5) FROM $name WHERE last_value >= -5",
    );
}

#[test]
fn a_role_called_public_is_told_from_everybody() {
    let grant = |grantee| Grant { privilege: "SELECT".to_owned(), column: Some(word()), grantee, grantable: false };
    assert_renders(Statement::Grant(odd(), grant(None)), r#"GRANT SELECT ("user") ON $name TO PUBLIC"#);
    assert_renders(
        Statement::Grant(odd(), grant(Some("PUBLIC".to_owned()))),
        r#"GRANT SELECT ("user") ON $name TO "PUBLIC""#,
    );
}

#[test]
fn a_line_break_in_a_comment_does_not_end_it() {
    let statements = [Statement::Comment("a\nDROP TABLE t;\rb".to_owned()), Statement::Enable(word())];
    assert_eq!(script(&statements), "-- a DROP TABLE t; b\nALTER SUBSCRIPTION \"user\" ENABLE");
}

#[test]
fn a_transaction_commits_before_the_next_statement() {
    let statements = [Statement::Transaction(vec![Statement::Truncate(odd())]), Function::Sync.on("sub")];
    assert_eq!(script(&statements), format!("BEGIN;\nTRUNCATE {ODD};\nCOMMIT;\nSELECT * FROM partrep.sync('sub')"));
}
