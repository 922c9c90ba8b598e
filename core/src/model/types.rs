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

/// Whether equal values of the two types, if they are built in, fall into the same hash partition.
pub fn hashes_alike(published: &str, own: &str) -> bool {
    let (from, to) = (split(published).0, split(own).0);
    let is_text = |name: &str| matches!(name, "text" | "character varying");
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
