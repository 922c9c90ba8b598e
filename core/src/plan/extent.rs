//! Bounds compared as values.
//!
//! Only the server knows how a type sorts. It ranks the values of one level, and from there on
//! equality, overlap and coverage are arithmetic.

use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::model::{Bound, Key, RangeDatum, Strategy};

const LOWEST: i64 = i64::MIN;
const HIGHEST: i64 = i64::MAX;
const NULL: i64 = -1;

/// A bound with ranks in place of values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Extent {
    Default,
    /// Sorted, with no value twice.
    List(Vec<i64>),
    Range {
        from: Vec<i64>,
        to: Vec<i64>,
    },
    Hash {
        modulus: u64,
        remainder: u64,
    },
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

/// The extents of bounds under one key. `rank` gets a key part's position and its values, and
/// returns a number for each that sorts as the values do.
pub fn extents(key: &Key, bounds: &[&Bound], rank: impl Fn(usize, &[&str]) -> Result<Vec<u32>>) -> Result<Vec<Extent>> {
    if let Some(misfit) = bounds.iter().find(|bound| !fits(bound, key)) {
        return Err(Error::invalid(format!("bound {misfit} does not fit partition key {key}")));
    }
    let mut ranks: HashMap<(usize, &str), i64> = HashMap::new();
    for part in 0..key.parts.len() {
        let mut values: Vec<&str> = bounds.iter().flat_map(|bound| values_of(bound, part)).collect();
        values.sort_unstable();
        values.dedup();
        if !values.is_empty() {
            ranks.extend(values.iter().zip(rank(part, &values)?).map(|(&value, rank)| ((part, value), rank.into())));
        }
    }
    let rank_of = |part, value| ranks.get(&(part, value)).copied().unwrap_or(NULL);
    let extents = bounds.iter().map(|bound| match bound {
        Bound::Default => Extent::Default,
        Bound::Hash { modulus, remainder } => {
            Extent::Hash { modulus: (*modulus).into(), remainder: (*remainder).into() }
        }
        Bound::List(values) => {
            let mut ranks: Vec<_> =
                values.iter().map(|value| value.as_deref().map_or(NULL, |v| rank_of(0, v))).collect();
            ranks.sort_unstable();
            ranks.dedup();
            Extent::List(ranks)
        }
        Bound::Range { from, to } => {
            let [from, to] = [from, to].map(|datums| {
                let ranked = datums.iter().enumerate().map(|(part, datum)| match datum {
                    RangeDatum::MinValue => LOWEST,
                    RangeDatum::Value(value) => rank_of(part, value),
                    RangeDatum::MaxValue => HIGHEST,
                });
                ranked.collect()
            });
            Extent::Range { from, to }
        }
    });
    Ok(extents.collect())
}

/// The values that a bound has for one part of the key.
pub fn values_of(bound: &Bound, part: usize) -> Vec<&str> {
    match bound {
        Bound::List(values) => values.iter().filter_map(Option::as_deref).collect(),
        Bound::Range { from, to } => [from, to].iter().filter_map(|datums| datums.get(part)?.value()).collect(),
        Bound::Default | Bound::Hash { .. } => Vec::new(),
    }
}

/// The partitions of one table, which never overlap each other. They are known by position.
#[derive(Debug, Default)]
pub struct Layout {
    default: Option<usize>,
    listed: HashMap<i64, usize>,
    /// Sorted.
    ranges: Vec<(Vec<i64>, Vec<i64>, usize)>,
    /// By modulus, then by remainder.
    hashed: HashMap<u64, HashMap<u64, usize>>,
}

impl Layout {
    pub fn new(extents: &[Extent]) -> Self {
        let mut layout = Self::default();
        for (at, extent) in extents.iter().enumerate() {
            match extent {
                Extent::Default => layout.default = Some(at),
                Extent::List(ranks) => layout.listed.extend(ranks.iter().map(|&rank| (rank, at))),
                Extent::Range { from, to } => layout.ranges.push((from.clone(), to.clone(), at)),
                Extent::Hash { modulus, remainder } => {
                    layout.hashed.entry(*modulus).or_default().insert(*remainder, at);
                }
            }
        }
        layout.ranges.sort_unstable();
        layout
    }

    pub fn default_partition(&self) -> Option<usize> {
        self.default
    }

    /// The partitions that could not stand beside one with this extent.
    pub fn overlapping(&self, extent: &Extent) -> Vec<usize> {
        let mut found: Vec<usize> = match extent {
            Extent::Default => self.default.into_iter().collect(),
            Extent::List(ranks) => ranks.iter().filter_map(|rank| self.listed.get(rank).copied()).collect(),
            Extent::Range { from, to } => self.ranges_between(from, to).map(|range| range.2).collect(),
            Extent::Hash { modulus, remainder } => {
                self.hash_shares(*modulus, *remainder).map(|share| share.1).collect()
            }
        };
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Whether every row of the extent has a partition here.
    pub fn covers(&self, extent: &Extent) -> bool {
        match extent {
            _ if self.default.is_some() => true,
            Extent::Default => self.is_total(),
            Extent::List(ranks) => ranks.iter().all(|rank| self.listed.contains_key(rank)),
            Extent::Range { from, to } => {
                let step =
                    |reached, range: &'_ (Vec<i64>, Vec<i64>, usize)| (range.0 <= reached).then(|| range.1.clone());
                self.ranges_between(from, to).try_fold(from.clone(), step).is_some_and(|reached| reached >= *to)
            }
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
            Some((from, ..)) => Extent::Range { from: vec![LOWEST; from.len()], to: vec![HIGHEST; from.len()] },
            None => Extent::Hash { modulus: 1, remainder: 0 },
        };
        self.covers(&everything)
    }

    fn ranges_between(&self, from: &[i64], to: &[i64]) -> impl Iterator<Item = &(Vec<i64>, Vec<i64>, usize)> {
        let first = self.ranges.partition_point(|range| range.1.as_slice() <= from);
        self.ranges[first..].iter().take_while(move |range| range.0.as_slice() < to)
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
            Extent::List(ranks) => ranks.contains(&key),
            Extent::Range { from, to } => (from[0]..to[0]).contains(&key),
            Extent::Hash { modulus, remainder } => key as u64 % modulus == *remainder,
        }
    }

    fn random(rng: &mut fastrand::Rng, strategy: u8, moduli: &[u64]) -> Extent {
        let (start, modulus) = (rng.i64(0..40), moduli[rng.usize(..moduli.len())]);
        match strategy {
            0 => Extent::List(vec![start, start + rng.i64(1..8)]),
            1 => Extent::Range { from: vec![start], to: vec![start + rng.i64(1..8)] },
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
