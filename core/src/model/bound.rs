//! Partition bounds. Values are the text of the key's type, written under pinned settings.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::sql::literal;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    Default,
    /// In the order written. `None` is NULL.
    List(Vec<Option<String>>),
    Range {
        from: Vec<RangeDatum>,
        to: Vec<RangeDatum>,
    },
    Hash {
        modulus: u32,
        remainder: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RangeDatum {
    MinValue,
    Value(String),
    MaxValue,
}

impl RangeDatum {
    pub fn value(&self) -> Option<&str> {
        match self {
            Self::Value(text) => Some(text),
            Self::MinValue | Self::MaxValue => None,
        }
    }
}

/// The clause for `ATTACH PARTITION`, with every value as a string literal.
impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |datums: &[RangeDatum]| {
            let text = datums.iter().map(|datum| match datum {
                RangeDatum::MinValue => "MINVALUE".to_owned(),
                RangeDatum::Value(value) => literal(value),
                RangeDatum::MaxValue => "MAXVALUE".to_owned(),
            });
            text.collect::<Vec<_>>().join(", ")
        };
        match self {
            Self::Default => f.write_str("DEFAULT"),
            Self::List(values) => {
                let text: Vec<_> = values.iter().map(|value| value.as_deref().map_or("NULL".into(), literal)).collect();
                write!(f, "FOR VALUES IN ({})", text.join(", "))
            }
            Self::Range { from, to } => write!(f, "FOR VALUES FROM ({}) TO ({})", range(from), range(to)),
            Self::Hash { modulus, remainder } => {
                write!(f, "FOR VALUES WITH (modulus {modulus}, remainder {remainder})")
            }
        }
    }
}

/// Reads what `pg_get_expr(relpartbound, 0)` prints with `standard_conforming_strings` on.
impl FromStr for Bound {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text).ok_or_else(|| Error::invalid("malformed partition bound").detail(format!("The bound is: {text}")))
    }
}

enum Item<'a> {
    Quoted(String),
    Bare(&'a str),
}

fn parse(text: &str) -> Option<Bound> {
    if text == "DEFAULT" {
        return Some(Bound::Default);
    }
    let text = text.strip_prefix("FOR VALUES ")?;
    if let Some(text) = text.strip_prefix("WITH (modulus ") {
        let (modulus, remainder) = text.strip_suffix(')')?.split_once(", remainder ")?;
        return Some(Bound::Hash { modulus: modulus.parse().ok()?, remainder: remainder.parse().ok()? });
    }
    if let Some(text) = text.strip_prefix("IN (") {
        let (values, rest) = items(text, |item| match item {
            Item::Bare("NULL") => None,
            Item::Bare(word) => Some(word.to_owned()),
            Item::Quoted(value) => Some(value),
        })?;
        return rest.is_empty().then_some(Bound::List(values));
    }
    let datum = |item: Item| match item {
        Item::Bare("MINVALUE") => RangeDatum::MinValue,
        Item::Bare("MAXVALUE") => RangeDatum::MaxValue,
        Item::Bare(word) => RangeDatum::Value(word.to_owned()),
        Item::Quoted(value) => RangeDatum::Value(value),
    };
    let (from, rest) = items(text.strip_prefix("FROM (")?, datum)?;
    let (to, rest) = items(rest.strip_prefix(" TO (")?, datum)?;
    rest.is_empty().then_some(Bound::Range { from, to })
}

/// Reads `a, 'b')` and returns what follows the parenthesis.
fn items<T>(mut text: &str, convert: impl Fn(Item) -> T) -> Option<(Vec<T>, &str)> {
    let mut found = Vec::new();
    loop {
        let (item, rest) = match text.strip_prefix('\'') {
            Some(inside) => quoted(inside).map(|(value, rest)| (Item::Quoted(value), rest))?,
            None => text.find([',', ')']).map(|end| (Item::Bare(&text[..end]), &text[end..]))?,
        };
        found.push(convert(item));
        match rest.strip_prefix(')') {
            Some(rest) => return Some((found, rest)),
            None => text = rest.strip_prefix(", ")?,
        }
    }
}

fn quoted(mut text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    loop {
        let (piece, rest) = text.split_once('\'')?;
        value.push_str(piece);
        let Some(rest) = rest.strip_prefix('\'') else { return Some((value, rest)) };
        value.push('\'');
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_keywords_stay_values() {
        let list = Bound::List(vec![None, Some("NULL".into()), Some("1.50".into()), Some(r"a\'), (".into())]);
        assert_eq!(r"FOR VALUES IN (NULL, 'NULL', 1.50, 'a\''), (')".parse(), Ok(list));
        let from = vec![RangeDatum::Value("MINVALUE".into()), RangeDatum::MinValue];
        let to = vec![RangeDatum::Value("true".into()), RangeDatum::MaxValue];
        assert_eq!("FOR VALUES FROM ('MINVALUE', MINVALUE) TO (true, MAXVALUE)".parse(), Ok(Bound::Range { from, to }));
    }

    #[test]
    fn printed_bounds_parse_back_and_cut_ones_are_errors() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["'", ", ", ")", "(", "NULL", " TO (", "é", "", "1"];
        for _ in 0..2000 {
            let mut value = || (0..rng.usize(..4)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
            let list = Bound::List(vec![Some(value()), None, Some(value())]);
            let range = Bound::Range { from: vec![RangeDatum::Value(value())], to: vec![RangeDatum::Value(value())] };
            for bound in [list, range, Bound::Default, Bound::Hash { modulus: rng.u32(1..), remainder: 0 }] {
                let text = bound.to_string();
                assert_eq!(text.parse().as_ref(), Ok(&bound));
                let cut = &text[..text.floor_char_boundary(rng.usize(..text.len()))];
                assert!(cut.parse::<Bound>().is_err(), "{cut}");
            }
        }
    }
}
