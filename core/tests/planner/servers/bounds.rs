//! Bounds over the keys 0 to 127. They are compared by trying every key, never by the product's arithmetic.

use partrep_core::model::{Bound, Key, KeyPart, RangeDatum, Strategy};

/// Bit `n` stands for key `n`.
pub type KeySet = u128;

pub fn range(from: u32, to: u32) -> Bound {
    let [from, to] = [from, to].map(|value| vec![RangeDatum::Value(value.to_string())]);
    Bound::Range { from, to }
}

pub fn list(values: &[u32]) -> Bound {
    Bound::List(values.iter().map(|value| Some(value.to_string())).collect())
}

/// A key is its own hash.
pub fn hash(modulus: u32, remainder: u32) -> Bound {
    Bound::Hash { modulus, remainder }
}

pub fn key(strategy: Strategy, column: &str) -> Key {
    Key { strategy, parts: vec![KeyPart { column: Some(column.to_owned()), ..KeyPart::default() }], expressions: None }
}

/// The only expression there is. It has the value of column `b`.
pub fn expression_key(strategy: Strategy) -> Key {
    Key { strategy, parts: vec![KeyPart::default()], expressions: Some("abs(b)".to_owned()) }
}

/// Reads what follows `PARTITION BY`.
pub fn parse_key(text: &str) -> Key {
    let (strategy, part) = text.trim_end_matches(')').split_once(" (").expect("a key");
    let strategies = [Strategy::Range, Strategy::List, Strategy::Hash];
    let strategy = strategies.into_iter().find(|it| it.to_string() == strategy).expect("a strategy");
    if part.contains('(') { expression_key(strategy) } else { key(strategy, part) }
}

pub fn integer(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("invalid input syntax for type integer: \"{text}\""))
}

/// The keys that the bound names. A DEFAULT names none.
pub fn keys(bound: &Bound) -> Result<KeySet, String> {
    let every = |accepts: &dyn Fn(u32) -> bool| (0..KeySet::BITS).filter(|&it| accepts(it)).map(|it| 1 << it).sum();
    let limit = |datum: &RangeDatum| match datum {
        RangeDatum::MinValue => Ok(0),
        RangeDatum::Value(text) => integer(text),
        RangeDatum::MaxValue => Ok(KeySet::BITS),
    };
    Ok(match bound {
        Bound::Default => 0,
        Bound::List(values) => {
            let values: Vec<_> = values.iter().flatten().map(|text| integer(text)).collect::<Result<_, _>>()?;
            every(&|key| values.contains(&key))
        }
        Bound::Range { from, to } => {
            let span = limit(&from[0])?..limit(&to[0])?;
            every(&|key| span.contains(&key))
        }
        Bound::Hash { modulus, remainder } => every(&|key| key % modulus == *remainder),
    })
}

pub fn suits(bound: &Bound, strategy: Strategy) -> bool {
    match bound {
        Bound::Default => strategy != Strategy::Hash,
        Bound::List(_) => strategy == Strategy::List,
        Bound::Range { .. } => strategy == Strategy::Range,
        Bound::Hash { .. } => strategy == Strategy::Hash,
    }
}

/// `0..10`, `1|2`, `1%4` or `default`.
pub fn brief(bound: &Bound) -> String {
    let limit = |datums: &[RangeDatum]| datums[0].value().unwrap_or_default().to_owned();
    match bound {
        Bound::Default => "default".to_owned(),
        Bound::List(values) => values.iter().map(|it| it.as_deref().unwrap_or("null")).collect::<Vec<_>>().join("|"),
        Bound::Range { from, to } => format!("{}..{}", limit(from), limit(to)),
        Bound::Hash { modulus, remainder } => format!("{remainder}%{modulus}"),
    }
}
