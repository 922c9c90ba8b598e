//! Makes the leaves that rows need, in a tree for which `configure` has set `leaf_interval`.

use partrep_core::apply::{Covered, Field};
use partrep_core::error::Result;
use partrep_core::model::{Bound, Name, Oid, RangeDatum};
use partrep_core::plan::Cutoff;
use partrep_core::plan::KeyKind;
use partrep_core::plan::growth::{self, Calendar, Growth, LeafInterval};
use partrep_core::plan::{OnRemove, Overlay};

use super::steps::{self, DDL_LOCK_TIMEOUT};
use crate::catalog::{Local, LocalTables, Subscription, apply_settings, trees, values};
use crate::pg::partition::{self, Located};
use crate::pg::settings::{self, DateSettings};
use crate::pg::{Excluding, OrRaise, lock, raise, role, spi, xact};
use crate::state::{Following, Mappings, TreeOptions};

pub struct GrowingTree {
    pub root: Oid,
    pub name: Name,
    pub column: String,
    owner: String,
    key: KeyKind,
    growth: Growth,
    pub covered: Covered,
    pub cutoff: Option<Cutoff>,
}

impl GrowingTree {
    pub fn of(root: Oid) -> Option<Self> {
        let (growth, table) = (TreeOptions::of(root).growth?, trees::tables(&Local, &[root]).pop()?);
        let (key, column) = KeyKind::of(&table)?;
        let (covered, column) = (Covered::new(key, column.type_name.contains('(')), column.name.clone());
        let cutoff = TreeOptions::cutoff(&table);
        Some(Self { cutoff, root, name: table.name, column, owner: table.owner, key, growth, covered })
    }

    fn locate(&self, subscription: &Subscription, value: Field) -> Located {
        locate(subscription, self.root, &self.owner, value)
    }

    /// Where the leaf for the time this long ago begins, or would begin.
    pub fn start_of_leaf_ago(&self, interval: &str) -> Option<i64> {
        let cast = if self.has_zone() { "" } else { "::timestamp" };
        let sql = format!("SELECT (now() - $1::interval){cast}::text");
        let time = settings::with(&[("TimeZone", &self.growth.time_zone)], || spi::query(&sql, &[&interval]).concat());
        let found = partition::locate(self.root, Field::Text(time.as_bytes()), DateSettings::current());
        let (value, gap) = found.place?;
        match found.has_leaf {
            true => partition::ends_up_to(self.root, value).pop().map(|(end, _)| end),
            false => growth::range_around(value, gap, self.key, self.growth.interval, &self.zone())[0],
        }
    }

    fn has_zone(&self) -> bool {
        self.key == KeyKind::Timestamp { has_zone: true }
    }

    fn zone(&self) -> Zone<'_> {
        Zone(if self.has_zone() { &self.growth.time_zone } else { "UTC" })
    }

    /// Asks the catalogs, and keeps the answer in `covered`. A DEFAULT counts only for NULL in a range.
    pub fn has_leaf(&mut self, subscription: &Subscription, value: Field) -> bool {
        let found = self.locate(subscription, value);
        if found.has_leaf {
            self.covered.add(value, found.place.map(|(_, run)| run));
        }
        found.has_leaf
    }

    /// After an error nothing of it is left. Another process may have made the leaf meanwhile.
    pub fn make_leaf(&self, subscription: &Subscription, value: Field) -> Result<()> {
        xact::subtransaction(|| {
            lock::table(self.root, Excluding::OtherDdl);
            let found = self.locate(subscription, value);
            if found.has_leaf {
                return;
            }
            if found.partitions >= settings::max_leaves() {
                let error = error!(PROGRAM_LIMIT_EXCEEDED, "table {} has {} partitions", self.name, found.partitions);
                raise(error.hint("Raise \"partrep.max_leaves\", or remove some partitions."));
            }
            let (bound, suffix) = self.bound_for(&found);
            let mappings = Mappings::on_demand(subscription.oid, OnRemove::default());
            let tables = LocalTables::new(subscription.owner, &mappings);
            let local = Overlay::new(&tables, subscription.oid);
            let (root, default) = (local.table(self.root), found.default.and_then(|oid| local.table(oid)));
            let task = root.and_then(|root| growth::add_leaf(local, &root, default.as_deref(), &bound, &suffix));
            let source = Following::of(subscription.oid).map(|it| it.source).unwrap_or_default();
            task.iter().for_each(|task| steps::run_task(subscription, source, task, DDL_LOCK_TIMEOUT).or_raise());
        })
    }

    /// With the end of the leaf's name.
    fn bound_for(&self, found: &Located) -> (Bound, String) {
        if self.key == KeyKind::List {
            return (
                Bound::List(vec![found.text.clone()]),
                growth::name_suffix(found.text.as_deref().unwrap_or("null")),
            );
        }
        let Some((value, gap)) = found.place else { return (Bound::Default, "_default".to_owned()) };
        let (zone, interval) = (self.zone(), self.growth.interval);
        let [from, to] = growth::range_around(value, gap, self.key, interval, &zone);
        let label = match (from, self.key) {
            (None, _) => "min".to_owned(),
            (Some(from), KeyKind::Integer(_)) => from.to_string(),
            (Some(_), _) if to.is_none() => "max".to_owned(),
            (Some(from), key) => zone.format(from.saturating_mul(key.unit()), interval.time_format()),
        };
        let end =
            |end: Option<i64>, open| vec![end.map_or(open, |it| RangeDatum::Value(partition::print(self.root, it)))];
        (
            Bound::Range { from: end(from, RangeDatum::MinValue), to: end(to, RangeDatum::MaxValue) },
            growth::name_suffix(&label),
        )
    }
}

/// The value is read as apply reads it.
pub(super) fn locate(subscription: &Subscription, root: Oid, owner: &str, value: Field) -> Located {
    let reading = apply_settings::with(subscription.owner, DateSettings::current);
    role::run_as(steps::acting_as(subscription, owner), || partition::locate(root, value, reading))
}

struct Zone<'a>(&'a str);

impl Zone<'_> {
    const TIME: &'static str = "'2000-01-01 00:00+00'::timestamptz + ($1 || ' microseconds')::interval";

    fn microseconds(&self, time: &str, parameters: partrep_core::sql::Parameters) -> i64 {
        let sql = format!("SELECT ((extract(epoch FROM {time}) - 946684800) * 1000000)::int8");
        settings::with(&[("TimeZone", self.0)], || values(&Local, &sql, parameters)).pop().unwrap_or_default()
    }

    /// A time outside the calendar has no name of its own.
    fn format(&self, time: i64, pattern: &str) -> String {
        let sql = format!("SELECT to_char({}, $2)", Self::TIME);
        let format =
            || settings::with(&[("TimeZone", self.0)], || spi::query(&sql, &[&time.to_string(), &pattern]).concat());
        xact::subtransaction(format).unwrap_or_default()
    }
}

impl Calendar for Zone<'_> {
    fn origin(&self) -> i64 {
        self.microseconds("('2000-01-01'::text)::timestamptz", &[])
    }

    fn add(&self, time: i64, interval: LeafInterval, count: i64) -> i64 {
        let sum = format!("{} + $2::interval * $3::int8", Self::TIME);
        self.microseconds(&sum, &[&time.to_string(), &interval.to_string(), &count.to_string()])
    }
}
