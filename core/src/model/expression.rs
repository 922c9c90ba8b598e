//! Which of a publisher's expressions may be carried: those made only of PostgreSQL's own, harmless parts.
//!
//! The server parses the text, and prints the tree before and after it has looked up the names. Both are judged here.
//! The first is needed because looking up names already runs the input functions of types.

use super::{FIRST_USER_OID, Name, Oid};

/// The nodes that an expression may have as written. Versions differ in a prefix `A_` and a suffix `EXPR`.
const WRITTEN_NODES: &[&str] = &[
    "",
    "A",
    "ARRAY",
    "BOOL",
    "BOOLEANTEST",
    "CASE",
    "CASEWHEN",
    "COALESCE",
    "COLLATECLAUSE",
    "COLUMNREF",
    "CONST",
    "FUNCCALL",
    "INDICES",
    "INDIRECTION",
    "MINMAX",
    "NAMEDARG",
    "NULLTEST",
    "ROW",
    "SQLVALUEFUNCTION",
    "TYPECAST",
    "TYPENAME",
    "WHEN",
];

/// Functions that are not immutable, but read only the clock, a source of random numbers or a format setting.
const HARMLESS_FUNCTIONS: &[&str] = &[
    "age",
    "array_to_string",
    "clock_timestamp",
    "concat",
    "concat_ws",
    "date",
    "date_part",
    "date_trunc",
    "extract",
    "format",
    "gen_random_uuid",
    "json_build_array",
    "json_build_object",
    "jsonb_build_array",
    "jsonb_build_object",
    "nextval",
    "now",
    "random",
    "random_normal",
    "statement_timestamp",
    "timezone",
    "to_char",
    "to_date",
    "to_json",
    "to_jsonb",
    "to_timestamp",
    "to_tsvector",
    "transaction_timestamp",
    "uuidv4",
    "uuidv7",
];

/// The same among Babelfish's own. No other of its functions may be called, since many are wrongly marked as immutable.
const BABELFISH_FUNCTIONS: &[&str] = &[
    "get_current_full_xact_id",
    "getdate",
    "getutcdate",
    "len",
    "newid",
    "newsequentialid",
    "sysdatetime",
    "sysdatetimeoffset",
    "sysutcdatetime",
];

/// The words and brackets of a printed tree. Within a name or a value, a backslash stands before each separator.
fn tokens(mut tree: &str) -> impl Iterator<Item = &str> {
    const BRACKETS: [char; 4] = ['(', ')', '{', '}'];
    std::iter::from_fn(move || {
        tree = tree.trim_ascii_start();
        let mut is_escaped = false;
        let ends_word = |character: char| {
            let was_escaped = std::mem::replace(&mut is_escaped, false);
            is_escaped = !was_escaped && character == '\\';
            !was_escaped && (character.is_ascii_whitespace() || BRACKETS.contains(&character))
        };
        let length = if tree.starts_with(BRACKETS) { 1 } else { tree.find(ends_word).unwrap_or(tree.len()) };
        let token;
        (token, tree) = tree.split_at(length);
        Some(token).filter(|token| !token.is_empty())
    })
}

fn unescaped(token: &str) -> String {
    let mut characters = token.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(token).chars();
    std::iter::from_fn(|| characters.next().and_then(|it| if it == '\\' { characters.next() } else { Some(it) }))
        .collect()
}

/// Judges the tree as written. `types` are those of users and of Babelfish that it may name. The error names the part that is
/// refused.
pub fn check_written(tree: &str, types: &[&Name], has_babelfish: bool) -> Result<(), String> {
    let mut tokens = tokens(tree).peekable();
    while let Some(token) = tokens.next() {
        match token {
            "{" => {
                let node = tokens.next().unwrap_or("}");
                if !WRITTEN_NODES.contains(&node.trim_start_matches("A_").trim_end_matches("EXPR")) {
                    return Err("a subquery, or other syntax that is not carried".to_owned());
                }
            }
            ":funcname" | ":name" | ":names" if tokens.next_if_eq(&"(").is_some() => {
                let parts = Vec::from_iter(tokens.by_ref().take_while(|part| *part != ")").map(unescaped));
                let is_allowed = match parts.as_slice() {
                    [_] => true,
                    [schema, name] => {
                        schema == "pg_catalog"
                            || if token == ":names" {
                                types.contains(&&Name::new(schema, name))
                            } else {
                                has_babelfish && schema == "sys"
                            }
                    }
                    _ => false,
                };
                if !is_allowed {
                    return Err(format!("{}, which is not built in", parts.join(".")));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Judges the tree once its names have been looked up. `function` gives a name, and whether it is immutable.
/// `is_of_babelfish` is asked about functions and operators.
pub fn check_analyzed(
    tree: &str,
    function: impl Fn(Oid) -> (String, bool),
    is_of_babelfish: impl Fn(Oid) -> bool,
) -> Result<(), String> {
    let (mut tokens, mut last_function) = (tokens(tree), 0);
    while let Some(field) = tokens.next() {
        if ![":funcid", ":opno", ":opfuncid", ":funcformat", ":varattno"].contains(&field) {
            continue;
        }
        // A name can look like a field, but no number follows it.
        let Some(value) = tokens.next().and_then(|value| value.parse::<Oid>().ok()) else { continue };
        match field {
            ":varattno" if value == 0 => return Err("a whole row".to_owned()),
            ":varattno" => {}
            // The other two formats are casts.
            ":funcformat" if value == 0 || value == 3 => match function(last_function) {
                (name, _) if last_function >= FIRST_USER_OID && !BABELFISH_FUNCTIONS.contains(&name.as_str()) => {
                    return Err(format!("{name}(), which is not built in"));
                }
                (name, false) if last_function < FIRST_USER_OID && !HARMLESS_FUNCTIONS.contains(&name.as_str()) => {
                    return Err(format!("{name}(), which may read or change the server's state"));
                }
                _ => {}
            },
            _ if value >= FIRST_USER_OID && !is_of_babelfish(value) => {
                return Err("a function, operator or cast that is not built in".to_owned());
            }
            _ => last_function = value,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_built_in_names_and_the_given_types_may_be_written() {
        let mood = Name::new("my app", "mood");
        let check = |tree: &str| check_written(tree, &[&mood], false);
        assert_eq!(check(r#"{AEXPR :name (">") :lexpr {COLUMNREF :fields ("a" "b")}}"#), Ok(()));
        assert_eq!(check(r#"{A_EXPR :rexpr {A_CONST :val "\{SUBLINK\ \\"} :name ("pg_catalog" "+")}"#), Ok(()));
        assert_eq!(check(r#"{TYPECAST :typeName {TYPENAME :names ("my\ app" "mood")}}"#), Ok(()));
        assert_eq!(
            check(r#"{FUNCCALL :funcname ("my\ app" "mood")}"#),
            Err("my app.mood, which is not built in".into())
        );
        for refused in [r#"{TYPENAME :names ("s" "t")}"#, r#"{A_CONST :val "\\"} {SUBLINK}"#, "{}", "{"] {
            assert!(check(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn a_call_must_be_immutable_or_known_to_be_harmless() {
        let function = |oid: Oid| (["upper", "now", "pg_read_file"][oid as usize].to_owned(), oid == 0);
        let call = |oid, format| {
            check_analyzed(&format!("{{FUNCEXPR :funcid {oid} :funcformat {format}}}"), function, |_| false)
        };
        assert_eq!([call(0, 0), call(1, 3), call(2, 1)], [Ok(()), Ok(()), Ok(())]);
        assert!(call(2, 0).is_err() && call(16384, 1).is_err());
        assert!(check_analyzed("{OPEXPR :opno 20000 :opfuncid 1}", function, |_| false).is_err());
    }

    #[test]
    fn no_text_makes_either_check_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["{", "}", "(", ")", "\\", " ", "\"", "é", ":names", ":funcid", "CONST", "7"];
        for _ in 0..5000 {
            let tree = String::from_iter((0..random.usize(..12)).map(|_| *random.choice(&pieces).unwrap()));
            assert_eq!(tokens(&tree).collect::<String>().replace(' ', ""), tree.replace(' ', ""));
            let _ = (check_written(&tree, &[], true), check_analyzed(&tree, |_| (String::new(), true), |_| true));
        }
    }
}
