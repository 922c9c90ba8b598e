//! The values of a partition key that are known to have a leaf, as the publisher sends them. It is asked for every row.

use rustc_hash::FxHashSet;

use super::input::Input;
use super::row::Field;
use crate::plan::KeyKind;
use crate::plan::growth::Range;

const MOST_BYTES: usize = 4 << 20;
/// A key with fewer digits than the publisher's can round a time up by almost this much.
pub(super) const ROUNDING: i64 = 1_000_000;

#[derive(Debug, Default)]
pub struct Covered {
    input: Option<Input>,
    rounding: i64,
    /// Each with its last value. They ascend.
    ranges: Vec<[i64; 2]>,
    /// Those of a list, and those that only the type's own input function can read.
    values: FxHashSet<Vec<u8>>,
    bytes: usize,
    has_null: bool,
}

impl Covered {
    pub fn new(key: KeyKind, has_precision: bool) -> Self {
        Self { input: Input::of_key(key), rounding: if has_precision { ROUNDING } else { 0 }, ..Self::default() }
    }

    #[inline]
    pub fn has(&self, field: Field) -> bool {
        let Some(bytes) = field.bytes() else {
            return self.has_null || field == Field::Unchanged;
        };
        let is_in_range = self.input.and_then(|input| input.number(field)).is_some_and(|number| {
            let range = self.ranges.get(self.ranges.partition_point(|range| range[1] < number));
            range.is_some_and(|&[first, last]| first <= number && number.saturating_add(self.rounding) <= last)
        });
        is_in_range || self.values.contains(bytes)
    }

    /// `range` is the run of leaves that the value falls in.
    pub fn add(&mut self, field: Field, range: Option<Range>) {
        if let Some([from, to]) = range {
            let new = [from.unwrap_or(i64::MIN), to.map_or(i64::MAX, |to| to.saturating_sub(1))];
            self.ranges.retain(|old| old[1] < new[0] || new[1] < old[0]);
            self.ranges.insert(self.ranges.partition_point(|old| old[1] < new[0]), new);
        }
        match field {
            Field::Text(bytes) | Field::Binary(bytes) if !self.has(field) => {
                self.bytes += bytes.len() + size_of::<Vec<u8>>();
                if self.bytes > MOST_BYTES {
                    (self.values, self.bytes) = Default::default();
                }
                self.values.insert(bytes.to_vec());
            }
            _ => self.has_null |= field == Field::Null,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_known_by_its_range_in_either_form() {
        let mut covered = Covered::new(KeyKind::Integer(32767), false);
        [[Some(10), None], [Some(-5), Some(0)]].into_iter().for_each(|it| covered.add(Field::Unchanged, Some(it)));
        for (number, is_covered) in [(-6_i16, false), (-5, true), (-1, true), (0, false), (9, false), (32767, true)] {
            assert_eq!(covered.has(Field::Text(number.to_string().as_bytes())), is_covered);
            assert_eq!(covered.has(Field::Binary(&number.to_be_bytes())), is_covered);
        }
        assert!(!covered.has(Field::Null) && !covered.has(Field::Text(b" 10")));
    }

    #[test]
    fn a_time_that_may_be_rounded_out_of_its_range_is_not_known() {
        let mut covered = Covered::new(KeyKind::Timestamp { has_zone: false }, true);
        covered.add(Field::Unchanged, Some([None, Some(0)]));
        let times = [&b"1999-12-31 23:59:58"[..], b"1999-12-31 23:59:59.6"];
        assert_eq!(times.map(|time| covered.has(Field::Text(time))), [true, false]);
    }
}
