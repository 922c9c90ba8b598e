//! Partition bounds. Values are the text of the key's type, written under pinned settings.

use std::str::FromStr;

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::sql::literal;

/// It displays as the clause for `ATTACH PARTITION`, with every value as a string literal.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    #[display("DEFAULT")]
    Default,
    /// In the order written. `None` is NULL.
    #[display("FOR VALUES IN ({})", _0.iter().map(|value| value.as_deref().map_or("NULL".into(), literal)).join(", "))]
    List(Vec<Option<String>>),
    #[display("FOR VALUES FROM ({}) TO ({})", from.iter().join(", "), to.iter().join(", "))]
    Range { from: Vec<RangeDatum>, to: Vec<RangeDatum> },
    #[display("FOR VALUES WITH (modulus {modulus}, remainder {remainder})")]
    Hash { modulus: u32, remainder: u32 },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "UPPERCASE")]
pub enum RangeDatum {
    MinValue,
    #[display("{}", literal(_0))]
    Value(String),
    MaxValue,
}

impl RangeDatum {
    pub fn value(&self) -> Option<&str> {
        if let Self::Value(text) = self { Some(text) } else { None }
    }
}

/// Reads what `pg_get_expr(relpartbound, 0)` prints with `standard_conforming_strings` on.
impl FromStr for Bound {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text).ok_or_else(|| Error::invalid("malformed partition bound").detail(format!("The bound is: {text}")))
    }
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
        let (items, rest) = items(text)?;
        let values = items.into_iter().map(|item| (item != "NULL").then(|| unquoted(item)));
        return rest.is_empty().then(|| Bound::List(values.collect()));
    }
    let datum = |item| match item {
        "MINVALUE" => RangeDatum::MinValue,
        "MAXVALUE" => RangeDatum::MaxValue,
        value => RangeDatum::Value(unquoted(value)),
    };
    let (from, rest) = items(text.strip_prefix("FROM (")?)?;
    let (to, rest) = items(rest.strip_prefix(" TO (")?)?;
    let [from, to] = [from, to].map(|items| items.into_iter().map(datum).collect());
    rest.is_empty().then_some(Bound::Range { from, to })
}

/// Splits `a, 'b')`, and returns what follows the parenthesis.
fn items(mut text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut found, mut in_quotes) = (Vec::new(), false);
    loop {
        let (item, rest) = text.split_at(text.find(|character| {
            in_quotes ^= character == '\'';
            !in_quotes && matches!(character, ',' | ')')
        })?);
        found.push(item);
        match rest.strip_prefix(')') {
            Some(rest) => return Some((found, rest)),
            None => text = rest.strip_prefix(", ")?,
        }
    }
}

fn unquoted(item: &str) -> String {
    item.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(item).replace("''", "'")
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
