//! A tree that gets a new leaf when a row has none: the leaf's bound, its name, and the task that makes it.
//!
//! The values of a range key are numbers here, as PostgreSQL stores them. `None` is MINVALUE or MAXVALUE.

use std::rc::Rc;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::key_kind::{DAY, KeyKind};
use super::statement::TableOptions;
use super::{Action, Alteration, Overlay, Statement, Task};
use crate::error::{Error, Result};
use crate::model::{Bound, Identity, Table};

const MINUTE: i64 = 60_000_000;
const AVERAGE_MONTH: i64 = 2_629_746_000_000;
/// The days of 0001-01-01 and 10000-01-01. All times before the first share one leaf, and so do all from the second on.
const CALENDAR: [i64; 2] = [-730_119, 2_921_940];
const LONGEST_INTERVAL: i64 = 1200 * AVERAGE_MONTH;
/// So that most of a name is left to its root.
const LONGEST_LABEL: usize = 24;

/// What `configure` has stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Growth {
    pub interval: LeafInterval,
    /// In which the days of a `timestamptz` key begin.
    pub time_zone: String,
}

/// It displays as `configure` takes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
pub enum LeafInterval {
    #[display("each")]
    Each,
    Width(i64),
    #[display("{_0} month{}", plural(*_0))]
    Months(i64),
    #[display("{_0} day{}", plural(*_0))]
    Days(i64),
    #[display("{_0} minute{}", plural(*_0))]
    Minutes(i64),
}

fn plural(count: i64) -> &'static str {
    if count == 1 { "" } else { "s" }
}

impl LeafInterval {
    /// From the three fields of an `interval`.
    pub fn of_time(key: KeyKind, [months, days, microseconds]: [i64; 3]) -> Result<Self> {
        let invalid = |detail: &str| Err(Error::invalid("invalid value for option \"leaf_interval\"").detail(detail));
        let interval = match (months, days, microseconds) {
            (1.., 0, 0) => Self::Months(months),
            (0, 1.., 0) => Self::Days(days),
            (0, 0, 1..) if key == KeyKind::Date && microseconds % DAY == 0 => Self::Days(microseconds / DAY),
            (0, 0, 1..) if key == KeyKind::Date => return invalid("A key of dates needs whole days."),
            (0, 0, 1..) if microseconds % MINUTE == 0 => Self::Minutes(microseconds / MINUTE),
            _ => return invalid("It must be a positive number of months, of days or of minutes, and no mix of them."),
        };
        if interval.usual_length() > LONGEST_INTERVAL { invalid("It can be at most 100 years.") } else { Ok(interval) }
    }

    /// For leaves like one of this length, which months and daylight saving time can have made uneven.
    pub fn near(key: KeyKind, length: Option<i64>) -> Self {
        let time = length.map_or(AVERAGE_MONTH, |it| it.saturating_mul(key.unit())).clamp(MINUTE, LONGEST_INTERVAL);
        let count = |unit| (time + unit / 2) / unit;
        match key {
            KeyKind::List => Self::Each,
            KeyKind::Integer(_) => Self::Width(length.unwrap_or(1_000_000)),
            _ if count(DAY) >= 28 => Self::Months(count(AVERAGE_MONTH)),
            _ if time >= 23 * 60 * MINUTE => Self::Days(count(DAY)),
            _ => Self::Minutes(count(MINUTE)),
        }
    }

    fn usual_length(self) -> i64 {
        match self {
            Self::Each => 1,
            Self::Width(width) => width,
            Self::Months(count) => count.saturating_mul(AVERAGE_MONTH),
            Self::Days(count) => count.saturating_mul(DAY),
            Self::Minutes(count) => count.saturating_mul(MINUTE),
        }
    }

    /// How `to_char` writes the start of a leaf in its name, as pg_partman does.
    pub fn time_format(self) -> &'static str {
        if matches!(self, Self::Minutes(_)) { "YYYYMMDD_HH24MISS" } else { "YYYYMMDD" }
    }
}

/// The calendar of one time zone. Times are microseconds since 2000.
pub trait Calendar {
    /// Midnight of 2000-01-01.
    fn origin(&self) -> i64;

    /// The time that is this many intervals later.
    fn add(&self, time: i64, interval: LeafInterval, count: i64) -> i64;
}

pub type Range = [Option<i64>; 2];

/// The bound of a new leaf for `value`. `gap` is the range around it that no leaf has.
pub fn range_around(value: i64, gap: Range, key: KeyKind, interval: LeafInterval, calendar: &dyn Calendar) -> Range {
    let [from, to] = match key {
        KeyKind::Integer(most) => {
            let (anchor, width) = (i128::from(gap[0].or(gap[1]).unwrap_or(0)), i128::from(interval.usual_length()));
            let from = i128::from(value) - (i128::from(value) - anchor).rem_euclid(width);
            [from, from + width].map(|end| i64::try_from(end).ok().filter(|end| (-most - 1..=most).contains(end)))
        }
        _ => time_range(value, gap, key.unit(), interval, calendar),
    };
    [from.max(gap[0]), to.into_iter().chain(gap[1]).min()]
}

fn time_range(value: i64, gap: Range, unit: i64, interval: LeafInterval, calendar: &dyn Calendar) -> Range {
    let [first, end] = CALENDAR.map(|day| day * (DAY / unit));
    if !(first..end).contains(&value) {
        return if value < first { [None, Some(first)] } else { [Some(end), None] };
    }
    let around = |anchor: i64, time: i64| {
        let mut count = (time - anchor).div_euclid(interval.usual_length());
        while calendar.add(anchor, interval, count) > time {
            count -= 1;
        }
        while calendar.add(anchor, interval, count + 1) <= time {
            count += 1;
        }
        [count, count + 1].map(|count| calendar.add(anchor, interval, count))
    };
    // Weeks begin on a Monday.
    let is_weekly = matches!(interval, LeafInterval::Days(days) if days % 7 == 0);
    let origin = calendar.add(calendar.origin(), LeafInterval::Days(2), is_weekly.into());
    // A day that has no midnight must not shift all later ones. So a neighbour that is in line with the calendar is no anchor.
    let neighbour = gap.into_iter().flatten().find(|&it| first < it && it < end).map(|it| it * unit);
    let anchor = neighbour.filter(|&it| around(origin, it)[0] != it).unwrap_or(origin);
    around(anchor, value * unit).map(|time| Some(time.div_euclid(unit).clamp(first, end)))
}

/// What follows the root's name, for a leaf that begins at this value or holds it.
pub fn name_suffix(value: &str) -> String {
    let value = value.strip_prefix('-').map_or(value.to_lowercase(), |rest| format!("m{rest}"));
    let label: String = value.chars().map(|it| if it.is_alphanumeric() { it } else { '_' }).collect();
    format!("_p{}", &label[..label.floor_char_boundary(LONGEST_LABEL)])
}

/// `default` is the root's DEFAULT partition, whose rows within the bound move to the new leaf.
pub fn add_leaf(
    mut local: Overlay,
    root: &Rc<Table>,
    default: Option<&Table>,
    bound: &Bound,
    suffix: &str,
) -> Option<Task> {
    let (name, owner) = (local.free_name(&root.name, suffix), &root.owner);
    let template = local.server.template(root).unwrap_or_default();
    let tablespace = template.tablespace.clone().or(root.tablespace.clone());
    local.create_like(&name, root, TableOptions { tablespace, storage: template.storage.clone(), partition_by: None });
    // A leaf does not take its replica identity from its root.
    if let Some(key) = root.identity_index().filter(|key| !key.primary) {
        let (index, columns) = (local.free_name(&name, "_key").name, key.columns.clone());
        let add = Alteration::AddKey { name: Some(index.clone()), primary: false, columns: columns.clone() };
        local.run_with_schema(owner, &name.schema, add.on(&name));
        local.run_as(owner, Alteration::UseIndex { index, columns }.on(&name));
    } else if root.identity == Identity::Full {
        local.run_as(owner, Alteration::SetIdentity(Identity::Full).on(&name));
    }
    let grants = local.server.readers(root).into_iter().map(|grant| Statement::Grant(name.clone(), grant));
    for statement in template.statements(&name, root.primary_key().is_some()).into_iter().chain(grants) {
        local.run_as(owner, statement);
    }
    local.attach_beside(&name, bound, root, default);
    local.finish(0, Action::Create, &name, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its day 100 has no midnight, and its months have 28 to 32 days.
    struct Odd;

    impl Calendar for Odd {
        fn origin(&self) -> i64 {
            0
        }

        fn add(&self, time: i64, interval: LeafInterval, count: i64) -> i64 {
            match interval {
                LeafInterval::Months(months) => time + (count * months * 30 + (count * months).rem_euclid(3)) * DAY,
                _ => Some(time + count * interval.usual_length())
                    .filter(|&it| it != 100 * DAY)
                    .unwrap_or(100 * DAY + 60 * MINUTE),
            }
        }
    }

    const TIME: KeyKind = KeyKind::Timestamp { has_zone: true };

    #[test]
    fn a_leaf_lines_up_with_its_neighbour_or_else_with_the_calendar() {
        let day = |value, gap| range_around(value, gap, TIME, LeafInterval::Days(1), &Odd).map(Option::unwrap);
        assert_eq!(day(-1, [None, None]), [-DAY, 0]);
        assert_eq!(day(5 * DAY, [Some(7), None]), [4 * DAY + 7, 5 * DAY + 7]);
        assert_eq!(day(5 * DAY, [None, Some(9 * DAY + 7)]), [4 * DAY + 7, 5 * DAY + 7]);
        assert_eq!(day(102 * DAY, [Some(100 * DAY + 60 * MINUTE), None]), [102 * DAY, 103 * DAY]);
        assert_eq!(range_around(10, [None, None], KeyKind::Date, LeafInterval::Days(7), &Odd), [Some(9), Some(16)]);
    }

    #[test]
    fn each_leaf_holds_its_value_and_stays_within_the_gap_and_the_type() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (key, interval, most) = match random.u8(..5) {
                0 => (KeyKind::Integer(32767), LeafInterval::Width(random.i64(1..99_999)), 32767),
                1 => (KeyKind::Integer(i64::MAX), LeafInterval::Width(i64::MAX >> random.u32(..63)), i64::MAX),
                2 => (KeyKind::Date, LeafInterval::Months(random.i64(1..30)), i32::MAX.into()),
                3 => (KeyKind::Date, LeafInterval::Days(random.i64(101..300)), i32::MAX.into()),
                _ => (TIME, LeafInterval::Minutes(random.i64(61..9999)), i64::MAX),
            };
            let mut any = || {
                (*random.choice(&[most, -most - 1, random.clone().i64(-most..most)]).unwrap())
                    >> (random.u32(..64) * random.u32(..2))
            };
            let mut points = [any(), any(), any()];
            points.sort();
            let (value, gap) = (
                points[1],
                [random.bool().then_some(points[0]), Some(points[2]).filter(|&it| it > points[1] && random.bool())],
            );
            let [from, to] = range_around(value, gap, key, interval, &Odd);
            assert!(from >= gap[0] && from <= Some(value), "{value} {gap:?} {interval}: {from:?}");
            assert!(to.is_none_or(|to| value < to && to <= most), "{value} {gap:?} {interval}: {to:?}");
            assert!(gap[1].is_none_or(|end| to.is_some_and(|to| to <= end)));
        }
    }

    #[test]
    fn a_name_has_only_letters_digits_and_underscores() {
        let long = "é".repeat(40);
        let expected = ["_p20270108", "_pm100", "_pnew_york__", &format!("_p{}", &long[..24])];
        assert_eq!(["20270108", "-100", "New York\";", &long].map(name_suffix), expected);
    }
}
