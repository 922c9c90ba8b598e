//! Text and encodings.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_sys::{self, pg_enc};
    use pgrx::pg_test;

    use crate::pg::error::printable;
    use crate::pg::tests::support::{in_encoding, sqlstate_of, value};
    use crate::pg::text;

    #[pg_test]
    fn text_is_converted_in_both_directions() {
        for (encoding, text, bytes) in [
            (pg_enc::PG_LATIN1, "é", &b"\xe9"[..]),
            (pg_enc::PG_EUC_JP, "あ", b"\xa4\xa2"),
            (pg_enc::PG_UTF8, "é", b"\xc3\xa9"),
            (pg_enc::PG_SQL_ASCII, "é", b"\xc3\xa9"),
        ] {
            in_encoding(encoding, || {
                let converted = text::to_server(text);
                assert_eq!(converted.as_bytes(), bytes);
                // SAFETY: it is terminated, and in the database's encoding.
                assert_eq!(unsafe { text::from_server(converted.as_ptr()) }, text);
                assert_eq!(
                    value(&format!("SELECT '{text}' || octet_length('{text}')")),
                    format!("{text}{}", bytes.len())
                );
            });
        }
    }

    #[pg_test]
    fn text_that_the_database_cannot_hold_is_an_error() {
        assert_eq!(sqlstate_of(|| text::to_server("a\0b")), "22021");
        in_encoding(pg_enc::PG_LATIN1, || assert_eq!(sqlstate_of(|| text::to_server("あ")), "22P05"));
    }

    #[pg_test]
    fn messages_are_escaped_only_where_needed() {
        in_encoding(pg_enc::PG_UTF8, || assert_eq!(printable("aあ\0"), r"aあ\u{0}"));
        in_encoding(pg_enc::PG_LATIN1, || assert_eq!(printable("aあ"), r"a\u{3042}"));
    }

    #[pg_test]
    fn input_applies_the_type_and_its_modifier() {
        // SAFETY: the datum was just made for this type.
        let normalize =
            |type_oid, modifier, text| unsafe { text::output(type_oid, text::input(type_oid, modifier, text)) };
        let two_characters = 2 + pg_sys::VARHDRSZ;
        assert_eq!(normalize(pg_sys::INT4OID, -1, " 007"), "7");
        assert_eq!(normalize(pg_sys::BPCHAROID, two_characters, "a"), "a ");
        assert_eq!(sqlstate_of(|| normalize(pg_sys::BPCHAROID, two_characters, "abc")), "22001");
        assert_eq!(sqlstate_of(|| normalize(pg_sys::INT4OID, -1, "x")), "22P02");
    }

    #[pg_test]
    fn lists_are_split_as_the_server_splits_them() {
        assert_eq!(text::identifiers(r#" One, "T,""wo" "#).unwrap(), ["one", r#"T,"wo"#]);
        assert_eq!(text::identifiers("a,,b"), None);
        assert_eq!(text::file_names("$libdir/One, two").unwrap(), ["$libdir/One", "two"]);
        assert_eq!(text::file_names("\"open"), None);
    }
}
