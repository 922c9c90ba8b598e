//! Whether one type reads every value of another. Names are as `format_type` prints them.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Same,
    Wider,
    Narrower,
    /// A user's type, of which the name tells nothing.
    Unknown,
}

/// The name without its modifier, and the numbers in that.
fn split(name: &str) -> (String, Vec<i64>) {
    match name.split_once('(').and_then(|(before, rest)| Some((before, rest.split_once(')')?))) {
        Some((before, (inside, after))) if !name.contains('"') => {
            (format!("{before}{after}"), inside.split(',').filter_map(|number| number.parse().ok()).collect())
        }
        _ => (name.to_owned(), Vec::new()),
    }
}

pub fn without_modifier(name: &str) -> String {
    split(name).0
}

fn integer_digits(name: &str) -> Option<i64> {
    [("smallint", 5), ("integer", 10), ("bigint", 19)].into_iter().find(|it| it.0 == name).map(|it| it.1)
}

/// With `binary`, values are not sent as text, and only the same type can read them.
pub fn fit(published: &str, own: &str, binary: bool) -> Fit {
    if published == own {
        return Fit::Same;
    }
    if let Some((published, own)) = published.strip_suffix("[]").zip(own.strip_suffix("[]")) {
        return fit(published, own, binary);
    }
    let ((from, limit), (to, own_limit)) = (split(published), split(own));
    let is_string = |name: &str| matches!(name, "text" | "character varying" | "character");
    let within_limit = match (limit.as_slice(), own_limit.as_slice()) {
        (_, []) => true,
        ([digits, scale], [own_digits, own_scale]) => own_scale >= scale && own_digits - own_scale >= digits - scale,
        ([length], [own_length]) => own_length >= length && to != "bit",
        ([], [6]) => to.starts_with("time"),
        _ => false,
    };
    let wider = match (from.as_str(), to.as_str(), integer_digits(&from)) {
        _ if from == to || is_string(&from) && is_string(&to) => within_limit,
        _ if binary => false,
        (_, "text" | "character varying", _) => own_limit.is_empty(),
        (_, "numeric", Some(digits)) => !matches!(own_limit[..], [own, scale] if own - scale < digits || scale < 0),
        (_, "double precision", Some(digits)) => digits <= 10,
        (_, _, Some(digits)) => integer_digits(&to).is_some_and(|own| own > digits),
        ("real" | "double precision", "numeric", _) => own_limit.is_empty(),
        ("real", "double precision", _) | ("jsonb", "json", _) | ("json", "jsonb", _) | ("cidr", "inet", _) => true,
        ("date", _, _) => to.starts_with("timestamp"),
        _ => false,
    };
    match wider {
        true => Fit::Wider,
        false if from != to && (from.contains('.') || to.contains('.')) => Fit::Unknown,
        false => Fit::Narrower,
    }
}

/// How a type can take a value and yet keep only part of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// By a precision or a scale. A user's type may be a domain that has one.
    ByModifier,
    ByType,
}

pub fn rounding(published: &str, own: &str) -> Option<Rounding> {
    let ((from, _), (to, modifier)) = (split(published), split(own));
    let (from, to) = (from.trim_end_matches("[]"), to.trim_end_matches("[]"));
    let has_digits = to == "numeric" || to.starts_with("time");
    match (fit(published, own, false), to) {
        (Fit::Same | Fit::Wider, _) => None,
        (_, "real" | "double precision" | "money") if is_number(from) && from != "smallint" => Some(Rounding::ByType),
        _ if from.starts_with("timestamp") && (to == "date" || to.starts_with("time ")) => Some(Rounding::ByType),
        _ if has_digits && !modifier.is_empty() || to.starts_with("interval") => Some(Rounding::ByModifier),
        (fit, _) => (fit == Fit::Unknown).then_some(Rounding::ByModifier),
    }
}

/// Whether two texts of a number or a time, or of an array of them, have other significant digits.
pub fn is_rounded(exact: &[u8], stored: &[u8]) -> bool {
    let digits = |text: &[u8]| {
        let mantissa = text.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e') || !is_float(text));
        let digits = String::from_iter(mantissa.filter(|byte| byte.is_ascii_digit()).map(|&digit| char::from(digit)));
        digits.trim_matches('0').to_owned()
    };
    let elements = |text: &[u8]| match text.strip_prefix(b"{") {
        Some(list) => list.split(|byte| b",}".contains(byte)).map(digits).collect(),
        None => vec![digits(text)],
    };
    exact != stored && elements(exact) != elements(stored)
}

fn is_float(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok())
}

/// Babelfish sends no column of this type. Each server gives it values of its own.
pub fn is_row_version(name: &str) -> bool {
    matches!(name, "sys.rowversion" | "sys.\"timestamp\"")
}

pub fn is_text(name: &str) -> bool {
    matches!(split(name).0.as_str(), "text" | "character varying")
}

fn is_number(name: &str) -> bool {
    integer_digits(name).is_some() || matches!(name, "numeric" | "real" | "double precision")
}

/// Whether values that are read as the second type keep their order. Text also needs the same collation.
pub fn sorts_alike(published: &str, own: &str) -> bool {
    let (from, to) = (split(published).0, split(own).0);
    let is_local_time = matches!(from.as_str(), "date" | "timestamp without time zone");
    from == to
        || is_number(&from) && is_number(&to)
        || is_text(&from) && is_text(&to)
        || is_local_time && to.starts_with("timestamp")
}

/// Whether the text of its values can depend on `TimeZone` or `bytea_output`.
pub fn depends_on_settings(type_name: &str) -> bool {
    type_name.contains('.') || ["with time zone", "tstz", "bytea"].iter().any(|part| type_name.contains(part))
}

/// Whether its binary form means the same on another server. That of a user's type, whose name has a schema, may hold
/// OIDs or differ by release.
pub fn is_portable(type_name: &str) -> bool {
    !type_name.contains('.') && !["reg", "aclitem", "gtsvector"].iter().any(|prefix| type_name.starts_with(prefix))
}

/// Whether equal values of the two types, if they are built in, fall into the same hash partition.
pub fn hashes_alike(published: &str, own: &str) -> bool {
    let (from, to) = (split(published).0, split(own).0);
    from == to && fit(published, own, false) != Fit::Narrower
        || integer_digits(&from).and(integer_digits(&to)).is_some()
        || is_text(&from) && is_text(&to)
}

/// What follows `column::` on the way to this type. A cast to a length would cut values short,
/// where the assignment that follows refuses them.
pub fn lossless_cast(type_name: &str) -> String {
    let (name, _) = split(type_name);
    let array = if name.ends_with("[]") { "[]" } else { "" };
    match name.trim_end_matches("[]") {
        "text" | "character varying" | "character" => format!("text{array}"),
        "bit" | "bit varying" => format!("text::varbit{array}"),
        _ => format!("text::{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_built_in_types_without_oids_travel_in_binary() {
        assert!(["numeric(10,2)", "text[]", "timestamp(3) with time zone", "real"].into_iter().all(is_portable));
        assert!(!["public.mood", "regclass[]", "aclitem"].into_iter().any(is_portable));
    }

    #[test]
    fn rounding_is_told_from_another_way_to_write_a_value() {
        let rounded = |(exact, stored): (&str, &str)| is_rounded(exact.as_bytes(), stored.as_bytes());
        let day = "2030-01-10";
        assert!(
            [("1.25", "1.3"), ("0.04", "0.0"), ("{1,9.96}", "{1.0,10.0}"), ("2030-01-10 00:00:01", day)]
                .into_iter()
                .all(rounded)
        );
        assert!(
            ![("1.200", "1.2"), ("1500000", "1.5e+06"), ("1000", "$1,000.00"), ("2030-01-10 00:00:00", day)]
                .into_iter()
                .any(rounded)
        );
        assert_eq!(rounding("numeric", "numeric(5,1)"), Some(Rounding::ByModifier));
        assert_eq!(rounding("double precision[]", "real[]"), Some(Rounding::ByType));
        assert_eq!([rounding("bigint", "integer"), rounding("text", "character varying(3)")], [None; 2]);
    }

    #[test]
    fn only_a_type_that_reads_every_value_is_wider() {
        for (narrow, wide) in [
            ("integer", "bigint"),
            ("bigint", "numeric(21,2)"),
            ("numeric(5,2)", "numeric(7,3)"),
            ("numeric(5,2)", "numeric"),
            ("character varying(3)[]", "text[]"),
            ("timestamp(3) with time zone", "timestamp with time zone"),
            ("uuid", "text"),
        ] {
            assert_eq!((fit(narrow, wide, false), fit(wide, narrow, false)), (Fit::Wider, Fit::Narrower), "{narrow}");
        }
        assert_eq!(fit("numeric(5,2)", "numeric(5,3)", false), Fit::Narrower);
        assert_eq!(fit("integer", "bigint", true), Fit::Narrower);
        assert_eq!(fit("integer", "public.positive", false), Fit::Unknown);
    }
}
