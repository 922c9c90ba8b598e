//! Bounds compared as values.
//!
//! Only the server knows how a type sorts. It ranks the values of one level, and from there on
//! equality, overlap and coverage are arithmetic.

use std::collections::HashMap;

use itertools::Itertools;

use crate::error::Result;
use crate::model::{Bound, Key, RangeDatum, Strategy};

/// A value of rank `r` is `2r`, so that `2r + 1` lies between it and the next. NULL is below all.
const NULL: i64 = i64::MIN;
const LOWEST: i64 = NULL + 1;
const HIGHEST: i64 = i64::MAX;

/// The keys from the first up to, but not including, the second.
type Span = (Vec<i64>, Vec<i64>);

/// A bound with ranks in place of values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Extent {
    /// Every key that no sibling takes.
    Default,
    /// Sorted: one for a range, and one for each value of a list.
    Spans(Vec<Span>),
    /// The keys whose hash leaves this remainder.
    Hash { modulus: u64, remainder: u64 },
}

impl Extent {
    pub fn contains(&self, inner: &Self) -> bool {
        Layout::new([self]).covers(inner)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        !Layout::new([self]).overlapping(other).is_empty()
    }

    /// The part that lies within a range or a list.
    pub fn within(self, limit: &Self) -> Self {
        let (Self::Spans(spans), Self::Spans(limits)) = (&self, limit) else { return self };
        let pairs = spans.iter().flat_map(|span| limits.iter().map(move |limit| (span, limit)));
        let clipped = pairs.map(|(span, limit)| ((&span.0).max(&limit.0), (&span.1).min(&limit.1)));
        Self::Spans(clipped.filter(|(from, to)| from < to).map(|(from, to)| (from.clone(), to.clone())).collect())
    }
}

/// Whether the bound has the shape that the key calls for.
pub fn fits(bound: &Bound, key: &Key) -> bool {
    match (bound, key.strategy) {
        (Bound::Default, Strategy::List | Strategy::Range) | (Bound::List(_), Strategy::List) => true,
        (Bound::Range { from, to }, Strategy::Range) => from.len() == key.parts.len() && to.len() == key.parts.len(),
        (Bound::Hash { modulus, remainder }, Strategy::Hash) => remainder < modulus,
        _ => false,
    }
}

/// `rank` gets the position of a part of the key and its values, and returns a number for each
/// that sorts as the values do.
pub fn extents(key: &Key, bounds: &[&Bound], rank: impl Fn(usize, &[&str]) -> Result<Vec<u32>>) -> Result<Vec<Extent>> {
    let mut ranks: HashMap<(usize, &str), i64> = HashMap::new();
    for part in 0..key.parts.len() {
        let values = bounds.iter().flat_map(|bound| values_of(bound, part)).sorted_unstable().dedup().collect_vec();
        if !values.is_empty() {
            let ranked = values.iter().zip(rank(part, &values)?);
            ranks.extend(ranked.map(|(&value, rank)| ((part, value), 2 * i64::from(rank))));
        }
    }
    let rank_of = |part, value| ranks.get(&(part, value)).copied().unwrap_or(NULL);
    let end_of = |(part, datum)| match datum {
        &RangeDatum::MinValue => LOWEST,
        RangeDatum::Value(value) => rank_of(part, value),
        RangeDatum::MaxValue => HIGHEST,
    };
    let extents = bounds.iter().map(|bound| match bound {
        Bound::Default => Extent::Default,
        &&Bound::Hash { modulus, remainder } => Extent::Hash { modulus: modulus.into(), remainder: remainder.into() },
        Bound::List(values) => {
            let ranks = values.iter().map(|value| value.as_deref().map_or(NULL, |value| rank_of(0, value)));
            Extent::Spans(ranks.sorted_unstable().dedup().map(|rank| (vec![rank], vec![rank + 1])).collect())
        }
        Bound::Range { from, to } => {
            let [from, to] = [from, to].map(|datums| datums.iter().enumerate().map(end_of).collect());
            Extent::Spans(vec![(from, to)])
        }
    });
    Ok(extents.collect())
}

/// The values that a bound has for one part of the key.
fn values_of(bound: &Bound, part: usize) -> Vec<&str> {
    match bound {
        Bound::List(values) => values.iter().filter_map(Option::as_deref).collect(),
        Bound::Range { from, to } => [from, to].iter().filter_map(|datums| datums.get(part)?.value()).collect(),
        Bound::Default | Bound::Hash { .. } => Vec::new(),
    }
}

/// The partitions of one table, which never overlap each other. They are known by position.
#[derive(Debug, Default)]
pub struct Layout {
    pub default: Option<usize>,

    /// Sorted.
    ranges: Vec<(Vec<i64>, Vec<i64>, usize)>,
    /// By modulus, then by remainder.
    hashed: HashMap<u64, HashMap<u64, usize>>,
}

impl Layout {
    pub fn new<'e>(extents: impl IntoIterator<Item = &'e Extent>) -> Self {
        let mut layout = Self::default();
        for (at, extent) in extents.into_iter().enumerate() {
            match extent {
                Extent::Default => layout.default = Some(at),
                Extent::Spans(spans) => layout.ranges.extend(spans.iter().cloned().map(|(from, to)| (from, to, at))),
                Extent::Hash { modulus, remainder } => {
                    layout.hashed.entry(*modulus).or_default().insert(*remainder, at);
                }
            }
        }
        layout.ranges.sort_unstable();
        layout
    }

    /// The partitions that could not stand beside one with this extent.
    pub fn overlapping(&self, extent: &Extent) -> Vec<usize> {
        let found: Vec<usize> = match extent {
            Extent::Default => self.default.into_iter().collect(),
            Extent::Spans(spans) => spans.iter().flat_map(|span| self.ranges_in(span)).map(|range| range.2).collect(),
            &Extent::Hash { modulus, remainder } => self.hash_shares(modulus, remainder).map(|it| it.1).collect(),
        };
        found.into_iter().sorted_unstable().dedup().collect()
    }

    /// Whether every row of the extent has a partition here.
    pub fn covers(&self, extent: &Extent) -> bool {
        match extent {
            _ if self.default.is_some() => true,
            Extent::Default => self.is_total(),
            Extent::Spans(spans) => spans.iter().all(|span| {
                let reached = self.ranges_in(span).try_fold(&span.0, |at, (from, to, _)| (from <= at).then_some(to));
                reached.is_some_and(|reached| *reached >= span.1)
            }),
            Extent::Hash { modulus, remainder } => {
                // Each local modulus divides the largest, so shares can be counted in that unit.
                let whole = self.hashed.keys().copied().max().unwrap_or(1);
                let shares =
                    self.hash_shares(*modulus, *remainder).map(|(local, _)| gcd(local, *modulus) * (whole / local));
                shares.sum::<u64>() == whole
            }
        }
    }

    /// Whether any key has a partition here. A range is taken to have no NULL keys.
    pub fn is_total(&self) -> bool {
        let everything = match self.ranges.first() {
            Some((from, ..)) => Extent::Spans(vec![(vec![LOWEST; from.len()], vec![HIGHEST; from.len()])]),
            None => Extent::Hash { modulus: 1, remainder: 0 },
        };
        self.covers(&everything)
    }

    /// Whether some key between two partitions has none.
    pub fn has_holes(&self) -> bool {
        self.ranges.windows(2).any(|pair| pair[0].1 < pair[1].0)
    }

    fn ranges_in(&self, (from, to): &Span) -> impl Iterator<Item = &(Vec<i64>, Vec<i64>, usize)> {
        let first = self.ranges.partition_point(|range| range.1 <= *from);
        self.ranges[first..].iter().take_while(move |range| range.0 < *to)
    }

    /// The modulus and position of each hash partition that shares rows with the given one.
    fn hash_shares(&self, modulus: u64, remainder: u64) -> impl Iterator<Item = (u64, usize)> {
        self.hashed.iter().flat_map(move |(&local, by_remainder)| {
            let common = gcd(local, modulus);
            let shared: Vec<usize> = if common == local {
                by_remainder.get(&(remainder % local)).copied().into_iter().collect()
            } else {
                by_remainder.iter().filter(|(own, _)| *own % common == remainder % common).map(|(_, &at)| at).collect()
            };
            shared.into_iter().map(move |at| (local, at))
        })
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: std::ops::Range<i64> = 0..48;

    fn holds(extent: &Extent, key: i64) -> bool {
        match extent {
            Extent::Default => false,
            Extent::Spans(spans) => spans.iter().any(|(from, to)| (from[0]..to[0]).contains(&key)),
            Extent::Hash { modulus, remainder } => key as u64 % modulus == *remainder,
        }
    }

    fn random(rng: &mut fastrand::Rng, strategy: u8, moduli: &[u64]) -> Extent {
        let (start, modulus) = (rng.i64(0..40), moduli[rng.usize(..moduli.len())]);
        match strategy {
            0 => Extent::Spans([start, start + rng.i64(1..8)].map(|at| (vec![at], vec![at + 1])).into()),
            1 => Extent::Spans(vec![(vec![start], vec![start + rng.i64(1..8)])]),
            _ => Extent::Hash { modulus, remainder: rng.u64(..modulus) },
        }
    }

    #[test]
    fn overlap_and_coverage_agree_with_trying_every_key() {
        let mut rng = fastrand::Rng::with_seed(2);
        let share_a_key = |a: &Extent, b: &Extent| KEYS.into_iter().any(|key| holds(a, key) && holds(b, key));
        for _ in 0..3000 {
            let strategy = rng.u8(..3);
            let mut local: Vec<Extent> = Vec::new();
            for _ in 0..rng.usize(..60) {
                let candidate = random(&mut rng, strategy, &[2, 4, 8]);
                if !local.iter().any(|other| share_a_key(other, &candidate)) {
                    local.push(candidate);
                }
            }
            let (layout, probe) = (Layout::new(&local), random(&mut rng, strategy, &[1, 2, 3, 6, 8, 16]));
            let expected: Vec<_> = (0..local.len()).filter(|&at| share_a_key(&local[at], &probe)).collect();
            assert_eq!(layout.overlapping(&probe), expected, "{local:?} {probe:?}");
            let placed = |key| local.iter().any(|extent| holds(extent, key));
            assert_eq!(
                layout.covers(&probe),
                KEYS.filter(|&key| holds(&probe, key)).all(placed),
                "{local:?} {probe:?}"
            );
        }
    }
}
